"""Lists the tables of Spark's catalog, and shows one, with no JVM."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from notebook_platform.base.errors import NbpError
from notebook_platform.base.json_values import json_value
from notebook_platform.outputs import tabular
from notebook_platform.outputs.scratch import find_to_look_at
from notebook_platform.outputs.sql_text import identifier
from notebook_platform.registry.table_names import table_parts
from notebook_platform.service.base import Service, ServiceModel, require_positive
from notebook_platform.tables.catalog import StoredTable, TableCatalog, UnreadableTable
from notebook_platform.tables.delta_log import DeltaLog
from notebook_platform.tables.opening import open_table
from notebook_platform.tables.snapshot import Snapshot


class TableSummary(ServiceModel):
    name: str
    environment: str
    format: str
    """This is `view`, or the provider, such as `delta` or `parquet`."""
    is_external: bool
    address: str | None
    comment: str | None
    version: int | None
    """Only a Delta table has a version, and a time at which that was committed."""
    updated: datetime | None


class TableColumn(ServiceModel):
    name: str
    type: str
    comment: str | None


class TableCommit(ServiceModel):
    version: int
    time: datetime | None
    operation: str | None
    parameters: dict[str, Any]
    metrics: dict[str, Any]


class TableDetails(TableSummary):
    columns: list[TableColumn]
    partitioned_by: list[str]
    view_text: str | None
    history: list[TableCommit]
    """These are the latest commits up to the version that is shown, newest first."""
    row_count: int | None
    """This is `None` unless a Delta table's log tells it."""
    rows: list[dict[str, Any]] | None
    """These are some rows, in no fixed order, or `None` if they cannot be read."""
    problems: list[str]
    """These say why the rows, or some of their columns, are left out."""


class CatalogTables(Service):
    """Each call takes an environment of platform.yaml, and otherwise uses the default one."""

    def list(self, *, environment: str | None = None) -> Sequence[TableSummary]:
        """Returns every table and view, by name. It reads none of their data."""
        catalog = self._catalog(environment)
        return [TableSummary(**_summary(catalog, table)) for table in catalog.tables()]

    def show(
        self,
        name: str,
        version: int | None = None,
        *,
        limit: int = 10,
        history: int = 10,
        environment: str | None = None,
    ) -> TableDetails:
        """Returns a table's columns, its latest `history` commits and `limit` of its rows."""
        require_positive(limit=limit, history=history)
        catalog = self._catalog(environment)
        try:
            key = catalog.key_of(table_parts(name))
        except ValueError as error:
            raise NbpError(str(error)) from None
        snapshot = open_table(catalog, key, version=version)
        try:
            rows, problems = _first_rows(snapshot, limit), [*snapshot.unreadable_columns().values()]
        except UnreadableTable as error:
            rows, problems = None, [str(error)]
        return TableDetails(
            **_summary(catalog, snapshot.table, snapshot.version),
            columns=snapshot.columns,
            partitioned_by=snapshot.partitioned_by,
            view_text=snapshot.table.entry.get("viewText"),
            history=map(_commit, snapshot.history(history)),
            row_count=None if rows is None else snapshot.row_count(),
            rows=rows,
            problems=problems,
        )

    def _catalog(self, environment: str | None) -> TableCatalog:
        catalog = TableCatalog(find_to_look_at(self._project, environment))
        catalog.require_built_in()
        return catalog


def _summary(
    catalog: TableCatalog, table: StoredTable, version: int | None = None
) -> dict[str, Any]:
    updated = None
    if table.format == "delta" and table.folder:
        log = DeltaLog(table.folder)
        # One table that is damaged, or is being dropped, must not hide the others.
        with suppress(OSError, NbpError):
            version = max(log.versions(), default=None) if version is None else version
            updated = None if version is None else log.version(version).time
    return {
        "name": table.name,
        "environment": catalog.environment.name,
        "format": table.format,
        "is_external": table.entry["type"] == "EXTERNAL",
        "address": table.address,
        "comment": table.entry.get("comment"),
        "version": version,
        "updated": updated,
    }


def _commit(info: dict[str, Any]) -> TableCommit:
    written = info.get("timestamp")
    return TableCommit(
        version=info["version"],
        time=written and datetime.fromtimestamp(written / 1000, UTC),
        operation=info.get("operation"),
        parameters=info.get("operationParameters") or {},
        metrics=info.get("operationMetrics") or {},
    )


def _first_rows(snapshot: Snapshot, limit: int) -> list[dict[str, Any]]:
    import duckdb

    left_out = snapshot.unreadable_columns()
    names = [one.name for one in snapshot.columns if one.name not in left_out]
    with tabular.connect(threads=1) as connection:
        query = snapshot.query(connection, "source")
        if not names:
            return []
        try:
            listed = ", ".join(map(identifier, names))
            rows = connection.execute(f"SELECT {listed} FROM ({query}) LIMIT {limit}").fetchall()
        except duckdb.Error as error:
            raise NbpError(f"Cannot read the rows of {snapshot.table.name}. {error}") from None
    return [dict(zip(names, json_value(row), strict=True)) for row in rows]
