"""Defines the base classes of the services and of the models that they return."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field

from notebook_platform.base.errors import NbpError
from notebook_platform.registry.project import Project
from notebook_platform.registry.scalars import json_data
from notebook_platform.registry.values import to_text

if TYPE_CHECKING:
    import dagster as dg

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

    @property
    def _project(self) -> Project:
        return Project(self.root)

    def _instance(self) -> "dg.DagsterInstance":
        # Importing Dagster takes a second, which only the calls that need it should pay.
        from notebook_platform.orchestration.state.instance import open_instance

        return open_instance(self._project)


def as_texts(values: Mapping[str, Any]) -> dict[str, str]:
    """Returns each value as it would be typed on the command line."""
    return {name: to_text(value) for name, value in values.items()}


def as_parameters(values: Mapping[str, Any]) -> dict[str, Any]:
    """Does as `as_texts`, but keeps data whose number keys JSON would turn into text."""
    return as_texts(values) | {
        name: value
        for name, value in values.items()
        if isinstance(value, dict | list) and json_data(value, typed_keys=True) != json_data(value)
    }


def require_positive(**numbers: int | None) -> None:
    for name, number in numbers.items():
        if number is not None and number < 1:
            raise NbpError(f"{name} is {number}. Give a number of at least 1.")
