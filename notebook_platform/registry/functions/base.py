"""Defines a formula function, and checks the types of its arguments."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from notebook_platform.registry.values import to_text, type_of


@dataclass(frozen=True)
class Function:
    name: str
    arguments: tuple[str, ...]
    """Their names. The last may end in `?` (optional) or `...` (one or more)."""
    summary: str
    example: str
    compute: Callable[..., Any]
    """Takes the run's time, then the arguments. Raises `ValueError` for ones that do not fit."""

    @property
    def signature(self) -> str:
        return f"{self.name}({', '.join(self.arguments)})"

    def takes(self, count: int) -> bool:
        last = self.arguments[-1] if self.arguments else ""
        fewest = len(self.arguments) - last.endswith("?")
        return count >= fewest and (count <= len(self.arguments) or last.endswith("..."))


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
