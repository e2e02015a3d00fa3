"""Copies SQLite databases that are in use, with SQLite's online backup."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from notebook_platform.base.errors import NbpError

SIDE_FILES = ("-wal", "-shm", "-journal")
_HEADER = b"SQLite format 3\0"
_BUSY_SECONDS = 60


def is_database(path: str) -> bool:
    # Opening a named pipe would wait for its writer.
    with suppress(OSError):
        if Path(path).is_file():
            with Path(path).open("rb") as stream:
                return stream.read(len(_HEADER)) == _HEADER
    return False


def connect(file: Path, timeout: float = _BUSY_SECONDS) -> sqlite3.Connection:
    """Opens a database that must exist, with no implicit transactions."""
    address = f"{file.absolute().as_uri()}?mode=rw"
    return sqlite3.connect(
        address, timeout, isolation_level=None, check_same_thread=False, uri=True
    )


def begin_reading(connection: sqlite3.Connection) -> None:
    """Fixes what a connection sees until its transaction ends."""
    connection.execute("BEGIN")
    connection.execute("SELECT count(*) FROM sqlite_master").fetchall()


def copy_database(source: sqlite3.Connection, target: Path) -> None:
    # Unlike the backup's own loop, a query gives up on a database that stays locked.
    if not source.in_transaction:
        begin_reading(source)
    with closing(sqlite3.connect(target)) as copy:
        copy.execute("PRAGMA synchronous = OFF")
        source.backup(copy)


@contextmanager
def named_errors(file: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise NbpError(
            f"Cannot copy the database {file}: {error}. Check that it is whole and not locked, "
            "that you may write to it, and that the disk of .nbp has room."
        ) from None
