"""Tells where an instance keeps its history and its files, which Dagster has no API for."""

from pathlib import Path
from typing import NamedTuple

import dagster as dg
from dagster._core.storage.event_log.schema import SqlEventLogStorageMetadata
from dagster._core.storage.event_log.sqlite.sqlite_event_log import SqliteEventLogStorage
from dagster._core.storage.local_compute_log_manager import LocalComputeLogManager
from dagster._core.storage.runs.schema import RunStorageSqlMetadata
from dagster._core.storage.runs.sqlite.sqlite_run_storage import SqliteRunStorage
from dagster._core.storage.schedules.schema import ScheduleStorageSqlMetadata
from dagster._core.storage.schedules.sqlite.sqlite_schedule_storage import SqliteScheduleStorage

EVENTS_TABLE = "event_logs"
_SCHEMAS = (RunStorageSqlMetadata, SqlEventLogStorageMetadata, ScheduleStorageSqlMetadata)
TABLES = list(dict.fromkeys(table.name for one in _SCHEMAS for table in one.sorted_tables))
"""Dagster's tables, each after those that it refers to."""


class SqliteFiles(NamedTuple):
    """The databases that all runs share, in an order in which a run's events reach them."""

    events: Path
    runs: Path
    schedules: Path

    def events_of(self, run_id: str) -> Path:
        """Returns the database that has all the events of one run."""
        return self.events.with_name(f"{run_id}.db")


USUAL_FILES = SqliteFiles(
    Path("history/runs/index.db"), Path("history/runs.db"), Path("schedules/schedules.db")
)
"""Where they are in the instance's folder, unless its settings name another place."""


def sqlite_files(instance: dg.DagsterInstance) -> SqliteFiles | None:
    """Returns the instance's databases, if they are all SQLite's."""
    events, runs = instance.event_log_storage, instance.run_storage
    schedules = instance.schedule_storage
    if (
        isinstance(events, SqliteEventLogStorage)
        and isinstance(runs, SqliteRunStorage)
        and isinstance(schedules, SqliteScheduleStorage)
    ):
        others = (Path(one._conn_string.removeprefix("sqlite:///")) for one in (runs, schedules))
        return SqliteFiles(Path(events.path_for_shard("index")), *others)
    return None


def postgres_url(instance: dg.DagsterInstance) -> str | None:
    """Returns the address of the instance's database, if one PostgreSQL database holds it all."""
    parts = (instance.event_log_storage, instance.run_storage, instance.schedule_storage)
    urls = {getattr(one, "postgres_url", None) for one in parts}
    return urls.pop() if len(urls) == 1 else None


def logs_folder(instance: dg.DagsterInstance) -> Path | None:
    """Returns the folder of the steps' standard output, unless a service keeps that."""
    manager = instance.compute_log_manager
    return Path(manager._base_dir) if isinstance(manager, LocalComputeLogManager) else None
