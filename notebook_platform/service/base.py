"""Defines the base classes of the services and of the models that they return."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from enum import Enum
from pathlib import Path, PurePath
from types import MappingProxyType
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from notebook_platform.access.roles import ANY, Action, Actor, Subject, local_actor
from notebook_platform.base.errors import NbpError
from notebook_platform.base.json_values import native_value, strict_json_value
from notebook_platform.registry.project import Project
from notebook_platform.registry.scalars import Plain, json_data
from notebook_platform.registry.values import to_text

if TYPE_CHECKING:
    import dagster as dg

    from notebook_platform.access.audit import Act

T = TypeVar("T")
Undumped = Annotated[T, Field(exclude=True)]
"""Marks a field that `model_dump`, and so `--json`, leaves out."""
EMPTY: Mapping[str, Any] = MappingProxyType({})


class ServiceModel(BaseModel):
    model_config = ConfigDict(frozen=True, from_attributes=True, defer_build=True)


class Named(ServiceModel):
    """A model that lists this as its last base has `name` as the first key of its dump."""

    name: str


@dataclass(frozen=True)
class Service:
    """A service keeps nothing between calls, so each call sees the project's latest files."""

    root: Path
    working_folder: Path
    actor: Actor = field(default_factory=local_actor)
    """Each call is checked against this one's roles, and logged under its name."""
    open_instance: "dg.DagsterInstance | None" = None
    """A server keeps one instance open for all its calls."""

    @property
    def _project(self) -> Project:
        return Project(self.root)

    def _acting(
        self,
        action: Action,
        target: str | None = None,
        about: Callable[[], Iterable[Subject]] = tuple,
    ) -> "AbstractContextManager[Act]":
        from notebook_platform.access.audit import acting

        return acting(self._project, self.actor, action, target, about)

    def _acting_on(
        self,
        action: Action,
        workflow: str,
        target: str | None = None,
        environment: str | None = ANY,
    ) -> "AbstractContextManager[Act]":
        """Does as `_acting`, for a workflow as the caller has named it."""
        named = Subject(workflow, ANY)
        return self._acting(
            action,
            target,
            lambda: [named if environment == ANY else self._subject(workflow, environment)],
        )

    def _subject(self, workflow: str | None, environment: str | None) -> Subject:
        from notebook_platform.outputs.environments import environment_or_default

        return Subject(workflow, environment_or_default(self._project, environment))

    def _instance(self) -> "AbstractContextManager[dg.DagsterInstance]":
        if self.open_instance:
            return nullcontext(self.open_instance)
        # Importing Dagster takes a second, which only the calls that need it should pay.
        from notebook_platform.orchestration.state.instance import open_instance

        return open_instance(self._project)


def as_texts(values: Mapping[str, Any]) -> dict[str, str]:
    """Returns each value as it would be typed on the command line."""
    return {
        name: to_text(value if isinstance(value, str) else json_data(value))
        for name, value in as_parameters(values).items()
    }


def as_parameters(values: Mapping[str, Any]) -> dict[str, Any]:
    """Returns each value as text, a date or JSON data, in which keys keep their types."""
    found = {}
    for name, value in values.items():
        try:
            found[name] = value if isinstance(value, date) else _as_data(value)
        except (TypeError, ValueError, RecursionError) as error:
            hint = "Give text, a number, a date, None, or a list or a dictionary of those."
            raise NbpError(f'Parameter "{name}": {error}. {hint}') from None
    return found


def _as_data(value: Any) -> Any:
    match value := native_value(value):
        case Plain() | None | bool():
            return value
        case Enum():
            return _as_data(value.value)
        case float():
            return float(value)
        case Decimal() if value.is_finite():
            return Plain(format(value, "f"))
        case PurePath():
            return str(value)
        case list() | tuple():
            return list(map(_as_data, value))
        case set() | frozenset():
            return sorted(map(_as_data, value), key=to_text)
        case Mapping():
            data = {_as_data(key): _as_data(item) for key, item in value.items()}
            if len(json_data(data)) < len(value):
                raise ValueError("two of its keys have the same text")
            return data
    return strict_json_value(value)


def require_positive(**numbers: int | None) -> None:
    for name, number in numbers.items():
        if number is not None and number < 1:
            raise NbpError(f"{name} is {number}. Give a number of at least 1.")
