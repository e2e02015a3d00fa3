"""The supervisor: the parent of a kernel, script or installer, which none of them outlives.

It adopts every orphan below it, and ends them all when the program exits, when the step says so,
or when the step's connection closes because the step was killed.
"""

import ctypes
import json
import os
import select
import shutil
import signal
import socket
import sys
import traceback
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import psutil

from notebook_platform.base.locks import LEASE_SIGNAL
from notebook_platform.execution.processes import process_tree
from notebook_platform.execution.processes.input_guard import InputGuard
from notebook_platform.execution.processes.interruption import interrupt
from notebook_platform.runtime.mounts import namespace
from notebook_platform.runtime.session import FAILED_JOBS_FILE, STOP_FILE

INTERRUPT = b"i"
END = b"e"
MEMORY_INTERVAL = 0.2
_KEPT_STATUSES = 100

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36
_LINUX = sys.platform == "linux"
_prctl = ctypes.CDLL(None).prctl if _LINUX else lambda option, value: None

Program = Callable[[list[str]], object]


def supervise(step: socket.socket, program: Program) -> None:
    """Reads one request from the step, and runs `program` on its command in a child."""
    _, descriptors, _, _ = socket.recv_fds(step, 1, 3)
    if not descriptors:
        return
    _lock, stdout, stderr = descriptors
    with step.makefile("rb", buffering=0) as raw:
        size = int(raw.readline())
    request = json.loads(step.recv(size, socket.MSG_WAITALL))
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    kills_before = process_tree.out_of_memory_kills()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    guard = InputGuard(request["input_folders"])
    if guard.error:
        Path(request["lock"]).unlink(missing_ok=True)
        _tell(step, {"status": None, "input_error": guard.error})
        return
    if (pid := os.fork()) == 0:
        step.detach()
        _become(program, request, stdout, stderr)
    os.close(stdout)
    os.close(stderr)
    watch = _Watch(
        step, pid, request["memory_limit"], guard, Path(request["scratch"]), kills_before
    )
    try:
        _tell(step, {"pid": pid})
        watch.until_over()
    finally:
        orphans = list(watch.orphans)
        watch.end_tree(request["mark"])
        guard.close()
    killed = watch.status == -signal.SIGKILL and not watch.killed
    Path(request["lock"]).unlink(missing_ok=True)
    if watch.abandoned:
        shutil.rmtree(request["scratch"], ignore_errors=True)
    report = {
        "status": watch.status,
        "peak_memory": watch.peak_memory,
        "over_limit": watch.over_limit,
        "out_of_memory": killed and watch.was_out_of_memory(),
        "input_error": guard.error,
        "orphans": orphans,
    }
    _tell(step, report)


def _tell(step: socket.socket, message: dict[str, Any]) -> None:
    with suppress(OSError):
        step.sendall(json.dumps(message).encode() + b"\n")


def _become(program: Program, request: dict[str, Any], stdout: int, stderr: int) -> NoReturn:
    try:
        os.setsid()
        if request["mounted"]:
            os.chdir("/")
            namespace.enter(*request["mounted"])
        die_with_parent()
        for source, target in ((os.open(os.devnull, os.O_RDONLY), 0), (stdout, 1), (stderr, 2)):
            os.dup2(source, target)
        os.closerange(3, max(map(int, os.listdir("/dev/fd"))) + 1)  # noqa: PTH208
        signal.signal(signal.SIGINT, signal.default_int_handler)
        for number in (signal.SIGTERM, signal.SIGQUIT):
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        os.environ.clear()
        os.environ.update(request["env"])
        os.chdir(request["folder"])
        program(request["command"])
    except OSError as error:
        print(f"Cannot start {request['command'][0]}: {error}", file=sys.stderr, flush=True)
        os._exit(127)
    except BaseException:
        traceback.print_exc(file=sys.__stderr__)
        os._exit(1)
    os._exit(0)


