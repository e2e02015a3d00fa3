"""Starts a program under a supervisor, and controls it from the step."""

import codecs
import fcntl
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import zmq

from notebook_platform.base.errors import ErrorCode
from notebook_platform.execution.deadline import POLL_INTERVAL
from notebook_platform.execution.failures import Exit, Failure
from notebook_platform.execution.processes import process_tree, supervisor
from notebook_platform.execution.processes.task_python import TaskPython
from notebook_platform.execution.processes.warm_kernels import (
    FORKED_KERNEL,
    SCRATCH_PREFIX,
    inherited_variables,
    running_fork_server,
)

_LOCK_PREFIX = ".running-"


@dataclass(frozen=True)
class Placement:
    """The folders, variables and memory limit with which an attempt's processes run."""

    folder: Path
    """The working folder."""
    env: Mapping[str, str]
    attempt_folder: Path
    scratch: Path
    memory_limit: int | None
    on_output: Callable[[str, str], None]
    """Called with what is written to descriptors 1 and 2, as `stdout` or `stderr`."""
    input_folders: Sequence[Path] = ()
    mounted: tuple[str, str] | None = None
    """The processes get a namespace in which these folders are `/dbfs` and `/Workspace`."""

    def with_env(self, env: Mapping[str, str]) -> "Placement":
        return replace(self, env={**self.env, **env})


@dataclass(frozen=True)
class Forkable:
    """The Python of a kernel that may be forked, and the cache in which to note its use."""

    python: TaskPython
    cache: Path


class ProcessTree:
    """A program and all that it starts. Leaving the `with` block ends them and waits for that."""

    def __init__(
        self, command: Sequence[str], placement: Placement, forkable: Forkable | None = None
    ) -> None:
        """Starts the command. `forkable` is for our kernel, with its connection file last."""
        self.exit: Exit | None = None
        self._placement = placement
        self._mark = uuid.uuid4().hex
        self._lock = placement.attempt_folder / f"{_LOCK_PREFIX}{self._mark}"
        self.pid: int | None = None
        self._received = b""
        self._own_supervisor: subprocess.Popen[bytes] | None = None
        self._pipes: dict[int, tuple[str, codecs.IncrementalDecoder]] = {}
        server = running_fork_server()
        warm = None
        if server and forkable:
            warm = server.connect_for_kernel(forkable.python, placement.env, forkable.cache)
        self._socket = warm or (server and server.connect()) or self._start_supervisor()
        self._request([FORKED_KERNEL, *command] if warm else command)

    def _start_supervisor(self) -> socket.socket:
        ours, theirs = socket.socketpair()
        with theirs:
            self._own_supervisor = subprocess.Popen(
                [sys.executable, "-P", "-m", supervisor.__name__],
                env=inherited_variables(),
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                start_new_session=True,
            )
        return ours

    def _request(self, command: Sequence[str]) -> None:
        place = self._placement
        request = {
            "command": list(command),
            "env": {**place.env, process_tree.MARK_VARIABLE: self._mark},
            "folder": str(place.folder),
            "memory_limit": place.memory_limit,
            "mark": self._mark,
            "lock": str(self._lock),
            "scratch": str(place.scratch),
            "input_folders": list(map(str, place.input_folders)),
            "mounted": place.mounted,
        }
        # The lock travels with its descriptor, so it is held from now until the supervisor exits.
        theirs = [os.open(self._lock, os.O_CREAT | os.O_RDWR, 0o644)]
        fcntl.flock(theirs[0], fcntl.LOCK_EX)
        os.write(theirs[0], os.fsencode(place.scratch))
        for stream in ("stdout", "stderr"):
            ours, written = os.pipe()
            os.set_blocking(ours, False)
            self._pipes[ours] = stream, codecs.getincrementaldecoder("utf-8")("replace")
            theirs.append(written)
        body = json.dumps(request).encode()
        # If the supervisor is gone, reading from it says so.
        with suppress(ConnectionError):
            socket.send_fds(self._socket, [b"r"], theirs)
            self._socket.sendall(b"%d\n%s" % (len(body), body))
        for descriptor in theirs:
            os.close(descriptor)

    def __enter__(self) -> "ProcessTree":
        return self

    def __exit__(self, *error: object) -> None:
        self.end()

    def wait(self, seconds: float, *sockets: zmq.Socket[bytes]) -> None:
        """Waits for the process's output or exit, which it records, or for a socket's message."""
        poller = zmq.Poller()
        for watched in (*sockets, *self._pipes, *([] if self.exit else [self._socket.fileno()])):
            poller.register(watched, zmq.POLLIN)
        ready = dict(poller.poll(int(seconds * 1000)))
        if not self.exit and self._socket.fileno() in ready:
            self._receive()
        if self.exit or any(pipe in ready for pipe in self._pipes):
            self.read_output()

    def run(self, check: Callable[[], None]) -> Exit:
        """Waits for the exit. `check` is called often, and may raise."""
        while not self.exit:
            check()
            self.wait(POLL_INTERVAL)
        return self.exit

    def read_output(self) -> None:
        """Passes on all that has been written so far."""
        for pipe, (stream, decoder) in list(self._pipes.items()):
            try:
                data = os.read(pipe, 1 << 20)
            except BlockingIOError:
                continue
            if text := decoder.decode(data, final=not data):
                self._placement.on_output(stream, text)
            if not data:
                os.close(pipe)
                del self._pipes[pipe]

    def _receive(self) -> None:
        try:
            data = self._socket.recv(4096)
        except ConnectionError:
            data = b""
        *lines, self._received = (self._received + data).split(b"\n")
        for message in map(json.loads, lines):
            if "pid" in message:
                self.pid = message["pid"]
            else:
                self.exit = Exit(**message)
        if not data:
            if self.pid:
                with suppress(OSError):
                    os.killpg(self.pid, signal.SIGKILL)
            _sweep(self._lock)
            self.exit = Exit(None)

    def interrupt(self) -> None:
        with suppress(OSError):
            self._socket.sendall(supervisor.INTERRUPT)

    def end(self) -> Exit:
        with suppress(OSError):
            self._socket.sendall(supervisor.END)
        try:
            while not self.exit:
                self.wait(1)
        finally:
            self._socket.close()
            while self._pipes:
                os.close(self._pipes.popitem()[0])
            if self._own_supervisor:
                self._own_supervisor.wait()
        if self.exit.input_error:
            raise Failure(ErrorCode.OUTPUT_ERROR, self.exit.input_error)
        return self.exit


def _sweep(lock: Path) -> None:
    """Ends the processes that a killed supervisor left behind."""
    process_tree.end_all(lambda: process_tree.marked(lock.name.removeprefix(_LOCK_PREFIX)))
    lock.unlink(missing_ok=True)


def attempt_is_over(folder: Path) -> bool:
    """Returns whether no process is left of any attempt in or under the folder.

    Ask only after the step has died: this also clears away what a killed supervisor left.
    """
    for parent, _, names in os.walk(folder):
        for lock in (Path(parent, name) for name in names if name.startswith(_LOCK_PREFIX)):
            try:
                with lock.open("r+b") as file:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    scratch = Path(os.fsdecode(file.read()))
            except BlockingIOError:
                return False
            except FileNotFoundError:
                continue
            _sweep(lock)
            if scratch.name.startswith(SCRATCH_PREFIX):
                shutil.rmtree(scratch, ignore_errors=True)
    return True
