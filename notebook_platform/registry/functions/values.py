"""The functions on numbers and text."""

from collections.abc import Callable
from decimal import ROUND_HALF_UP, Decimal
from math import ceil, floor
from typing import Any

from notebook_platform.registry.functions.base import Function, number, whole
from notebook_platform.registry.values import ValueType, from_text, to_text


def _round(value: Any, digits: Any = 0) -> int | float:
    # Python's own round() takes 2.5 to 2, which surprises anyone used to SQL or a spreadsheet.
    step = Decimal(1).scaleb(-whole(digits))
    rounded = Decimal(str(number(value))).quantize(step, ROUND_HALF_UP)
    return float(rounded) if digits > 0 else int(rounded)


def _to_integer(value: Any) -> Any:
    return from_text(value, ValueType.INTEGER) if isinstance(value, str) else int(number(value))


def _to_double(value: Any) -> Any:
    return from_text(value, ValueType.DOUBLE) if isinstance(value, str) else float(number(value))


def _concat(*values: Any) -> str:
    return "".join(map(to_text, values))


def _pure(signature: str, summary: str, example: str, compute: Callable[..., Any]) -> Function:
    """Returns a function that does not depend on the run's time."""
    return Function(signature, summary, example, lambda now, *values: compute(*values))


VALUE_FUNCTIONS = [
    _pure(
        "toInteger(value)",
        "Text as an integer, or a number without its fraction.",
        "toInteger('42')",
        _to_integer,
    ),
    _pure("toDouble(value)", "Text or an integer as a double.", "toDouble('0.5')", _to_double),
    _pure(
        "concat(value...)",
        "The values as one text.",
        "concat('sales_', year(current_date()))",
        _concat,
    ),
    _pure("lower(text)", "In lower case.", "lower('EU')", lambda x: to_text(x).lower()),
    _pure("upper(text)", "In upper case.", "upper('eu')", lambda x: to_text(x).upper()),
    _pure(
        "round(number, digits?)",
        "The nearest number; a half goes away from zero.",
        "round(2.345, 2)",
        _round,
    ),
    _pure("floor(number)", "The integer at or below.", "floor(7 / 2)", lambda x: floor(number(x))),
    _pure("ceil(number)", "The integer at or above.", "ceil(7 / 2)", lambda x: ceil(number(x))),
    _pure("abs(number)", "Without its sign.", "abs(-3)", lambda x: abs(number(x))),
    _pure("min(value...)", "The least or earliest.", "min(3, 5)", lambda *values: min(values)),
    _pure("max(value...)", "The greatest or latest.", "max(3, 5)", lambda *values: max(values)),
]
