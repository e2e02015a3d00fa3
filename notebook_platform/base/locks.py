"""File locks, which the system frees when the last process that holds one ends."""

import fcntl
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

LEASE_SIGNAL = signal.SIGURG
"""Tells a lease's holder of a writer. The default, SIGIO, would end one that has no handler."""


@contextmanager
def locked(path: Path, *, shared: bool = False) -> Iterator[None]:
    """Waits for the lock on a file, which is made if need be, and holds it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+") as file:
        fcntl.flock(file, fcntl.LOCK_SH if shared else fcntl.LOCK_EX)
        yield


def try_lock(file: IO[Any], *, shared: bool = False) -> bool:
    """Takes the lock on an open file if it is free, and returns whether it was.

    For NFS, the file must be open for reading to be shared, and otherwise for writing.
    """
    try:
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def try_lease(descriptor: int) -> bool:
    """Takes a read lease on a file that is open for reading, and returns whether it could.

    Linux then holds back whoever opens the file for writing or truncates it, even root, until the
    lease is given up or 45 seconds have passed. The file's owner needs no privilege for it.
    """
    if sys.platform != "linux":
        return False
    try:
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, LEASE_SIGNAL)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError:
        return False
    return True
