"""Writes a parameter's value as JSON data, and keeps what JSON alone would lose."""

import math
from typing import Any

from notebook_platform.registry.scalars import Plain, SpelledNumber

TEXT = "$text"
"""The only key of a mapping that stands for an unquoted scalar, such as `1.10` or `.nan`."""
_PAIRS = "$pairs"
"""The only key of a mapping that stands for one whose keys JSON would turn into text."""


def to_stored(value: Any) -> Any:
    match value:
        case Plain():
            return {TEXT: str(value)}
        case SpelledNumber():
            return {TEXT: value.text}
        case float() if not math.isfinite(value):
            return {TEXT: str(value).replace("inf", ".inf").replace("nan", ".nan")}
        case list():
            return list(map(to_stored, value))
        case dict() if all(type(key) is str and key not in (TEXT, _PAIRS) for key in value):
            return {key: to_stored(item) for key, item in value.items()}
        case dict():
            return {_PAIRS: [list(map(to_stored, pair)) for pair in value.items()]}
    return value


def from_stored(value: Any) -> Any:
    """Returns the value again. A scalar with a spelling of its own comes back as `Plain`."""
    if isinstance(value, list):
        return list(map(from_stored, value))
    if not isinstance(value, dict):
        return value
    if value.keys() == {TEXT}:
        return Plain(value[TEXT])
    pairs = value[_PAIRS] if value.keys() == {_PAIRS} else value.items()
    return {from_stored(key): from_stored(item) for key, item in pairs}
