"""The model of a check on a managed output's rows."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from notebook_platform.registry.models.base import Lower, Many, Model, Name
from notebook_platform.registry.names import safe_name

_RULES = ("not_null", "unique", "expect", "min_rows")
_WORDS = {
    ">=": "ge",
    "<=": "le",
    "<>": "ne",
    "!=": "ne",
    ">": "gt",
    "<": "lt",
    "=": "eq",
    "+": "plus",
    "-": "minus",
}


def _plain_name(name: str) -> str:
    if safe_name(name) != name:
        raise ValueError(
            f'Dagster takes no check called "{name}". '
            "Use up to 80 letters, digits and single underscores, such as amount_is_positive."
        )
    return name


class Check(Model):
    """A rule for an output's rows, which is tested before they are published."""

    not_null: Many[Name] = ()
    """Columns that must have a value in every row."""
    unique: Many[Name] = ()
    """Columns whose values, taken together, no two rows may share. A null equals nothing."""
    expect: str | None = None
    """A SQL condition that must be true for every row. One that gives NULL is not."""
    min_rows: int | None = Field(default=None, ge=0)
    """The fewest rows that the output may hold."""
    severity: Annotated[Literal["error", "warn"], Lower] = "error"
    """With `warn`, data that fails the check is published all the same."""
    name: Annotated[str, AfterValidator(_plain_name)] | None = None
    """Its name in Dagster and in results. By default it is made from the rule."""

    @model_validator(mode="after")
    def _has_one_rule(self) -> Self:
        given = self._kinds
        if not given:
            raise ValueError(
                "The check has no rule. Give it not_null: or unique: with columns, "
                "expect: with a condition, or min_rows: with a number."
            )
        if len(given) > 1:
            raise ValueError(
                f"A check has one rule, and this has {' and '.join(given)}. "
                "Make each its own item of the list."
            )
        return self

    @property
    def _kinds(self) -> list[str]:
        return [rule for rule in _RULES if getattr(self, rule) not in (None, (), "")]

    @property
    def rule(self) -> str:
        """The rule on one line, such as `unique: id, day`."""
        text = ", ".join(self.not_null + self.unique) or self.expect or str(self.min_rows)
        return f"{self._kinds[0]}: {' '.join(text.split())}"

    @property
    def key(self) -> str:
        """The name that it goes by. No other check has a say in it, so its history lasts."""
        parts = re.findall(r"[<>!]=|<>|[<>=+-]|[^\W_]+", self.rule)
        return self.name or safe_name("_".join(_WORDS.get(part, part) for part in parts))
