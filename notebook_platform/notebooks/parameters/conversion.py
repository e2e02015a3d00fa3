"""Gives a parameter's value the type that its notebook expects."""

from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import Any

from notebook_platform.notebooks.parameters.defaults import Default
from notebook_platform.registry.values import Argument, ValueType, from_text, keyed_like

_SCALARS: dict[type, ValueType] = {
    str: ValueType.STRING,
    int: ValueType.INTEGER,
    float: ValueType.DOUBLE,
    bool: ValueType.BOOLEAN,
    date: ValueType.DATE,
    datetime: ValueType.TIMESTAMP,
}


def variable_value(argument: Argument, default: Default | None) -> Any:
    """Returns the value as its declared type, or else the default's. Raises `ValueError`."""
    if argument.value is None or default is None or default.kind is None:
        return argument.value
    kind, text = default.kind, argument.text
    if argument.declared:
        # YAML makes a string of `dry_run: no`, and as a string it would be true.
        if kind is bool and isinstance(argument.value, str):
            with suppress(ValueError):
                return from_text(text, ValueType.BOOLEAN)
        return keyed_like(argument.value, default.sample)
    if kind in _SCALARS:
        value = from_text(text, _SCALARS[kind])
        # A notebook that works in naive times cannot compare them with one that has a zone.
        return datetime.fromisoformat(text.strip()) if default.is_naive else value
    if kind is Path:
        return Path(text)
    if kind is Decimal:
        try:
            return Decimal(text)
        except InvalidOperation:
            raise ValueError(f"{text[:80]!r} is not a number, such as 0.5") from None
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
