"""Unquoted YAML scalars, whose type is decided by the key that holds them."""

import json
import math
import re
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from typing import Any

# Leading zeros mark a code (a postcode, an account), which a number would lose. So does the plus
# before a telephone number.
_INTEGER = re.compile(r"-?(0|[1-9][0-9]*)|\+(0|[1-9][0-9]{0,5})")
_DECIMAL = re.compile(r"[-+]?((0|[1-9][0-9]*)(\.[0-9]*|(?=[eE]))|\.[0-9]+)([eE][-+]?[0-9]{1,9})?")
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
# About one short commit id in 60 has this form.
_COMMIT_ID = re.compile(r"(?=.{6})[0-9]+[eE][0-9]+")
_MAY_BE_A_NAME = re.compile(r"[0-9]+\.[0-9]+0|[0-9]{2,}[eE][0-9]+|0[eE][0-9]+|[0-9][eE]0[0-9]+")
_BELOW_MICROSECONDS = re.compile(r"[.,][0-9]{6}0*[1-9]")
_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d.*")


class LossError(ValueError):
    """A text is well formed, but its value would not be what it says."""


class SpelledNumber(float):
    """A number that Python would write in another way, as it would `1.10` or `1e3`."""

    text: str

    def __new__(cls, text: str | float) -> "SpelledNumber":
        number = super().__new__(cls, read_float(str(text)))
        number.text = str(text)
        return number

    @property
    def is_doubtful(self) -> bool:
        """Whether it may be a version or an id, or has more digits than a float holds."""
        if not math.isfinite(self):
            return False
        digits = Decimal(self.text)
        is_rounded = len(digits.as_tuple().digits) > 17 and digits != Decimal(repr(self))
        return is_rounded or bool(_MAY_BE_A_NAME.fullmatch(self.text))


def read_float(text: str) -> float:
    """Returns a number in Python's or YAML's spelling. Raises `ValueError` if no float holds it."""
    if _NOT_FINITE.fullmatch(text):
        return float(text.replace(".", ""))
    if "_" in text:
        raise ValueError("Python would read 2026_01 as a number")
    number, digits = float(text), re.split("[eE]", text)[0]
    is_lost = number in (0, math.inf, -math.inf) and re.search("[1-9]", digits)
    # A long whole number is an id, and its neighbour is another one.
    is_rounded = re.fullmatch("[-+]?[0-9]+", text) and not is_lost and number != int(text)
    if is_lost or is_rounded:
        raise LossError("a float cannot hold it")
    return number


def read_timestamp(text: str) -> datetime:
    """Returns a time in ISO 8601. Raises `ValueError` where Python would drop its nanoseconds."""
    if _BELOW_MICROSECONDS.search(text):
        raise LossError("it is finer than a microsecond")
    return datetime.fromisoformat(text)


def looks_like_an_id(text: str) -> bool:
    return bool(_COMMIT_ID.fullmatch(text))


class Plain(str):
    """The text of an unquoted scalar.

    Models convert it by their field's type, so `00123`, `1.10`, `06:00` and `no` keep their text
    wherever text is wanted.
    """

    __slots__ = ()

    def guess(self) -> Any:
        """Returns the value that YAML 1.2 reads, or the text where that value would be wrong."""
        text = str(self)
        if text in ("true", "True", "TRUE", "false", "False", "FALSE"):
            return text.lower() == "true"
        with suppress(ValueError):
            if _INTEGER.fullmatch(text):
                return int(text)
            if (_DECIMAL.fullmatch(text) and not looks_like_an_id(text)) or _NOT_FINITE.fullmatch(
                text
            ):
                number = read_float(text)
                return number if repr(number) == text else SpelledNumber(text)
            if _DATE.fullmatch(text):
                return date.fromisoformat(text)
            if _TIMESTAMP.fullmatch(text):
                return read_timestamp(text)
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
