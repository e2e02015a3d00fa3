"""The models of the `run_if` and `depends_on` keys."""

import re
from enum import StrEnum
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from notebook_platform.base.errors import suggest
from notebook_platform.registry.models.base import Many, Model, Name, Upper, short_for


class Rule(StrEnum):
    ALL_SUCCESS = "ALL_SUCCESS"
    ALL_FAILED = "ALL_FAILED"
    ALL_DONE = "ALL_DONE"
    ALL_DONE_AT_LEAST_ONE_SUCCESS = "ALL_DONE_AT_LEAST_ONE_SUCCESS"
    ALL_DONE_AT_LEAST_ONE_FAILED = "ALL_DONE_AT_LEAST_ONE_FAILED"
    ALL_SKIPPED = "ALL_SKIPPED"
    NONE_FAILED = "NONE_FAILED"
    ALL_DONE_NONE_FAILED_AT_LEAST_ONE_SUCCESS = "ALL_DONE_NONE_FAILED_AT_LEAST_ONE_SUCCESS"
    NONE_SKIPPED = "NONE_SKIPPED"
    ONE_FAILED = "ONE_FAILED"
    ONE_SUCCESS = "ONE_SUCCESS"
    ONE_DONE = "ONE_DONE"
    # Only in a workflow with `conditions: databricks`.
    AT_LEAST_ONE_SUCCESS = "AT_LEAST_ONE_SUCCESS"
    AT_LEAST_ONE_FAILED = "AT_LEAST_ONE_FAILED"

    @property
    def is_eager(self) -> bool:
        """Whether it can be met before every upstream has ended."""
        return self in (Rule.ONE_FAILED, Rule.ONE_SUCCESS, Rule.ONE_DONE)


States = Annotated[
    Many[Annotated[Literal["SUCCESS", "FAILED", "UPSTREAM_FAILED", "EXCLUDED"], Upper]],
    Field(min_length=1),
]


class RunIf(Model):
    """A named rule, or the states that each upstream must be in."""

    rule: Rule | None = None
    """A named rule. `run_if: ALL_DONE` is short for `run_if: {rule: ALL_DONE}`."""
    any: dict[str, States] | None = None
    """Runs when at least one of these upstreams ends in one of its listed states."""
    all: dict[str, States] | None = None
    """Runs when each of these upstreams ends in one of its listed states."""

    @model_validator(mode="after")
    def _has_one_form(self) -> Self:
        if sum(map(bool, (self.rule, self.any, self.all))) != 1:
            raise ValueError("Give a rule's name, or either any: or all: with upstreams' states.")
        return self

    @property
    def states(self) -> dict[str, tuple[str, ...]]:
        return dict(self.any or self.all or {})

    def __str__(self) -> str:
        parts = (f"{name} in [{', '.join(states)}]" for name, states in self.states.items())
        return self.rule.value if self.rule else (" or " if self.any else " and ").join(parts)


def _named_rule(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    name = re.sub(r"[-\s]+", "_", value.strip()).upper()
    if name not in Rule.__members__:
        raise ValueError(f'"{value}" is not a run condition. {suggest(name, Rule.__members__)}')
    return {"rule": name}


RunCondition = Annotated[RunIf, BeforeValidator(_named_rule, json_schema_input_type=Rule | RunIf)]
ALL_SUCCESS = RunIf.model_construct(rule=Rule.ALL_SUCCESS)


class Dependency(Model):
    """An upstream task. A bare name is short for `{task: name}`."""

    task: Name
    """The upstream's name."""
    outcome: bool | None = None
    """For a `condition` task: the side to follow. On the other side it counts as excluded."""


Upstream = Annotated[Dependency, short_for("task", str | Dependency)]
