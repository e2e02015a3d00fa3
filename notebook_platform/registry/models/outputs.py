"""The models of managed outputs, windows, environments and retention."""

import posixpath
import re
from datetime import date
from enum import StrEnum
from itertools import combinations
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from notebook_platform.base.errors import suggest
from notebook_platform.registry.models.base import (
    Duration,
    Lower,
    Many,
    Model,
    Name,
    TimeZone,
    short_for,
)
from notebook_platform.registry.models.csv import CsvOptions
from notebook_platform.registry.models.ingest import Connections
from notebook_platform.registry.models.output_checks import Check
from notebook_platform.registry.models.secrets import Secret
from notebook_platform.registry.names import safe_name

IDENTIFIER = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,99}")
"""Matches a name that needs no quoting in Python, DuckDB, Spark or any file system."""
STORAGE_EXTRAS = {
    "s3": "s3",
    "s3a": "s3",
    "gs": "gcs",
    "gcs": "gcs",
    "az": "azure",
    "abfs": "azure",
    "abfss": "azure",
}
"""The extra of this package that each kind of storage address needs."""
IMPLICIT_ENVIRONMENT = "default"
_DAY = 86400


def _identifier(name: str) -> str:
    if not IDENTIFIER.fullmatch(name):
        near = "_".join(re.findall(r"[A-Za-z0-9]+", name))
        example = near if IDENTIFIER.fullmatch(near) else "daily_orders"
        raise ValueError(
            f'"{name}" cannot name a variable or a table. '
            f"Use a letter and then up to 99 letters, digits and _, such as {example}."
        )
    return name


Identifier = Annotated[str, AfterValidator(_identifier)]


class Mode(StrEnum):
    REPLACE = "replace"
    REPLACE_RANGE = "replace_range"
    APPEND = "append"
    MERGE = "merge"


class Output(Model):
    """A data set that a task writes. A bare name is short for `{name: name}`."""

    name: Identifier
    """Unique in the project, whatever its case. It is also the table's name."""
    mode: Annotated[Mode, Lower] | None = None
    """What becomes of earlier data. By default `replace_range` with a window, else `replace`."""
    key_columns: Many[str] = Field(default=(), alias="key")
    """For `merge`: the columns that identify a row."""
    table: bool = True
    """With `false`, its files are only stored: they are not read, and have no schema."""
    description: str | None = None
    """Shown in the web UI."""
    alias: Identifier | None = None
    """A second name, which in this workflow means this output: as a table, an input and in
    `location_<alias>`."""
    allow_empty: bool = False
    """Publish even when the task wrote no file, as for a day with no data."""
    allow_schema_change: bool = False
    """Publish data that does not fit the data that stays. A column that differs becomes text."""
    snapshot: bool = False
    """A whole copy for each window is meant, so the task's code need not read its window."""
    date_column: str | None = None
    """A column of dates or times. A row whose value is outside the window fails the task.
    `none` turns off the check of partition folders."""
    checks: Many[Check] = ()
    """Rules that the data must meet before it is published."""
    csv: CsvOptions = CsvOptions()
    """How its CSV files are written, where they leave that open."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.mode is Mode.MERGE and not self.key_columns:
            raise ValueError("merge needs the columns that identify a row. Add key: [id].")
        if self.key_columns and self.mode is not Mode.MERGE:
            raise ValueError("key has a meaning only for merge. Add mode: merge, or remove key.")
        if len({name.casefold() for name in self.key_columns}) < len(self.key_columns):
            raise ValueError("key names a column twice. Remove one.")
        if not self.table and (self.key_columns or self.checks or self.date_column):
            raise ValueError("merge, checks and date_column read rows. Remove table: false.")
        return self

    @property
    def key(self) -> str:
        return self.name.lower()

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name, self.alias) if self.alias else (self.name,)

    def mode_with(self, window: "Window | None") -> Mode:
        return self.mode or (Mode.REPLACE_RANGE if window else Mode.REPLACE)


DeclaredOutput = Annotated[Output, short_for("name", str | Output)]


class Input(Model):
    """A managed output that a task reads. A bare name is short for `{name: name}`."""

    name: Name
    """The output's name or alias."""
    windows: Annotated[Literal["all", "through", "current"], Lower] = "all"
    """Which of its windows the task reads: all, those up to the run's own, or only that one."""


DeclaredInput = Annotated[Input, short_for("name", str | Input)]


def _period(value: Any) -> Any:
    adverbs = {"hourly": "hour", "daily": "day", "weekly": "week", "monthly": "month"}
    return adverbs.get(value.lower(), value.lower()) if isinstance(value, str) else value


def _iso_date(value: Any) -> Any:
    # Pydantic would read a bare number as seconds since 1970.
    if not isinstance(value, str):
        return value
    try:
        day = date.fromisoformat(value.strip())
    except ValueError:
        raise ValueError(f'"{value}" is not a date. Write it like 2026-01-31.') from None
    if not 1900 <= day.year <= 2999:
        raise ValueError(f"{day} is out of range. Use a year from 1900 to 2999.")
    return day


