"""Unquoted YAML scalars, whose type is decided by the key that holds them."""

import json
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


def json_data(value: Any, *, typed_keys: bool = False) -> Any:
    """Returns YAML data with its unquoted scalars as JSON values. Dates stay text.

    With `typed_keys`, keys may be numbers and booleans too.
    """
    if isinstance(value, Plain):
        guessed = value.guess()
        return str(value) if isinstance(guessed, date) else guessed
    if isinstance(value, dict):
        keys = (typed_keys and _typed_keys(list(value))) or map(key_text, value)
        items = (json_data(item, typed_keys=typed_keys) for item in value.values())
        return dict(zip(keys, items, strict=True))
    if isinstance(value, list | tuple):
        return [json_data(item, typed_keys=typed_keys) for item in value]
    return value


def key_text(key: Any) -> str:
    """Returns a mapping's key as JSON holds it."""
    return json.dumps(key) if isinstance(key, int | float) else str(key)


def _typed_keys(keys: list[Any]) -> list[Any] | None:
    """Returns the keys with their types, unless one would lose by it, as `007` or `3.10` would."""
    typed = [key if isinstance(key, int | float) else json_data(key) for key in keys]
    typed = [key if isinstance(key, int | float) else str(key) for key in typed]
    for key, written in zip(typed, keys, strict=True):
        if isinstance(written, Plain) and (
            isinstance(key, str) or key_text(key) != written.lower()
        ):
            return None
    return typed if len(set(typed)) == len(typed) else None
