"""Follows the processes that the task's own code starts."""

import json
import os
import resource
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from notebook_platform.runtime import session
from notebook_platform.runtime.background import origins, stopping, verdict
from notebook_platform.runtime.background.origins import Origin, Work
from notebook_platform.runtime.integrations.patches import Patch

_ASKED_TO_END = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGPIPE)
_IDLE_AFTER = 0.5


class _Child:
    def __init__(self, name: str, origin: Origin, status: Callable[[], int | None]) -> None:
        self.name = name
        self.origin = origin
        self.status = status
        self.is_read = False
        """The code has seen how it ended, or has ended it."""
        self.popen: Any = None
        self.worker: str | None = None
        """This is its name in `multiprocessing`."""
        self.is_joined = False
        self.idle_since: Any = [0.0]


_children: dict[int, _Child] = {}
_commands: dict[int, str] = {}
"""Holds the command of each detached process that was found at work."""
_has_started_any = False
_cells: dict[int, Any] = {}
"""A forked worker finds here the shared number that says since when it has waited for a job."""


def is_failure(status: int | None) -> bool:
    """Returns whether a status is an error, and not the answer to a request to end."""
    return bool(status) and not any(status in (-one, 128 + one) for one in _ASKED_TO_END)


def _open(original: Any, popen: Any, /, *arguments: Any, **options: Any) -> None:
    global _has_started_any
    _has_started_any = True
    original(popen, *arguments, **options)
    for pid, child in _children.copy().items():
        if child.popen and child.popen.returncode is not None:
            _children.pop(pid, None)
    if origin := origins.own_origin("os", "asyncio"):
        words = [popen.args] if isinstance(popen.args, str | bytes | os.PathLike) else popen.args
        name = f"The process `{' '.join(map(os.fsdecode, words))}`"
        # asyncio collects a status itself, and a reader of `os.popen` asks only for the output.
        if origins.own_origin():
            _children[popen.pid] = child = _Child(name, origin, popen.poll)
            child.popen = popen
        else:
            _children[popen.pid] = _Child(name, origin, lambda: None)


def _signal(original: Any, pid: int, number: int) -> None:
    if number and (child := _children.get(pid)):
        child.is_read = True
    original(pid, number)


def _fork(original: Any, /, *arguments: Any, **options: Any) -> int:
    global _has_started_any
    _has_started_any = True
    if origin := origins.own_origin("os"):
        stopping.check()
    pid: int = original(*arguments, **options)
    if pid and origin:
        _children[pid] = _Child(f"The process {pid}", origin, lambda: _collect(pid))
    return pid


def _collect(pid: int) -> int | None:
    with suppress(ChildProcessError):
        ended, status = os.waitpid(pid, os.WNOHANG)
        return os.waitstatus_to_exitcode(status) if ended else None
    return None


def _start(original: Any, process: Any) -> None:
    global _has_started_any
    _has_started_any = True
    if not (origin := origins.own_origin()):
        original(process)
        return
    import mmap

    stopping.check()
    idle_since = _cells[id(process)] = memoryview(mmap.mmap(-1, 8)).cast("d")
    try:
        original(process)
    finally:
        del _cells[id(process)]
    _forget_ended_workers()
    child = _Child(f"The process {process.name}", origin, process._popen.poll)
    child.worker, child.is_joined, child.idle_since = process.name, not process.daemon, idle_since
    _children[process.pid] = child


def _forget_ended_workers() -> None:
    # Each worker's handle holds descriptors.
    for pid, child in _children.copy().items():
        if child.worker and (status := child.status()) is not None:
            child.status, child.idle_since = partial(int, status), [0.0]
            if child.is_read or not is_failure(status):
                _children.pop(pid, None)


def _exit_code(original: Any, process: Any) -> int | None:
    status: int | None = original(process)
    if status is not None and (child := _children.get(process.pid)):
        child.is_read = True
    return status


def _get(original: Any, queue: Any, block: bool = True, timeout: float | None = None) -> Any:
    cell = _cells.get(id(sys.modules["multiprocessing"].current_process()))
    if cell is None or timeout is not None:
        return original(queue, block, timeout)
    cell[0] = time.monotonic()
    try:
        return original(queue, block, timeout)
    finally:
        cell[0] = 0.0


def watch_script(original: Any, magics: Any, process: Any, *arguments: Any) -> Any:
    """Follows the program of a `%%script --bg` cell."""
    name = "The program of a cell with --bg"
    _children[process.pid] = _Child(name, origins.here(), lambda: process.returncode)
    return original(magics, process, *arguments)


def close_inputs() -> None:
    """Closes the pipes to the task's programs, as an exit would, so that they can finish."""
    for child in _children.copy().values():
        if child.popen and child.popen.stdin:
            with suppress(OSError):
                child.popen.stdin.close()


def working() -> Iterator[Work]:
    """Yields the task's own processes, detached ones too, but for those that only idle."""
    own = _children.copy()
    idle = time.monotonic() - _IDLE_AFTER
    busy = [pid for pid, child in own.items() if not 0 < child.idle_since[0] < idle]
    for pid, command in _ask("working_processes", busy):
        if child := own.get(pid):
            yield Work(child.name, child.origin, child.is_joined)
        else:
            _commands[pid] = command
            yield Work(f"The process `{command}`", None)


def writing() -> Iterator[Work]:
    """Yields the processes, a library's too, that have a file of an output open for writing."""
    for _, command in _ask("writing_processes"):
        yield Work(f"The process `{command}`, which writes to an output,", None)


def _ask(question: str, *arguments: Any) -> Any:
    # A process that C code started has left its mark in the usage once it is collected.
    if _has_started_any or resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss:
        return session.current().call(question, os.getpid(), *arguments)
    return ()


def forget() -> None:
    _children.clear()


def report_unread() -> None:
    for child in _children.copy().values():
        was_collected = child.popen and child.popen.returncode is not None
        if child.is_read or was_collected or child.origin.may_raise:
            continue
        if is_failure(status := child.status()):
            unseen = "read its exitcode" if child.worker else "waited for it"
            message = f"{child.name} ended with status {status}, and nothing {unseen}."
            verdict.fail(message, child.origin, child.worker)


def report_failed_jobs() -> None:
    """Fails the task for a job that a shell left behind, such as `!job &`, if that has failed."""
    current = session.current()
    if getattr(current.shell, "allow_shell_errors", False):
        return
    # The supervisor may be in the middle of the last line.
    with suppress(FileNotFoundError, json.JSONDecodeError):
        lines = Path(f"{current.scratch}/{session.FAILED_JOBS_FILE}").read_text().splitlines()
        for pid, name, status in map(json.loads, lines):
            if is_failure(status):
                ended = f"`{_commands.get(pid, name)}` ended with status {status}"
                remedy = "If that does not matter, write `(command || true) &`."
                verdict.fail(f"The process {ended} in the background. {remedy}", None)


PATCHES = (
    Patch("subprocess:Popen", ["__init__"], _open),
    Patch("os", ["fork", "posix_spawn", "posix_spawnp"], _fork),
    Patch("os", ["kill", "killpg"], _signal),
    Patch("multiprocessing.process:BaseProcess", ["start"], _start),
    Patch("multiprocessing.process:BaseProcess", ["exitcode"], _exit_code),
    Patch("multiprocessing.queues:Queue", ["get"], _get),
)
