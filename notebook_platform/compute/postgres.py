"""Keeps the quota ledger in PostgreSQL, for run workers on several machines."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg2
from sqlalchemy import make_url

from notebook_platform.compute.stores import LedgerStore, LedgerUnreachable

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
    def __init__(self, url: str) -> None:
        super().__init__()
        self._url = url
        self._connection: Any = None
        self._has_holder_lock = False

    def close(self) -> None:
        if self._connection is not None:
            self._connection.close()
        self._connection, self._has_holder_lock = None, False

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
                    self._query(
                        "CREATE TABLE IF NOT EXISTS nbp_ledger "
                        "(id integer PRIMARY KEY, document text NOT NULL)"
                    )
                yield
        except _OUTAGES as error:
            self.close()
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
        if not self._has_holder_lock:
            # Shared, since a broken connection of this holder's may still have the lock.
            self._query("SELECT pg_advisory_lock_shared(%s)", _key(self.holder))
            self._has_holder_lock = True

    def _is_alive(self, holder: str) -> bool:
        # A restart of the server frees every lock, and living holders need time to take theirs.
        return not self._query(
            "SELECT now() - pg_postmaster_start_time() > make_interval(secs => %s) "
            "AND pg_try_advisory_xact_lock(%s)",
            RECONNECT_SECONDS,
            _key(holder),
        )
