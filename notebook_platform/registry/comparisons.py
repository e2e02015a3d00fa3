"""Compares the two values of a `condition` task."""

import operator
import re
from decimal import Decimal

from notebook_platform.registry.models.control import Comparison

_NUMBER = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,9})?")
_OPERATORS = {
    Comparison.EQUAL_TO: operator.eq,
    Comparison.NOT_EQUAL: operator.ne,
    Comparison.GREATER_THAN: operator.gt,
    Comparison.GREATER_THAN_OR_EQUAL: operator.ge,
    Comparison.LESS_THAN: operator.lt,
    Comparison.LESS_THAN_OR_EQUAL: operator.le,
}


def as_number(text: str) -> Decimal:
    """Returns the exact number in a text. A float cannot tell long ids or nanoseconds apart."""
    if not _NUMBER.fullmatch(text.strip()):
        raise ValueError(f'"{text[:80]}" is not a number')
    return Decimal(text.strip())


def compare(left: str, op: Comparison, right: str) -> bool:
    """Returns the outcome. Raises `ValueError` if a numeric comparison is given other text."""
    if op.is_numeric:
        return bool(_OPERATORS[op](as_number(left), as_number(right)))
    return bool(_OPERATORS[op](left, right))
