"""Keeps the quota ledger in PostgreSQL, for run workers on several machines."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import psycopg2
from sqlalchemy import make_url

from notebook_platform.compute.stores import LedgerStore, LedgerUnreachable, PodCheck

RECONNECT_SECONDS = 20
_OUTAGES = (psycopg2.OperationalError, psycopg2.InterfaceError, psycopg2.InternalError)
# Either end notices in about half a minute that the other's machine has vanished.
_CLIENT_OPTIONS = {
    "connect_timeout": 10,
    "keepalives_idle": 15,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 30_000,
}
_SESSION_SETTINGS = (
    "SET tcp_keepalives_idle = 15; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3; "
    "SET statement_timeout = 0; SET lock_timeout = 0; "
    # A worker that is frozen in the middle of an update must not block the others.
    "SET idle_in_transaction_session_timeout = '30s'"
)
_TABLES = (
    "CREATE TABLE IF NOT EXISTS nbp_ledger (id integer PRIMARY KEY, document text NOT NULL); "
    # Crash recovery and a failover empty an unlogged table, just as they drop every lock.
    "CREATE UNLOGGED TABLE IF NOT EXISTS nbp_missing_holders "
    "(holder text PRIMARY KEY, since timestamptz NOT NULL)"
)


def _connect(url: str) -> Any:
    # Not through SQLAlchemy's pool, which a forked step would close under its parent.
    parts = make_url(url)
    address = parts.translate_connect_args(username="user", database="dbname")
    connection = psycopg2.connect(**{**_CLIENT_OPTIONS, **address, **parts.query})
    with connection, connection.cursor() as cursor:
        cursor.execute(_SESSION_SETTINGS)
    return connection


def _key(name: str) -> int:
    return int.from_bytes(hashlib.sha256(f"nbp:{name}".encode()).digest()[:8], signed=True)


class PostgresStore(LedgerStore):
    """A holder has an advisory lock beside its file's, which other projects can see too."""

    def __init__(self, url: str, folder: Path, has_pods: PodCheck = lambda claim: False) -> None:
        super().__init__(folder, has_pods)
        self._url = url
        self._connection: Any = None
        self._has_advisory_lock = False

    def close(self) -> None:
        self._disconnect()
        super().close()

    def _disconnect(self) -> None:
        if self._connection is not None:
            self._connection.close()
        self._connection, self._has_advisory_lock = None, False

    def _query(self, statement: str, *arguments: object) -> Any:
        with self._connection.cursor() as cursor:
            cursor.execute(statement, arguments)
            row = cursor.fetchone() if cursor.description else None
        return row[0] if row else None

    @contextmanager
    def _exclusive(self) -> Iterator[None]:
        try:
            fresh = self._connection is None
            if fresh:
                self._connection = _connect(self._url)
            with self._connection:
                self._query("SELECT pg_advisory_xact_lock(%s)", _key("ledger"))
                if fresh:
                    self._query(_TABLES)
                yield
        except (psycopg2.Error, OSError) as error:
            # The rollback may have undone what a new connection or a new lock began with.
            self._disconnect()
            # Over a Unix socket, a lost server raises the base class itself.
            if not isinstance(error, _OUTAGES) and type(error) is not psycopg2.DatabaseError:
                raise
            cause = str(error).strip().partition("\n")[0]
            raise LedgerUnreachable(f"PostgreSQL, which holds the quota ledger: {cause}") from None

    def _read(self) -> str | None:
        document: str | None = self._query("SELECT document FROM nbp_ledger")
        return document

    def _write(self, text: str) -> None:
        self._query(
            "INSERT INTO nbp_ledger VALUES (1, %s) "
            "ON CONFLICT (id) DO UPDATE SET document = excluded.document",
            text,
        )

    def _take_holder_lock(self) -> None:
        super()._take_holder_lock()
        if not self._has_advisory_lock:
            # Shared, since a broken connection of this holder's may still have the lock.
            self._query("SELECT pg_advisory_lock_shared(%s)", _key(self.holder))
            self._query(
                "DELETE FROM nbp_missing_holders WHERE holder = %s "
                "OR since < now() - interval '1 day'",
                self.holder,
            )
            self._has_advisory_lock = True

    def _is_alive(self, holder: str) -> bool:
        if not self._query("SELECT pg_try_advisory_xact_lock(%s)", _key(holder)):
            return True
        # A free advisory lock proves no death: a restart, a crash or a lost connection frees it.
        if (has_file_lock := self._has_file_lock(holder)) is not None:
            return has_file_lock
        self._query(
            "INSERT INTO nbp_missing_holders VALUES (%s, now()) ON CONFLICT DO NOTHING", holder
        )
        may_reconnect: bool = self._query(
            "SELECT now() - greatest(since, pg_postmaster_start_time()) "
            "< make_interval(secs => %s) FROM nbp_missing_holders WHERE holder = %s",
            RECONNECT_SECONDS,
            holder,
        )
        return may_reconnect
