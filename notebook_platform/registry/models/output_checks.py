"""The model of a check on a managed output's rows."""

from typing import Annotated, Literal

from notebook_platform.registry.models.base import Lower, Many, Model


class Check(Model):
    """A rule for an output's rows, which is tested before they are published."""

    not_null: Many[str] = ()
    """Columns that must have a value in every row."""
    unique: Many[str] = ()
    """Columns whose values, taken together, no two rows may share."""
    expect: str | None = None
    """A SQL condition that every row must meet."""
    min_rows: int | None = None
    """The fewest rows that the output may hold."""
    severity: Annotated[Literal["error", "warn"], Lower] = "error"
    """With `warn`, data that fails the check is published all the same."""
