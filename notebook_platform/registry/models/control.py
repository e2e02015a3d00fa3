"""The models of branches and loops."""

import re
from enum import StrEnum
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, field_validator

from notebook_platform.base.errors import suggest
from notebook_platform.registry.models.base import Model, short_for
from notebook_platform.registry.scalars import Plain

MAX_ITERATIONS = 10_000
MAX_CONCURRENCY = 100


class Comparison(StrEnum):
    EQUAL_TO = "EQUAL_TO"
    NOT_EQUAL = "NOT_EQUAL"
    GREATER_THAN = "GREATER_THAN"
    GREATER_THAN_OR_EQUAL = "GREATER_THAN_OR_EQUAL"
    LESS_THAN = "LESS_THAN"
    LESS_THAN_OR_EQUAL = "LESS_THAN_OR_EQUAL"

    @property
    def symbol(self) -> str:
        return next(symbol for symbol, named in _SYMBOLS.items() if named is self)

    @property
    def is_numeric(self) -> bool:
        return self not in (Comparison.EQUAL_TO, Comparison.NOT_EQUAL)


_SYMBOLS = dict(zip(("==", "!=", ">", ">=", "<", "<="), Comparison, strict=True))


def _comparison(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    name = re.sub(r"[-\s]+", "_", value.strip()).upper()
    if not name:
        # An unquoted > opens an empty block of text.
        raise ValueError('The comparison is empty. Put a symbol in quotes, as in ">".')
    if name not in _SYMBOLS and name not in Comparison.__members__:
        hint = suggest(name, [*Comparison.__members__, *_SYMBOLS])
        raise ValueError(f'"{value}" is not a comparison. {hint}')
    return _SYMBOLS.get(name, name)


def _operand(value: Any) -> Any:
    if isinstance(value, Plain) and isinstance(value.guess(), bool):
        return value.lower()
    return value


Operand = Annotated[str, BeforeValidator(_operand, json_schema_input_type=str | float | bool)]


class Condition(Model):
    """A comparison, whose outcome is true or false."""

    left: Operand
    """The first value. It may hold references."""
    op: Annotated[Comparison, BeforeValidator(_comparison, json_schema_input_type=Comparison | str)]
    """A name, or its symbol in quotes. `==` and `!=` compare text; the other four, numbers."""
    right: Operand
    """The second value. It may hold references."""

    def __str__(self) -> str:
        return f"{self.left} {self.op.symbol} {self.right}"


class Loop(Model):
    """A list to run a task over. A bare list or reference is short for `{inputs: ...}`."""

    inputs: Any
    """A list, or text that gives a JSON list once its references are resolved."""
    concurrency: int = Field(default=1, ge=1, le=MAX_CONCURRENCY)
    """Iterations that run at once."""
    alias: str | None = None
    """A second name by which `taskValues.get` finds the loop, such as its Databricks inner task."""

    @field_validator("inputs")
    @classmethod
    def _is_list_or_text(cls, inputs: Any) -> Any:
        if not isinstance(inputs, list | str):
            raise ValueError(
                'The inputs are not a list. Write [a, b], or a reference such as "{{tasks.find.'
                'values.items}}".'
            )
        return inputs


ForEach = Annotated[Loop, short_for("inputs", list[Any] | str | Loop, list | str)]
