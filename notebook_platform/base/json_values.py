"""Turns Python's, NumPy's and pandas' values into JSON, for task values and SQL results alike."""

import math
from collections.abc import Callable
from datetime import date, time
from decimal import Decimal
from typing import Any


def json_value(value: Any) -> Any:
    """Returns any value as JSON data. What JSON has no form for becomes text."""
    return _converted(value, _as_text, str)


def strict_json_value(value: Any) -> Any:
    """Does as `json_value`, but raises `TypeError` or `ValueError` where that would be a guess."""
    return _converted(value, _refuse, _key_text)


def _converted(value: Any, other: Callable[[Any], Any], key_text: Callable[[Any], str]) -> Any:
    match value := native_value(value):
        case float() if not math.isfinite(value):
            return other(value)
        case None | bool() | int() | float() | str():
            return value
        case Decimal() if value.is_finite():
            if value.as_tuple().exponent == 0:
                return int(value)
            # Text keeps the digits that a float would lose.
            return float(value) if Decimal(repr(float(value))) == value else format(value, "f")
        case date() | time():
            return value.isoformat()
        case list() | tuple():
            return [_converted(item, other, key_text) for item in value]
        case dict():
            found = {}
            for key, item in value.items():
                if (text := key_text(key)) in found:
                    raise ValueError(f"it has the key {text!r} twice, as JSON's keys are text")
                found[text] = _converted(item, other, key_text)
            return found
    return other(value)


def native_value(value: Any) -> Any:
    """Returns Python's own form of a NumPy or pandas value, with neither of them imported."""
    kind = type(value)
    if kind.__module__.partition(".")[0] == "pandas" and kind.__name__ in ("NaTType", "NAType"):
        return None
    if kind.__module__ != "numpy" or not hasattr(value, "dtype"):
        return value
    if value.dtype.kind != "M":
        return value.tolist() if value.dtype.kind in "biufUO" else value
    if value.ndim:
        return list(value)
    moment = value[()]
    if not isinstance(moment.item(), int):
        return moment.item()
    # Python's datetime holds neither nanoseconds nor a year past 9999.
    coarse = moment.astype("datetime64[us]")
    return coarse.item() if coarse == moment and isinstance(coarse.item(), date) else str(moment)


def _as_text(value: Any) -> str:
    return value.hex() if isinstance(value, bytes) else str(value)


def _refuse(value: Any) -> Any:
    if isinstance(value, float | Decimal):
        raise ValueError(f"it holds {value}, which is not a finite number")
    raise TypeError(f"it holds a value of type {type(value).__name__}")


def _key_text(key: Any) -> str:
    match plain := strict_json_value(key):
        case None:
            return "null"
        case bool():
            return str(plain).lower()
        case list():
            raise TypeError(f"it has a key of type {type(key).__name__}")
    # A member of an enum that is text stands for its value, as in `json.dumps`.
    kind = next(kind for kind in (str, int, float) if isinstance(plain, kind))
    return str.__str__(plain) if kind is str else repr(kind(plain))
