"""The file that a run's worker keeps locked. One that is there and free marks a dead worker."""

import fcntl
import os
import socket
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

from notebook_platform.base.errors import NbpError
from notebook_platform.base.locks import try_lock
from notebook_platform.registry.project import Project


def lock_file(project: Project, run_id: str) -> Path:
    # The host is in the name because a lock says nothing sure of a process on another machine.
    return project.state / "workers" / f"{run_id}@{socket.gethostname()}"


def queue_mark(project: Project, run_id: str) -> Path:
    """Returns the file of a run that waits to be resumed, and so may end without a worker."""
    return lock_file(project, run_id).with_name(f"{run_id}@")


def claim(project: Project, run_id: str) -> IO[str]:
    """Returns the run's file, locked, for a new worker."""
    path = lock_file(project, run_id)
    unnamed = path.with_name(f".{run_id}")
    # Whoever put the run back into the queue may be about to delete its last worker's file.
    with suppress(FileNotFoundError, NotADirectoryError), path.open("r+") as last:
        fcntl.flock(last, fcntl.LOCK_EX)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = unnamed.open("w")
    except OSError as error:
        raise NbpError(
            f"Cannot keep a run's files in {project.state}: {error.strerror}. Make it writable, "
            "or a link to a folder that is."
        ) from None
    fcntl.flock(lock, fcntl.LOCK_EX)
    unnamed.rename(path)
    queue_mark(project, run_id).unlink(missing_ok=True)
    return lock


def free_locks(project: Project) -> Iterator[tuple[str, Path]]:
    """Yields the run id and the file of each free lock, and holds it meanwhile."""
    for path in (project.state / "workers").glob("[!.]*@*"):
        with suppress(FileNotFoundError, PermissionError), path.open("r+") as lock:
            # A new worker's file may have taken the name since this one was opened.
            if try_lock(lock) and os.path.samestat(os.fstat(lock.fileno()), path.stat()):
                yield path.name.partition("@")[0], path
