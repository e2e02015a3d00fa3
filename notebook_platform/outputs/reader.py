"""Reads managed outputs, each at one version however often it is asked for."""

import threading
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from notebook_platform.base.errors import ErrorCode, TaskError
from notebook_platform.outputs import tabular, views
from notebook_platform.outputs.catalog import Catalog
from notebook_platform.outputs.commit_rules import OutputState, alone
from notebook_platform.outputs.environments import ActiveEnvironment, find_environment
from notebook_platform.outputs.errors import output_error
from notebook_platform.outputs.input_versions import InputVersion, state_of, version_of
from notebook_platform.outputs.manifest import FORMAT, Version, Write
from notebook_platform.outputs.sql_text import identifier
from notebook_platform.registry.models.outputs import IDENTIFIER, Mode

if TYPE_CHECKING:
    import pyarrow as pa


class Table:
    """Some writes of one version of an output, on this machine. Their files are all whole."""

    def __init__(self, catalog: Catalog, state: OutputState) -> None:
        self._files, self._state = catalog.files, state
        self.environment, self.writes = catalog.environment.name, state.writes
        self.name, self.version = state.version.name, state.version.number
        self._stored = [catalog.files.folder(self.name, write) for write in state.writes]
        self._problem = next((write.problem for write in state.writes if write.problem), "")

    @property
    def columns(self) -> Mapping[str, str]:
        return self._state.version.columns

    @property
    def is_table(self) -> bool:
        """Whether its files are meant as rows. `rows` says so if they cannot be read as such."""
        return bool(self.columns or self._problem)

    @cached_property
    def folder(self) -> Path:
        """The folder that a task gets as its input."""
        version, writes = self._state.version, self._state.writes
        is_parquet = version.table_format == "parquet" or version.key
        if self._problem or not (self.columns and is_parquet and writes):
            return views.as_written(self._files, self._state, self._stored).folder
        if any(write.is_bundle for write in writes) and not version.key:
            return views.fitted(self._files, self._state, self._stored, keeps_bundles=True).folder
        return self.rows.folder

    @cached_property
    def rows(self) -> views.View:
        """Parquet files that hold its rows in the schema of record."""
        if self._problem:
            raise output_error(f'The output "{self.name}" is not a table. {self._problem}')
        if not self.columns:
            raise output_error(
                f'The output "{self.name}" holds no .parquet, .csv or .json file, so it is not a '
                "table. Read it as a folder."
            )
        return views.fitted(self._files, self._state, self._stored, keeps_bundles=False)

    @property
    def query(self) -> str:
        """A DuckDB query that selects its rows."""
        query = tabular.select(self.rows.folder, self.rows.data, self.rows.partitions)
        if len(set(map(str.casefold, self.columns)) - {""}) < len(self.columns):
            # DuckDB renames a column with no name, and the second of two that differ only in case.
            return query
        return f"SELECT {', '.join(map(identifier, self.columns))} FROM ({query})"

    def to_arrow(self) -> "pa.Table":
        import pyarrow as pa
        import pyarrow.dataset as ds

        from notebook_platform.outputs import schemas

        rows, schema = self.rows, schemas.of(self._state.version)
        if schemas.has_sql_only_types(schema):
            with tabular.connect() as connection:
                return connection.sql(self.query).to_arrow_table()
        schema = pa.schema([(field.name, field.type) for field in schema])
        partitions = pa.schema([schema.field(name) for name in rows.partitions])
        return ds.dataset(
            [str(rows.folder / name) for name in rows.data],
            schema,
            partitioning=ds.partitioning(partitions, flavor="hive") if partitions else None,
            partition_base_dir=str(rows.folder),
        ).to_table()


def table_of(catalog: Catalog, version: Version, writes: Sequence[Write]) -> Table:
    """Returns some of a version's writes, in the schema of the whole version."""
    state = OutputState(version, tuple(writes))
    if version.format < FORMAT:
        whole, ids = catalog.with_schema(catalog.state_at(version)), {one.id for one in writes}
        state = OutputState(whole.version, tuple(one for one in whole.writes if one.id in ids))
    return Table(catalog, state)


