"""Finds, measures, pauses and ends the processes of a task."""

import os
import signal
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

MARK_VARIABLE = "NBP_PROCESS_TREE"
"""The variable by which a task's processes are found where no supervisor has adopted them."""
TERMINATION_GRACE = 1.0
_PAUSE_LIMIT = 5.0


def descendants(root: psutil.Process | None = None) -> list[psutil.Process]:
    """Returns the processes below `root` or this one, each after its parent."""
    return living((root or psutil.Process()).children(recursive=True))


def beside(program: int) -> list[psutil.Process]:
    """Returns the other processes of a supervised program, detached ones too."""
    found = []
    with suppress(psutil.Error):
        process = psutil.Process(program)
        found = descendants(psutil.Process(process.ppid()))
        if not psutil.LINUX:
            found += marked(process.environ()[MARK_VARIABLE])
    return [one for one in dict.fromkeys(found) if one.pid != program]


def parent_ids(processes: Iterable[psutil.Process]) -> dict[psutil.Process, int]:
    parents = {}
    for process in processes:
        with suppress(psutil.Error):
            parents[process] = process.ppid()
    return parents


def listens(process: psutil.Process) -> bool:
    """Returns whether a process has a port or a named Unix socket on which it can be called."""
    is_named = any(one.laddr for one in process.net_connections("unix"))
    return is_named or any(one.status == psutil.CONN_LISTEN for one in process.net_connections())


def ignores(process: psutil.Process, number: int) -> bool:
    """Returns whether a process ignores a signal. Only Linux tells."""
    with suppress(OSError):
        for line in Path(f"/proc/{process.pid}/status").read_bytes().splitlines():
            if line.startswith(b"SigIgn:"):
                return bool(int(line.split()[1], 16) >> (number - 1) & 1)
    return False


def marked(mark: str) -> list[psutil.Process]:
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.pid != os.getpid() and process.environ().get(MARK_VARIABLE) == mark:
                found.append(process)
    return living(found)


def living(processes: Iterable[psutil.Process]) -> list[psutil.Process]:
    found = []
    for process in processes:
        with suppress(psutil.Error):
            # A process whose first thread has ended shows as a zombie while the others run.
            if process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1:
                found.append(process)
    return found


def end_all(find: Callable[[], list[psutil.Process]]) -> None:
    """Terminates the processes that `find` returns, and later kills them, until none is left."""
    deadline = time.monotonic() + TERMINATION_GRACE
    asked: set[psutil.Process] = set()
    out_of_reach: set[psutil.Process] = set()
    while parents := parent_ids(one for one in find() if one not in out_of_reach):
        alive = {process.pid for process in parents}
        is_late = time.monotonic() > deadline
        for process, parent in parents.items():
            # A parent that saw its child end would go on to its next step, so it goes first.
            if parent in alive and not is_late:
                continue
            try:
                if is_late or (
                    process.pid in parents.values() and ignores(process, signal.SIGTERM)
                ):
                    process.kill()
                elif process not in asked:
                    asked.add(process)
                    process.terminate()
            except psutil.AccessDenied:
                out_of_reach.add(process)
            except psutil.NoSuchProcess:
                continue
        time.sleep(0.02)


@contextmanager
def paused() -> Iterator[None]:
    """Stops all descendants, on Linux. A system call that one waits in starts anew afterwards."""
    seen: set[psutil.Process] = set()
    stopped = []
    try:
        # Parents come first: one that has called `vfork` cannot stop while its child is stopped.
        while found := [process for process in descendants() if process not in seen]:
            seen.update(found)
            for process in found:
                with suppress(psutil.Error):
                    if not _is_stopped(process):
                        process.suspend()
                        stopped.append(process)
                        _wait_until_stopped(process)
        yield
    finally:
        for process in reversed(stopped):
            with suppress(psutil.Error):
                process.resume()


def _wait_until_stopped(process: psutil.Process) -> None:
    # A thread that waits for a hung disk does not stop.
    deadline = time.monotonic() + _PAUSE_LIMIT
    while not _is_stopped(process) and time.monotonic() < deadline:
        time.sleep(0.0005)


def _is_stopped(process: psutil.Process) -> bool:
    for thread in process.threads():
        with suppress(OSError):
            status = Path(f"/proc/{process.pid}/task/{thread.id}/stat").read_bytes()
            if status.rpartition(b")")[2].split()[0] not in b"TtZX":
                return False
    return True


def memory_in_use(processes: list[psutil.Process], limit: int) -> int:
    """Returns the bytes that the processes use: exact over the limit, else an upper bound."""
    resident = {}
    for process in processes:
        with suppress(psutil.Error):
            resident[process.pid] = process.memory_info().rss
    if sum(resident.values()) <= limit:
        return sum(resident.values())
    # A fork or an exit between two processes' readings counts their shared pages more than once.
    for _ in range(3):
        if (used := sum(_own_share(pid, size) for pid, size in resident.items())) <= limit:
            break
    return used


def _own_share(pid: int, resident: int) -> int:
    # Forked workers share most of their pages, and mapped files can be dropped at any time.
    if not psutil.LINUX:
        return resident
    try:
        lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()
    except (ProcessLookupError, FileNotFoundError):
        # It has ended, though it may not have been reaped.
        return 0 if Path("/proc/self/smaps_rollup").exists() else resident
    except OSError:
        return resident
    sizes = {line.split()[0]: int(line.split()[1]) * 1024 for line in lines[1:]}
    return sizes.get("Pss:", 0) - sizes.get("Pss_File:", 0)


def out_of_memory_kills() -> int:
    """Returns how many processes Linux has killed for memory since it started."""
    with suppress(OSError):
        for line in Path("/proc/vmstat").read_text().splitlines():
            if line.startswith("oom_kill "):
                return int(line.split()[1])
    return 0