Period = Literal["hour", "day", "week", "month"]
Day = Annotated[date, BeforeValidator(_iso_date)]


class Window(Model):
    """Splits time into the periods that runs process, one each."""

    every: Annotated[Period, BeforeValidator(_period)]
    """The length of a window. Weeks begin on the weekday of `start`, and months on the 1st."""
    start: Day
    """The first day that can be processed."""
    end: Day | None = None
    """The last day that can be processed."""
    timezone: TimeZone | None = None
    """Where days begin. By default the time zone of the workflow's schedules, else UTC."""

    @model_validator(mode="after")
    def _ends_after_start(self) -> Self:
        if self.end and self.end < self.start:
            raise ValueError("The window's end is before its start. Correct one of them.")
        return self


def _storage(address: str) -> str:
    scheme, separator, rest = address.partition("://")
    if separator and scheme not in (*STORAGE_EXTRAS, "file"):
        raise ValueError(
            f"{scheme}:// is not a kind of storage. Use a folder, or s3://, gs:// or az://."
        )
    if not (rest if separator else address).strip(" /"):
        raise ValueError("The storage root is empty. Name a folder or a bucket.")
    return address.removeprefix("file://")


class Environment(Model):
    """A place for data. Runs in one environment neither read nor write another's."""

    default: bool = False
    """A manual run that names no environment takes this one."""
    database: Identifier | None = None
    """The database that holds the managed outputs as tables. By default the environment's name."""
    storage: Annotated[str, AfterValidator(_storage)] | None = None
    """The root of its managed outputs: a folder, or an s3://, gs:// or az:// address."""
    storage_options: dict[str, Secret] = {}
    """Settings for s3fs, gcsfs or adlfs, such as `endpoint_url`, `key` and `secret`."""
    mlflow_url: str | None = None
    """The MLflow tracking address. By default a database file of the environment's own."""
    parameters: dict[str, Any] = {}
    """Values for the workflows' parameters in this environment, in place of their defaults."""
    secrets: dict[Name, dict[Name, Secret]] = {}
    """Secrets that only runs in this environment can read, by scope and key."""
    connections: Connections = {}
    """Databases that only runs in this environment can use, in place of shared ones of the name."""
    reads_from: Name | None = None
    """The environment whose outputs are read where this one has published none."""

    def database_for(self, name: str) -> str:
        if self.database:
            return self.database
        # DEFAULT is a reserved word in SQL.
        if name == IMPLICIT_ENVIRONMENT:
            return "main"
        derived = name if IDENTIFIER.fullmatch(name) else f"db_{safe_name(name)}"
        return derived.lower()


def roots_overlap(first: str, second: str) -> bool:
    shorter, longer = sorted(map(_normalized_root, (first, second)), key=len)
    return longer.startswith(shorter)


def _normalized_root(root: str) -> str:
    scheme, _, path = root.rpartition("://")
    return f"{STORAGE_EXTRAS.get(scheme, '')}:{posixpath.normpath(path)}/"


def _check_isolation(environments: dict[str, Environment]) -> dict[str, Environment]:
    for (name, one), (other_name, other) in combinations(environments.items(), 2):
        both = f'The environments "{name}" and "{other_name}"'
        if one.default and other.default:
            raise ValueError(f"{both} are both the default. Mark only one.")
        if name.casefold() == other_name.casefold():
            raise ValueError(f"{both} differ only in case. Rename one.")
        if one.database_for(name).lower() == other.database_for(other_name).lower():
            raise ValueError(f"{both} share a database. Give each its own.")
        if one.storage and other.storage and roots_overlap(one.storage, other.storage):
            raise ValueError(f"{both} share storage. Give each a root outside the other's.")
    return environments


def _check_reading(environments: dict[str, Environment]) -> dict[str, Environment]:
    for name in environments:
        chain = [name]
        while source := environments[chain[-1]].reads_from:
            if source not in environments:
                hint = suggest(source, environments.keys() - {chain[-1]})
                raise ValueError(
                    f'"{chain[-1]}" reads from "{source}", which is no environment. {hint}'
                )
            if source in chain:
                circle = " -> ".join([*chain[chain.index(source) :], source])
                raise ValueError(f"reads_from goes in a circle: {circle}. Remove one of them.")
            chain.append(source)
    return environments


Environments = Annotated[
    dict[Name, Annotated[Environment, BeforeValidator(lambda value: value or {})]],
    AfterValidator(_check_isolation),
    AfterValidator(_check_reading),
]


class Retention(Model):
    """What `nbp clean` keeps. It always keeps current data, and what a running task may use."""

    versions: int = Field(default=10, ge=1)
    """The newest versions of each managed output to keep, however old."""
    version_age: Duration = 7 * _DAY
    """Also keep each version that was current within this time."""
    runs: int = Field(default=10, ge=0)
    """The newest runs of each workflow that keep their executed notebooks and logs."""
    run_age: Duration = 30 * _DAY
    """Also keep the executed notebooks and logs of each run that ended within this time."""
    cache_age: Duration = 30 * _DAY
    """Keep each cache entry that was used within this time."""
