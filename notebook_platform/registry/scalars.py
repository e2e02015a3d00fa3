"""Unquoted YAML scalars, whose type is decided by the key that holds them."""

import re
from contextlib import suppress
from datetime import date, datetime
from typing import Any

# Leading zeros mark a code (a postcode, an account), which a number would lose.
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9]*)")
_DECIMAL = re.compile(r"[-+]?((0|[1-9][0-9]*)(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d.*")


class Plain(str):
    """The text of an unquoted scalar.

    Models convert it by their field's type, so `00123`, `1.10`, `06:00` and `no` keep their text
    wherever text is wanted.
    """

    __slots__ = ()

    def guess(self) -> Any:
        """Returns the value that YAML 1.2 reads, for the keys that declare no type."""
        text = str(self)
        if text in ("true", "True", "TRUE", "false", "False", "FALSE"):
            return text.lower() == "true"
        with suppress(ValueError):
            if _INTEGER.fullmatch(text):
                return int(text)
            if _DECIMAL.fullmatch(text):
                return float(text)
            if _DATE.fullmatch(text):
                return date.fromisoformat(text)
            if _TIMESTAMP.fullmatch(text):
                return datetime.fromisoformat(text)
        return text


def json_data(value: Any) -> Any:
    """Returns YAML data with its unquoted scalars as JSON values. Dates stay text."""
    if isinstance(value, Plain):
        guessed = value.guess()
        return str(value) if isinstance(guessed, date) else guessed
    if isinstance(value, dict):
        return {str(key): json_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [json_data(item) for item in value]
    return value
