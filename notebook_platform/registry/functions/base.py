"""Defines a formula function, and checks the types of its arguments."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from notebook_platform.registry.values import to_text, type_of


@dataclass(frozen=True)
class Function:
    signature: str
    """Such as `round(number, digits?)`. `?` marks an optional argument, and `...` one or more."""
    summary: str
    example: str
    compute: Callable[..., Any]
    """Takes the run's time, then the arguments. Raises `ValueError` for ones that do not fit."""

    @property
    def name(self) -> str:
        return self.signature.partition("(")[0]

    def takes(self, count: int) -> bool:
        listed = len(re.findall(r"\w+", self.signature)) - 1
        fewest = listed - ("?" in self.signature)
        return count >= fewest and (count <= listed or "..." in self.signature)


def describe(value: Any) -> str:
    return f"the {type_of(value)} {to_text(value)[:40]!r}"


def number(value: Any) -> int | float:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError(f"it takes a number, not {describe(value)}")
    return value


def whole(value: Any) -> int:
    if number(value) != int(value):
        raise ValueError(f"it takes a whole number, not {value}")
    return int(value)
