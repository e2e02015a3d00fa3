"""Copies a history out of one PostgreSQL snapshot, and into an empty database.

`pg_dump` is not used, because it must be installed and be at least as new as the server.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import psycopg2
from psycopg2.errors import LockNotAvailable
from psycopg2.sql import SQL, Identifier
from sqlalchemy import make_url
from sqlalchemy.exc import ArgumentError

from notebook_platform.backup.archive import CHUNK, ArchiveWriter
from notebook_platform.backup.history import HistoryBusy, HistoryCopy
from notebook_platform.backup.manifest import POSTGRES, TableDump
from notebook_platform.base.errors import NbpError
from notebook_platform.dagster_compat.storages import EVENTS_TABLE, TABLES

_SETTINGS = (
    "SET statement_timeout = 0; SET idle_in_transaction_session_timeout = 0; "
    "SET DateStyle = ISO; SET extra_float_digits = 3; SET client_encoding = UTF8"
)


class PostgresHistory(HistoryCopy):
    database = "postgresql"

    def __init__(self, url: str) -> None:
        super().__init__()
        self._url = url
        with _named_errors(url):
            self._locker, self._reader = _connect(url), _connect(url)
        self._reader.set_session(isolation_level="REPEATABLE READ", readonly=True)

    def _lock(self) -> None:
        # One table, so that no deadlock is possible. The snapshot itself needs no lock.
        statement = SQL("SET LOCAL lock_timeout = '2s'; LOCK TABLE {} IN SHARE MODE")
        with _named_errors(self._url):
            try:
                _rows(self._locker, statement.format(Identifier(EVENTS_TABLE)))
            except LockNotAvailable:
                raise HistoryBusy(_label(self._url)) from None

    def _unlock(self) -> None:
        # A connection that is lost holds no lock.
        with suppress(psycopg2.Error):
            self._locker.rollback()

    def _pin(self) -> None:
        with _named_errors(self._url):
            self._reader.rollback()
            _rows(self._reader, "SELECT 1")

    def run_ids(self) -> list[str]:
        with _named_errors(self._url):
            return [row[0] for row in _rows(self._reader, "SELECT run_id FROM runs")]

    def write(self, archive: ArchiveWriter, work: Path, others: Collection[str]) -> list[TableDump]:
        dumps, copy = [], work / "table"
        with _named_errors(self._url), self._reader, self._reader.cursor() as cursor:
            for name in TABLES:
                if columns := _columns(self._reader, name):
                    dump = TableDump(name=name, columns=columns, last_id=self._last_id(name))
                    # An archive's entry starts with its size.
                    with copy.open("wb") as stream:
                        cursor.copy_expert(_copy(dump, "TO STDOUT"), stream)
                    archive.add_file(f"{POSTGRES}/{name}", copy)
                    copy.unlink()
                    dumps.append(dump)
        return dumps

    def _last_id(self, table: str) -> int | None:
        if not (sequence := _sequence(self._reader, table)):
            return None
        return int(_rows(self._reader, f"SELECT last_value FROM {sequence}")[0][0])

    def close(self) -> None:
        self._locker.close()
        self._reader.close()


@contextmanager
def empty_database(url: str) -> Iterator[None]:
    """Refuses a database that has tables, and leaves it empty again if the block fails."""
    with _named_errors(url):
        connection = _connect(url)
    with closing(connection):
        with _named_errors(url), connection:
            is_free = _rows(connection, "SELECT pg_try_advisory_lock(hashtext('nbp restore'))")[0][
                0
            ]
            tables = _table_names(connection)
        if tables or not is_free:
            cause = f'it has the table "{tables[0]}"' if tables else "another restore is filling it"
            raise NbpError(
                f"The database {_label(url)} is not empty: {cause}. Nothing was restored. "
                "Make a new one, as with `createdb`, and give that as --postgres-url."
            )
        try:
            yield
        except BaseException:
            with suppress(psycopg2.Error), connection:
                for name in {*TABLES, "alembic_version"}.intersection(_table_names(connection)):
                    _rows(connection, SQL("DROP TABLE {} CASCADE").format(Identifier(name)))
            raise


def load_tables(url: str, dumps: Sequence[TableDump], folder: Path) -> None:
    """Fills the tables that Dagster has just made, all or none."""
    with _named_errors(url), closing(_connect(url)) as connection, connection:
        for dump in dumps:
            if unknown := sorted(set(dump.columns) - set(_columns(connection, dump.name))):
                raise NbpError(
                    f"The backup has the column {dump.name}.{unknown[0]}, which this Dagster "
                    "lacks. Restore it with the release of Notebook Platform that made it."
                )
            _rows(connection, SQL("DELETE FROM {}").format(Identifier(dump.name)))
            with (folder / dump.name).open("rb") as stream, connection.cursor() as cursor:
                cursor.copy_expert(_copy(dump, "FROM STDIN"), stream, CHUNK)
            if dump.last_id and (sequence := _sequence(connection, dump.name)):
                _rows(connection, "SELECT setval(%s, %s)", sequence, dump.last_id)
            _rows(connection, SQL("ANALYZE {}").format(Identifier(dump.name)))


def _connect(url: str) -> Any:
    try:
        parts = make_url(url)
    except (ArgumentError, ValueError):
        parts = None
    if parts is None or parts.get_backend_name() != "postgresql" or not parts.database:
        # What was typed may hold a password, so it is not repeated.
        raise NbpError(
            "That is no address of a PostgreSQL database. "
            "Write it as postgresql://USER:PASSWORD@HOST:PORT/DATABASE."
        )
    address = parts.translate_connect_args(username="user", database="dbname")
    connection = psycopg2.connect(**{"connect_timeout": 10, **address, **parts.query})
    with connection:
        _rows(connection, _SETTINGS)
    return connection


def _label(url: str) -> str:
    parts = make_url(url)
    return f"{parts.host or 'localhost'}:{parts.port or 5432}/{parts.database}"


@contextmanager
def _named_errors(url: str) -> Iterator[None]:
    try:
        yield
    except psycopg2.Error as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise NbpError(
            f"Cannot use the PostgreSQL database {_label(url)}: {cause}. Check that it exists, "
            "is reachable and has room, and that its user may make and change its tables."
        ) from None


def _rows(connection: Any, statement: Any, *arguments: object) -> list[Any]:
    with connection.cursor() as cursor:
        cursor.execute(statement, arguments or None)
        return list(cursor) if cursor.description else []


def _table_names(connection: Any) -> list[str]:
    query = "SELECT tablename FROM pg_tables WHERE schemaname = ANY(current_schemas(false))"
    return sorted(row[0] for row in _rows(connection, query))


def _columns(connection: Any, table: str) -> list[str]:
    query = (
        "SELECT attname FROM pg_attribute WHERE attrelid = to_regclass(quote_ident(%s)) "
        "AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
    )
    return [row[0] for row in _rows(connection, query, table)]


def _sequence(connection: Any, table: str) -> str | None:
    """Returns the quoted name of the sequence that numbers a table's rows."""
    if "id" not in _columns(connection, table):
        return None
    name: str | None = _rows(connection, "SELECT pg_get_serial_sequence(%s, 'id')", table)[0][0]
    return name


def _copy(dump: TableDump, direction: str) -> Any:
    columns = SQL(", ").join(map(Identifier, dump.columns))
    return SQL("COPY {} ({}) {}").format(Identifier(dump.name), columns, SQL(direction))
