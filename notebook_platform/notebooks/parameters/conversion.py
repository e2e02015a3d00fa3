"""Gives a parameter's value the type that its notebook expects."""

import re
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import Any

from notebook_platform.notebooks.parameters.defaults import Default
from notebook_platform.registry.scalars import SpelledNumber, looks_like_an_id
from notebook_platform.registry.values import (
    NONE_WORDS,
    Argument,
    ValueType,
    from_text,
    keyed_like,
    usual_item,
)

_SCALARS: dict[type, ValueType] = {
    str: ValueType.STRING,
    int: ValueType.INTEGER,
    float: ValueType.DOUBLE,
    bool: ValueType.BOOLEAN,
    date: ValueType.DATE,
    datetime: ValueType.TIMESTAMP,
}


class DoubtfulNumber(ValueError):
    """A value holds a number such as `3.10`, and nothing says whether it is text."""

    def __init__(self, number: SpelledNumber) -> None:
        super().__init__(f"{number.text[:80]} would arrive as the number {float(number)!r}")


def variable_value(argument: Argument, default: Default | None, *, is_read: bool = True) -> Any:
    """Returns the value as its declared type, or else the default's. Raises `ValueError`.

    A variable that is not read may hold a number that was perhaps meant as text.
    """
    if default and _means_none(argument, default):
        return None
    value = _converted(argument, default)
    return _settled(value, default.sample if default else None, is_read)


def _means_none(argument: Argument, default: Default) -> bool:
    if not default.is_optional or argument.text.strip() not in NONE_WORDS:
        return False
    # Where the word could be the value itself, only a launch means None by it.
    return argument.is_typed_in or default.kind not in (None, str, Path)


def _settled(value: Any, sample: Any, is_read: bool) -> Any:
    """Returns the value with each spelled number as the type of the sample in its place."""
    match value:
        case SpelledNumber() if isinstance(sample, str):
            return value.text
        case SpelledNumber() if isinstance(sample, Decimal):
            return _decimal(value.text)
        case SpelledNumber() if is_read and sample is None and value.is_doubtful:
            raise DoubtfulNumber(value)
        case SpelledNumber():
            return float(value)
        case dict():
            like = sample if isinstance(sample, dict) else {}
            usual = usual_item(like)
            return {key: _settled(one, like.get(key, usual), is_read) for key, one in value.items()}
        case list() | tuple() | set():
            items = sample if isinstance(sample, list) and sample else [None]
            return type(value)(
                _settled(one, items[min(at, len(items) - 1)], is_read)
                for at, one in enumerate(value)
            )
    return value


def _decimal(text: str) -> Decimal:
    try:
        return Decimal(re.sub(r"(?i)\.(?=inf|nan)", "", text))
    except InvalidOperation:
        raise ValueError(f"{text[:80]!r} is not a number, such as 0.5") from None


def _number(text: str) -> int | float:
    """Returns the value for a default such as `1`, which does not say that a fraction is wrong."""
    bare = text.strip()
    kind = ValueType.INTEGER if bare.lstrip("+-").isdigit() else ValueType.DOUBLE
    if looks_like_an_id(bare):
        raise ValueError(f"{text[:80]!r} is not a plain number, such as 42 or 0.5")
    number: int | float = from_text(text, kind)
    return number


def _converted(argument: Argument, default: Default | None) -> Any:
    if argument.value is None or default is None or default.kind is None:
        return argument.value
    kind, text = default.kind, argument.text
    if argument.declared:
        # YAML makes a string of `dry_run: no`, and as a string it would be true.
        if kind is bool and isinstance(argument.value, str):
            with suppress(ValueError):
                return from_text(text, ValueType.BOOLEAN)
        return keyed_like(argument.value, default.sample)
    if kind is int and not default.is_whole:
        return _number(text)
    if kind in _SCALARS:
        value = from_text(text, _SCALARS[kind])
        # A notebook that works in naive times cannot compare them with one that has a zone.
        return datetime.fromisoformat(text.strip()) if default.is_naive else value
    if kind is Path:
        return Path(text)
    if kind is Decimal:
        return _decimal(text)
    shape, example = (
        (dict, 'object, such as {"a": 1}') if kind is dict else (list, "list, such as [1, 2]")
    )
    value = argument.value
    if not isinstance(value, shape):
        with suppress(ValueError):
            value = from_text(text, ValueType.JSON)
    if isinstance(value, shape):
        with suppress(TypeError):
            return kind(keyed_like(value, default.sample))
    raise ValueError(f"{text[:80]!r} is not a JSON {example}")