def empty_folder(catalog: Catalog, name: str) -> Path:
    return views.linked(catalog.files, name, {})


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
        self.pinned: dict[str, InputVersion] = {}
        """What to read of some outputs, by lower-case name, in place of their current versions."""
        self.on_read: Callable[[Table, InputVersion], None] = lambda table, version: None
        """Called once for each output that is read."""
        self.aliases = aliases or {}
        self._upstream = upstream or {}
        self._read: dict[str, Table] = {}
        self._versions: dict[str, InputVersion] = {}
        self._lock = threading.Lock()

    @property
    def read(self) -> dict[str, Table]:
        """Each output that has been read, by lower-case name."""
        return dict(self._read)

    @property
    def versions_read(self) -> dict[str, InputVersion]:
        """What `pinned` would take to read the same data again."""
        return dict(self._versions)

    @cached_property
    def others(self) -> list[Catalog]:
        """The catalogs that `reads_from` leads to, nearest first. None of them can be written."""
        found, environment = [], self.catalog.environment.reads_from
        while environment:
            found.append(Catalog(environment, read_only=True))
            environment = environment.reads_from
        return found

    def keys(self) -> set[str]:
        """Returns the lower-case name of each output that may have a version, which is quick."""
        return {key for catalog in (self.catalog, *self.others) for key in catalog.keys()}  # noqa: SIM118

    def names(self) -> list[str]:
        names = sorted({name for one in (self.catalog, *self.others) for name in one.names()})
        aliases = [one for one, key in self.aliases.items() if key in names and one not in names]
        return names + aliases

    def get(self, name: str) -> Table | None:
        key = self.aliases.get(name.lower(), name.lower())
        with self._lock:
            if key not in self._read:
                catalog, state = self._find(key)
                if state is None:
                    return None
                version = self.pinned.get(key) or version_of(catalog, state, key in self.own)
                if key in self.only:
                    state = self.only[key](state)
                self._read[key] = table_of(catalog, state.version, state.writes)
                self._versions[key] = version
                self.on_read(self._read[key], version)
            return self._read[key]

    def current(self, key: str) -> OutputState | None:
        """Returns an output's current version in the nearest environment that has one."""
        return self.nearest(key).current(key)

    def _find(self, key: str) -> tuple[Catalog, OutputState | None]:
        if pinned := self.pinned.get(key):
            return self._pinned(key, pinned)
        if key in self.own:
            # Built on another environment's rows, an append or a merge would store only its own.
            return self.catalog, self.own[key]()
        catalog = self.nearest(key)
        return catalog, self._state(catalog, key)

    def nearest(self, key: str) -> Catalog:
        """Returns the first catalog in which an output has been published, or else the own one."""
        if not IDENTIFIER.fullmatch(key):
            return self.catalog
        own = self.catalog.holder_of(key)
        if key in self._upstream or not self.catalog.environment.settings.reads_from:
            return own
        return next((one for one in (own, *self.others) if one.latest(key)), own)

    def _pinned(self, key: str, pinned: InputVersion) -> tuple[Catalog, OutputState]:
        environment, catalog = self.catalog.environment, self.catalog.holder_of(key)
        if pinned.environment != environment.name:
            other = find_environment(environment.project, pinned.environment)
            catalog = Catalog(other, read_only=True)
        while catalog.below and not pinned.is_scratch:
            catalog = catalog.below
        return catalog, state_of(catalog, key, pinned)

    def _state(self, catalog: Catalog, key: str) -> OutputState | None:
        current = catalog.current(key)
        if key not in self._upstream or current is None:
            return current
        # An overlapping run may have replaced what this run's own upstream task published.
        write_id = self._upstream[key].rpartition("/")[2]
        is_current = any(write.id == write_id for write in current.writes)
        action = current.version.action
        if is_current or action not in (Mode.REPLACE, "rollback"):
            return current
        for version in catalog.history(key):
            if version.write_id == write_id and version.set_aside:
                return alone(version, version.set_aside)
            if version.write_id == write_id:
                return catalog.state_at(version) if action == Mode.REPLACE else current
        if action == "rollback":
            return current
        raise TaskError(
            ErrorCode.INPUT_NOT_FOUND,
            f'The version of "{key}" that this run published is no longer kept. Start a new run.',
        )
