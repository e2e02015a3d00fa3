"""Reads managed outputs, each at one version however often it is asked for."""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from notebook_platform.base.errors import ErrorCode, TaskError
from notebook_platform.outputs import tabular
from notebook_platform.outputs.catalog import Catalog
from notebook_platform.outputs.commit_rules import OutputState
from notebook_platform.outputs.environments import ActiveEnvironment
from notebook_platform.outputs.errors import output_error
from notebook_platform.outputs.manifest import TableFormat, Version, Write
from notebook_platform.outputs.sql_text import identifier
from notebook_platform.outputs.views import lay_out, view_of
from notebook_platform.registry.models.outputs import Mode


@dataclass(frozen=True)
class Table:
    """One version of an output, on this machine."""

    name: str
    version: int
    folder: Path
    data: Mapping[TableFormat, Sequence[str]]
    """The paths in `folder` that hold rows. There is one format, unless the output changed it."""
    columns: Mapping[str, str]

    @property
    def partition_columns(self) -> dict[str, str]:
        """The type of each Hive partition column: `BIGINT`, `DATE` or `VARCHAR`."""
        return tabular.partition_types(name for names in self.data.values() for name in names)

    @property
    def query(self) -> str:
        """A DuckDB query that selects the table's rows."""
        if self.data:
            return tabular.select(self.folder, self.data)
        if self.columns:
            nulls = (f"NULL::{kind} AS {identifier(name)}" for name, kind in self.columns.items())
            return f"SELECT {', '.join(nulls)} WHERE false"
        raise output_error(
            f'The output "{self.name}" holds no .parquet, .csv or .json file, so it is not a '
            "table. Read it as a folder."
        )


def table_of(catalog: Catalog, version: Version, writes: Sequence[Write]) -> Table:
    layouts = lay_out(writes)
    data: dict[TableFormat, list[str]] = {}
    for write, layout in zip(writes, layouts, strict=True):
        if kind := write.table_format:
            names = tabular.data_files(write.files, kind)
            data.setdefault(kind, []).extend(layout[name] for name in names)
    folder = view_of(catalog, version.name, writes, layouts)
    ordered = {kind: sorted(names) for kind, names in data.items()}
    return Table(version.name, version.number, folder, ordered, version.columns)


class Tables:
    """An environment's outputs as one task sees them. Safe to share between threads."""

    def __init__(
        self,
        environment: ActiveEnvironment,
        upstream: Mapping[str, str] | None = None,
        aliases: Mapping[str, str] | None = None,
    ) -> None:
        """`upstream` gives, by lower-case name, the folders that the task's ancestors published."""
        self.catalog = Catalog(environment)
        self.own: dict[str, Callable[[], OutputState | None]] = {}
        """For each output that the task writes, by lower-case name: a function that reads it."""
        self.only: dict[str, Callable[[OutputState], OutputState]] = {}
        """For each output that the task reads in part: a function that picks the writes."""
        self.aliases = aliases or {}
        self._upstream = upstream or {}
        self._read: dict[str, Table] = {}
        self._lock = threading.Lock()

    def names(self) -> list[str]:
        names = self.catalog.names()
        aliases = [one for one, key in self.aliases.items() if key in names and one not in names]
        return names + aliases

    def get(self, name: str) -> Table | None:
        key = self.aliases.get(name.lower(), name.lower())
        with self._lock:
            if key not in self._read:
                state = self._state(key)
                if state is None:
                    return None
                if key in self.only:
                    state = self.only[key](state)
                self._read[key] = table_of(self.catalog, state.version, state.writes)
            return self._read[key]

    def _state(self, key: str) -> OutputState | None:
        if key in self.own:
            return self.own[key]()
        current = self.catalog.current(key)
        if key not in self._upstream or current is None:
            return current
        # An overlapping run may have replaced what this run's own upstream task published.
        write_id = self._upstream[key].rpartition("/")[2]
        is_current = any(write.id == write_id for write in current.writes)
        if is_current or current.version.action != Mode.REPLACE:
            return current
        for version in self.catalog.history(key):
            if version.write_id == write_id:
                return self.catalog.state_at(version)
        raise TaskError(
            ErrorCode.INPUT_NOT_FOUND,
            f'The version of "{key}" that this run published is no longer kept. Start a new run.',
        )
