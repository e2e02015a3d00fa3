"""Copies a history that is spread over many SQLite files, all as of one moment."""

import sqlite3
from collections.abc import Collection
from contextlib import closing
from pathlib import Path

import dagster as dg

from notebook_platform.backup.archive import ArchiveWriter
from notebook_platform.backup.history import HistoryBusy, HistoryCopy
from notebook_platform.backup.manifest import INSTANCE, TableDump
from notebook_platform.backup.sqlite_copies import (
    begin_reading,
    connect,
    copy_database,
    named_errors,
)
from notebook_platform.dagster_compat.storages import EVENTS_TABLE, USUAL_FILES, SqliteFiles

_Status = dg.DagsterRunStatus
_AT_REST = (_Status.QUEUED, _Status.SUCCESS, _Status.FAILURE, _Status.CANCELED)
_STATUS_EVENTS = (
    f"FROM {EVENTS_TABLE} WHERE run_id = ? AND dagster_event_type LIKE 'PIPELINE%' "
    "AND dagster_event_type != 'PIPELINE_DEQUEUED'"
)
"""Selects the changes of a run's status, which the shared log has too."""


class SqliteHistory(HistoryCopy):
    """The files are in WAL mode, so a pinned reader holds up no writer."""

    database = "sqlite"

    def __init__(self, files: SqliteFiles) -> None:
        super().__init__()
        self._files = files
        self._lockers: list[sqlite3.Connection] = []
        self._readers: dict[Path, sqlite3.Connection] = {}
        self._last_events: dict[str, int] = {}
        """Where the log of each run under way ended. A log only grows, so it is cut there."""

    def _lock(self) -> None:
        for file in self._files:
            with named_errors(file):
                self._lockers.append(connect(file, timeout=0.7))
                try:
                    self._lockers[-1].execute("BEGIN IMMEDIATE")
                except sqlite3.OperationalError as error:
                    if error.sqlite_errorname.startswith("SQLITE_BUSY"):
                        raise HistoryBusy(file) from None
                    raise

    def _unlock(self) -> None:
        while self._lockers:
            self._lockers.pop().close()

    def _pin(self) -> None:
        self.close()
        for file in self._files:
            with named_errors(file):
                self._readers[file] = connect(file)
                begin_reading(self._readers[file])
        unfinished = self._readers[self._files.runs].execute(
            "SELECT run_id FROM runs WHERE status NOT IN (?, ?, ?, ?)",
            [one.value for one in _AT_REST],
        )
        self._last_events = {run_id: self._last_event(run_id) for (run_id,) in unfinished}

    def _last_event(self, run_id: str) -> int:
        if not (file := self._files.events_of(run_id)).exists():
            return 0
        with named_errors(file), closing(connect(file)) as log:
            # Its run may be making it just now.
            if not log.execute("SELECT 1 FROM pragma_table_info(?)", [EVENTS_TABLE]).fetchone():
                return 0
            return log.execute(f"SELECT max(id) FROM {EVENTS_TABLE}").fetchone()[0] or 0

    def run_ids(self) -> list[str]:
        return [
            row[0] for row in self._readers[self._files.runs].execute("SELECT run_id FROM runs")
        ]

    def write(self, archive: ArchiveWriter, work: Path, others: Collection[str]) -> list[TableDump]:
        run_ids, queued, copy = self.run_ids(), self._queued(), work / "history.db"

        def add(place: Path) -> None:
            archive.add_file(f"{INSTANCE}/{place}", copy)
            copy.unlink()

        for file, place in zip(self._files, USUAL_FILES, strict=True):
            with named_errors(file), closing(self._readers.pop(file)) as reader:
                copy_database(reader, copy)
            add(place)
        for run_id in run_ids:
            file, last = self._files.events_of(run_id), self._last_events.get(run_id)
            if run_id in others or last == 0 or not file.exists():
                continue
            with named_errors(file):
                with closing(connect(file)) as reader:
                    copy_database(reader, copy)
                if last:
                    _cut(copy, "id > ?", last)
                elif run_id in queued:
                    next_change = f"SELECT id {_STATUS_EVENTS} ORDER BY id LIMIT 1 OFFSET ?"
                    _cut(copy, f"id >= ({next_change})", run_id, queued[run_id])
            add(USUAL_FILES.events_of(run_id))
        return []

    def _queued(self) -> dict[str, int]:
        """Returns how often each queued run had changed its status.

        A queue can be too long to open each run's log within a pause.
        """
        events, runs = self._readers[self._files.events], self._readers[self._files.runs]
        found = runs.execute("SELECT run_id FROM runs WHERE status = ?", [_Status.QUEUED.value])
        count = f"SELECT count(*) {_STATUS_EVENTS}"
        return {row[0]: events.execute(count, row).fetchone()[0] for row in found}

    def close(self) -> None:
        while self._readers:
            self._readers.popitem()[1].close()


def _cut(log: Path, condition: str, *arguments: object) -> None:
    with closing(connect(log)) as connection:
        connection.execute("PRAGMA synchronous = OFF")
        connection.execute(f"DELETE FROM {EVENTS_TABLE} WHERE {condition}", arguments)
