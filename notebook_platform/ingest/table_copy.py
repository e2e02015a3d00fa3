"""Copies a database's table or query."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from notebook_platform.base.text import counted
from notebook_platform.ingest import cursors
from notebook_platform.ingest.database import MYSQL, Database, opened
from notebook_platform.ingest.driver_rows import DriverRows
from notebook_platform.ingest.errors import column_named, ingest_error
from notebook_platform.ingest.job import Copied, Job, digest
from notebook_platform.ingest.parts import Meter, rows_in, write_parts
from notebook_platform.ingest.postgres_rows import PostgresRows, postgres_rows
from notebook_platform.ingest.selection import Selection
from notebook_platform.outputs.manifest import Checkpoint

Rows = DriverRows | PostgresRows


def copy_table(job: Job) -> Copied:
    settings = job.settings
    with opened(str(settings.connection), job.url) as database:
        table = database.table(settings.table) if settings.table else None
        selection = Selection(database.backend, table, job.query, job.where)
        is_postgres = database.connection.engine.url.drivername in (
            "postgresql",
            "postgresql+psycopg2",
        )
        key = database.primary_key(table) if table is not None and settings.cursor else []
        reader = (
            postgres_rows(database, job.zone) if is_postgres else nullcontext(DriverRows(database))
        )
        with reader as rows:
            names = _names(job, database, rows, selection)
            print(f'Reading {settings.table or "the query"} from "{settings.connection}".')
            if settings.cursor:
                return _Increment(job, names, key).copy(rows, selection)
            parts = write_parts(_metered(rows.batches(selection, names)), job.location)
    return Copied({"rows": rows_in(parts)})


def _names(job: Job, database: Database, rows: Rows, selection: Selection) -> list[str]:
    """Returns the columns to take, or none for a query that is sent just as it is."""
    settings = job.settings
    is_changed = settings.table or settings.where or settings.columns or settings.cursor
    if not is_changed and database.backend not in ("postgresql", *MYSQL):
        return []
    names = rows.names(selection)
    if not names:
        raise ingest_error("The source has no columns. Select at least one.")
    return _distinct([column_named(one, names, "columns") for one in settings.columns] or names)


def _distinct(names: list[str]) -> list[str]:
    [(name, count)] = Counter(map(str.casefold, names)).most_common(1)
    if count > 1:
        raise ingest_error(
            f'The source has two columns named "{name}", whatever their case. '
            "Give each a name of its own in a query:."
        )
    return names


def _metered(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    meter = Meter()
    for batch in batches:
        _distinct(batch.schema.names)
        yield batch
        meter.add(len(batch))
    meter.report()


class _Increment:
    """One run's share of a source that has a cursor."""

    def __init__(self, job: Job, names: list[str], primary_key: Sequence[str]) -> None:
        settings = job.settings
        self._job, self._names = job, names
        self._extent = cursors.Extent(column_named(str(settings.cursor), names, "cursor"))
        key = [column_named(one, names, "key") for one in settings.key_columns]
        self._key = key or (list(primary_key) if {*primary_key} <= {*names} else [])
        source = (settings.connection, settings.table)
        self._prefix = f"{digest(*source)}_"
        self._is_unique = {*map(str.casefold, primary_key or [""])} <= {
            *map(str.casefold, job.output.key_columns)
        }
        self._blank = Checkpoint(
            stream=digest(*source, job.query, job.where, self._extent.column),
            source=self._prefix,
            column=self._extent.column,
        )

    def copy(self, rows: Rows, selection: Selection) -> Copied:
        job, extent = self._job, self._extent
        self._refuse_unclear_rows()
        before = {one.stream: one for one in job.checkpoints}.get(self._blank.stream)
        cursor = cursors.decoded(before.cursor) if before else None
        if cursor is not None:
            start = cursors.start_of(cursor, job.settings.lookback, extent.column)
            if start is not None:
                selection = replace(selection, start=(extent.column, start))
                print(f"Taking the rows whose {extent.column} is {start} or more, or null.")
        batches = self._followed(_metered(rows.batches(selection, self._names)))
        parts = write_parts(batches, job.location, self._prefix)
        if job.output.key_columns and not self._is_unique and rows_in(parts) > 1:
            from notebook_platform.ingest.held_rows import keep_latest

            key = [
                column_named(one, self._names, "The output's key") for one in job.output.key_columns
            ]
            keep_latest(parts, key, extent.column, job.scratch)
        new = self._drop_held(parts)
        # A wrong lookback is refused now, and not by the next run.
        cursors.start_of(extent.reached or 0, job.settings.lookback, extent.column)
        if cursor is not None and extent.greatest is None:
            print("No row has the cursor's value now. If the source began again, use --afresh.")
        if extent.has_nulls:
            print(f"Some rows have no {extent.column}. Every run reads those, and takes new ones.")
        if extent.reached != extent.greatest:
            print(f"Some rows' {extent.column} is in the future. The cursor stays before those.")
        reached = cursors.encoded(cursors.later(cursor, extent.reached))
        if before and not new and reached == before.cursor:
            return Copied({"rows": 0})
        progress = {"cursor": reached, "has_nulls": extent.has_nulls and new > 0}
        progress["greatest"] = cursors.encoded(extent.greatest) if new else None
        return Copied({"rows": new}, self._blank.model_copy(update=progress))

    def _followed(self, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for batch in batches:
            self._extent.see(batch)
            yield batch

    def _drop_held(self, parts: list[Path]) -> int:
        """Takes out the rows that the output has, and returns how many are left."""
        job, read = self._job, rows_in(parts)
        if job.state is None:
            return read
        from notebook_platform.ingest.held_rows import drop_held, held_files
        from notebook_platform.outputs.catalog import Catalog

        files, column = Catalog(job.environment).files, self._extent.column
        if held := list(held_files(files, job.state, self._extent, self._prefix) if read else ()):
            identity = list(dict.fromkeys([*self._key, column])) if self._key else None
            # A merge must also take a row that has changed.
            identity = self._names if job.output.key_columns else identity
            drop_held(
                parts, held, column, identity, job.scratch, is_merge=bool(job.output.key_columns)
            )
        if (new := rows_in(parts)) < read:
            print(f"The output already has {counted(read - new, 'row')} of those.")
        for part in parts:
            if not rows_in([part]):
                part.unlink()
        return new

    def _refuse_unclear_rows(self) -> None:
        """Refuses to append where nothing tells whether a row is one that the output has."""
        job, own = self._job, self._blank
        others = [one for one in job.checkpoints if one.stream != own.stream]
        if job.output.key_columns:
            return
        if job.has_one_source and any(one.source != own.source for one in others):
            raise ingest_error(
                f'"{job.output.name}" holds rows of another table or connection, which may or may '
                "not be the same rows. Run with --afresh, or give this source an output of its own."
            )
        is_whole_row = job.settings.table and not job.settings.columns
        if not (self._key or is_whole_row) and any(one.source == own.source for one in others):
            raise ingest_error(
                f'"{job.output.name}" holds rows that were taken with other parameters or SQL, and '
                "nothing tells whether these are the same rows. Name the columns that identify a "
                "row under key:, or run with --afresh."
            )