class _Watch:
    def __init__(
        self,
        step: socket.socket,
        pid: int,
        memory_limit: int | None,
        guard: InputGuard,
        scratch: Path,
        kills_before: int,
    ) -> None:
        self.scratch = scratch
        self.kills_before = kills_before
        self.orphans: deque[tuple[int, int]] = deque(maxlen=_KEPT_STATUSES)
        self.guard = guard
        self.step = step
        self.pid = pid
        self.memory_limit = memory_limit
        self.status: int | None = None
        self.peak_memory = 0
        self.over_limit = False
        self.killed = False
        self.abandoned = False

    def until_over(self) -> None:
        signals, wake = socket.socketpair()
        wake.setblocking(False)
        signal.set_wakeup_fd(wake.fileno(), warn_on_full_buffer=False)
        routine = {signal.SIGCHLD, LEASE_SIGNAL}
        for number in (*routine, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, lambda number, frame: None)
        # A writer may have come before there was a handler.
        signal.raise_signal(LEASE_SIGNAL)
        interval = MEMORY_INTERVAL if self.memory_limit else None
        with signals, wake:
            while self._reap() and self.status is None and not self._is_over_limit():
                ready = select.select([self.step, signals], [], [], interval)[0]
                received = set(signals.recv(1 << 16)) if signals in ready else set()
                if LEASE_SIGNAL in received:
                    self.guard.answer()
                if received - routine or self.guard.error:
                    break
                if self.step in ready and not self._obey():
                    break
            signal.set_wakeup_fd(-1)

    def _obey(self) -> bool:
        try:
            order = self.step.recv(1)
        except OSError:
            order = b""
        if order == INTERRUPT:
            interrupt(self.pid, self.scratch / STOP_FILE)
        self.abandoned = not order
        return order == INTERRUPT

    def _is_over_limit(self) -> bool:
        if self.memory_limit:
            used = process_tree.memory_in_use(process_tree.descendants(), self.memory_limit)
            if used > self.memory_limit:
                self.over_limit, self.peak_memory = True, used
        return self.over_limit

    def _reap(self) -> bool:
        """Collects the children that have ended, and returns whether any is left."""
        try:
            while self._collect(self._next_ended(), os.WNOHANG):
                pass
        except ChildProcessError:
            return False
        return True

    def _next_ended(self) -> int:
        """Returns the child to collect. A failed job is listed first, while it can be looked at."""
        if sys.platform != "linux" or self.status is not None:
            return -1
        ended = os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        if ended is None:
            return self.pid
        status = ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status
        is_killed = status in (-signal.SIGKILL, 128 + signal.SIGKILL)
        if status and ended.si_pid != self.pid and (not is_killed or self.was_out_of_memory()):
            with suppress(psutil.Error, OSError):
                # A shell makes what it starts with & ignore SIGQUIT, unlike a library's helper.
                if process_tree.ignores(job := psutil.Process(ended.si_pid), signal.SIGQUIT):
                    with (self.scratch / FAILED_JOBS_FILE).open("a") as listed:
                        listed.write(f"{json.dumps([job.pid, job.name(), status])}\n")
        return ended.si_pid

    def was_out_of_memory(self) -> bool:
        return process_tree.out_of_memory_kills() > self.kills_before

    def _collect(self, which: int, options: int) -> bool:
        pid, status, usage = os.wait4(which, options)
        if pid == self.pid:
            self.status = os.waitstatus_to_exitcode(status)
            self.peak_memory = max(self.peak_memory, usage.ru_maxrss * (1024 if _LINUX else 1))
        elif pid and status:
            self.orphans.append((pid, os.waitstatus_to_exitcode(status)))
        return pid != 0

    def end_tree(self, mark: str) -> None:
        # Without adoption, the children must be noted while their parent still links them to us.
        known = [] if _LINUX else process_tree.descendants()
        if self.status is None:
            self.killed = True
            os.kill(self.pid, signal.SIGKILL)
            self._collect(self.pid, 0)
        if not _LINUX:
            process_tree.end_all(
                lambda: [*filter(lambda one: one.is_running(), known), *process_tree.marked(mark)]
            )
        elif self._reap():
            process_tree.end_all(process_tree.descendants)
            self._reap()


def die_with_parent() -> None:
    _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def execute(command: list[str]) -> NoReturn:
    # Python ignores these two, and a program inherits that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    os.execvp(command[0], command)


if __name__ == "__main__":
    supervise(socket.socket(fileno=os.dup(0)), execute)
