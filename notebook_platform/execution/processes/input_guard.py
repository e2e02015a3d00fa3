"""Copies an input's file at the moment when a task is about to change it.

An input folder holds hard links to published files, which root can write although they are
read-only. Root in a container can neither mount them read-only nor mark them immutable, but it can
take a lease on them. A writer then waits in `open`, while its link is replaced by a copy. Pausing
the writer makes Linux look the path up again, and so it opens the copy.
"""

import fcntl
import os
import resource
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from notebook_platform.base.atomic import draft_of
from notebook_platform.base.files import copy_file, entries_in
from notebook_platform.base.locks import LEASE_SIGNAL, try_lease
from notebook_platform.execution.processes import process_tree

# Lower numbers stay free for `select`, and for making copies when there are no others left.
_FIRST_DESCRIPTOR = 256
_RENEWAL_LIMIT = 2.0
_SINGLE_COPIES = 100
"""A task that changes more files gets all the others at once, since each pause takes time."""


class InputGuard:
    """A supervisor's leases on the links in its task's input folders."""

    def __init__(self, folders: Sequence[str]) -> None:
        self.error: str | None = None
        """Once this is set, the task's processes have to end before the guard does."""
        self._folders = tuple(f"{Path(folder).resolve()}/" for folder in folders)
        self._leases: dict[int, str] = {}
        """The path that each leased descriptor was opened by."""
        self._copied: set[int] = set()
        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        _limit_descriptors(hard, hard)
        for folder in self._folders:
            for _, entry in entries_in(folder, missing_ok=True):
                # Another iteration of a loop may be at work in the folder.
                with self._noting_errors(entry.path), suppress(FileNotFoundError):
                    if entry.is_file(follow_symlinks=False) and os.access(entry, os.W_OK):
                        self._lease(entry.path)
        for folder in self._ways_out():
            # `close` finds a moved link in any case, only later.
            with suppress(OSError):
                self._watch(folder)
        _limit_descriptors(soft, hard)

    def _lease(self, path: str) -> None:
        opened = os.open(path, os.O_RDONLY)
        try:
            if os.fstat(opened).st_nlink == 1:
                return
            with suppress(OSError):
                descriptor = fcntl.fcntl(opened, fcntl.F_DUPFD_CLOEXEC, _FIRST_DESCRIPTOR)
                if try_lease(descriptor):
                    self._leases[descriptor] = path
                    return
                os.close(descriptor)
            self._replace_by_copy(opened)
        finally:
            os.close(opened)

    def _ways_out(self) -> set[str]:
        """Returns the folders from which a link, or a folder that holds one, can be moved."""
        found, inner = set[str](), set(self._leases.values())
        while inner:
            parents = {path.rpartition("/")[0] for path in inner} - found
            found |= parents
            inner = {path for path in parents if f"{path}/".startswith(self._folders)}
        return found

    def _watch(self, folder: str) -> None:
        """Asks for the lease's signal whenever something leaves a folder, too."""
        opened = os.open(folder, os.O_RDONLY)
        try:
            descriptor = fcntl.fcntl(opened, fcntl.F_DUPFD_CLOEXEC, _FIRST_DESCRIPTOR)
        finally:
            os.close(opened)
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, LEASE_SIGNAL)
        fcntl.fcntl(descriptor, fcntl.F_NOTIFY, fcntl.DN_DELETE | fcntl.DN_MULTISHOT)

    def answer(self) -> None:
        """Replaces each link that was moved away, or whose file any task waits to write."""
        wanted, moved = self._wanted(), self._moved()
        if not (wanted or moved):
            return
        if wanted <= self._copied and _is_descendant_waiting():
            # Asked again, since the one that waits may have just come for another file.
            wanted = self._wanted()
            if wanted and wanted <= self._copied:
                self.error = (
                    "The task tried to change the published file behind "
                    f"{self._leases[min(wanted)]}, by a hard link or a path outside its input "
                    "folder. Make a copy and change that."
                )
        # The pause takes the writer out of `open`, where it would wait for only 45 seconds.
        with process_tree.paused():
            due = self._wanted() | moved
            if len(self._copied) >= _SINGLE_COPIES:
                due |= self._leases.keys() - self._copied
            for descriptor in due:
                with self._noting_errors(self._leases[descriptor]):
                    self._replace_by_copy(descriptor)
            if self.error:
                # A writer that went on could find that the lease has run out.
                for process in process_tree.descendants():
                    with suppress(psutil.Error):
                        process.kill()
            else:
                self._copied |= due
                self._renew(due)

    def _wanted(self) -> set[int]:
        return {one for one in self._leases if fcntl.fcntl(one, fcntl.F_GETLEASE) != fcntl.F_RDLCK}

    def _moved(self) -> set[int]:
        links = self._leases.keys() - self._copied
        return {one for one in links if not _path_of(one).startswith(self._folders)}

    def _renew(self, descriptors: set[int]) -> None:
        """Lets other tasks' writers go on, and watches for one that comes by another path."""
        for descriptor in descriptors:
            # A lease that has run out is gone already.
            with suppress(BlockingIOError):
                fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
        # No new lease is given until the other tasks that read the file have answered too.
        deadline = time.monotonic() + _RENEWAL_LIMIT
        for descriptor in descriptors:
            while not try_lease(descriptor):
                if time.monotonic() > deadline:
                    del self._leases[descriptor]
                    os.close(descriptor)
                    break
                time.sleep(0.002)

    def close(self) -> None:
        """Replaces the links that the task moved out of its folders, since those outlast it."""
        for descriptor in self._moved():
            with self._noting_errors(self._leases[descriptor]):
                try:
                    self._replace_by_copy(descriptor)
                except OSError:
                    Path(_path_of(descriptor)).unlink()
                    raise

    def _replace_by_copy(self, descriptor: int) -> None:
        # The iterations of a loop share their folders, and a second copy would undo a write.
        lock = os.open(Path(self._folders[0]).parent, os.O_RDONLY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX)
            while _is_linked(descriptor, path := _path_of(descriptor)):
                with suppress(FileNotFoundError), draft_of(Path(path)) as draft:
                    copy_file(Path(path), draft)
                    if _path_of(descriptor) != path:
                        raise FileNotFoundError(path)
        finally:
            os.close(lock)

    @contextmanager
    def _noting_errors(self, path: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.error = self.error or (
                f"Cannot give the task its own copy of the input file {path}: {error.strerror}. "
                "Check that its disk has room."
            )


def _limit_descriptors(soft: int, hard: int) -> None:
    # macOS reports a hard limit that it does not grant.
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def _path_of(descriptor: int) -> str:
    """Returns where the link that a descriptor was opened by is now, after any renaming."""
    return os.readlink(f"/proc/self/fd/{descriptor}")  # noqa: PTH115


def _is_linked(descriptor: int, path: str) -> bool:
    try:
        return os.path.samestat(os.lstat(path), os.fstat(descriptor))
    except OSError:
        return False


def _is_descendant_waiting() -> bool:
    """Returns whether one of the task's processes waits for a lease to be given up."""
    lines = Path("/proc/locks").read_text().splitlines()
    waiting = {int(line.split()[5]) for line in lines if " BREAKER " in line}
    return any(process.pid in waiting for process in process_tree.descendants())
