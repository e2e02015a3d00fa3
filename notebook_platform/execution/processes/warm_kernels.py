"""Runs the fork servers, which supply warm kernels, for as long as a run needs them.

The first runs on the platform's Python. It starts one more for each other environment in use.
"""

import hashlib
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from notebook_platform.base.atomic import write_file
from notebook_platform.execution.processes.task_python import FORK_SERVER, PLATFORMS, TaskPython

SCRATCH_PREFIX = "nbp-"
FORKED_KERNEL = "<forked kernel>"
"""This goes before a kernel's command, to ask the fork server for a fork in place of an exec."""
START_SERVER = b"s"
READY = b"r"

_READ_AT_START = (
    *("PYTHON", "LD_", "DYLD_", "MALLOC_", "GLIBC_", "OPENSSL_"),
    *("LANG", "LC_", "LOCPATH", "HOME", "COVERAGE_", "SETUPTOOLS_"),
)
"""Prefixes of the variables that an interpreter reads once, so that a fork cannot change them."""
_SET_BY_US = ("PYTHONNOUSERSITE", "PYTHON_CPU_COUNT")
_MOST_SERVERS = 8
_PATIENCE = 10
_LAST_USED_FILE = "last-kernel.json"

Changes = Mapping[str, str | None]
"""The variables that differ from the first server's. `None` is for one that is not set."""


@dataclass
class ForkServer:
    address: Path
    process: subprocess.Popen[bytes]
    variables: dict[str, str]
    users: int = 0

    def connect(self) -> socket.socket | None:
        """Returns a connection to a new supervisor, unless the server has died."""
        return _connected(self.address)

    def connect_for_kernel(
        self, python: TaskPython, env: Mapping[str, str], cache: Path
    ) -> socket.socket | None:
        """Returns a connection to a supervisor that can fork this kernel, if there may be one."""
        read = _read_at_start(env, python)
        ours = _read_at_start(self.variables, python)
        changes = {name: read.get(name) for name in read | ours if read.get(name) != ours.get(name)}
        if python == PLATFORMS and not changes:
            _remember(cache, "")
            return self.connect()
        # What a task sets may be a secret, or load a library that does not survive a fork.
        if any(value is not None and name not in _SET_BY_US for name, value in changes.items()):
            return None
        if connection := _connected(self.start_another(python, changes)):
            # Where the environment is broken, an ordinary kernel shows why.
            with suppress(OSError):
                connection.settimeout(_PATIENCE)
                if connection.recv(1) == READY:
                    connection.settimeout(None)
                    _remember(cache, _described(python, changes))
                    return connection
            connection.close()
        return None

    def start_another(self, python: TaskPython, changes: Changes) -> Path:
        """Has the server for another environment started, and returns its address at once."""
        name = hashlib.sha256(_described(python, changes).encode()).hexdigest()[:16]
        address = self.address.with_name(name)
        env = {**self.variables, **changes}
        request = {
            "command": python.command(FORK_SERVER),
            "env": {name: value for name, value in env.items() if value is not None},
        }
        # Only the first step to ask can bind the address.
        with suppress(OSError), socket.socket(socket.AF_UNIX) as listener:
            if len(list(address.parent.iterdir())) < _MOST_SERVERS:
                listener.bind(str(address))
                listener.listen(socket.SOMAXCONN)
                if connection := self.connect():
                    with connection:
                        socket.send_fds(connection, [START_SERVER], [listener.fileno()])
                        connection.sendall(json.dumps(request).encode())
        return address


_server: ForkServer | None = None
_lock = threading.Lock()


def running_fork_server() -> ForkServer | None:
    return _server


@contextmanager
def warm_kernels() -> Iterator[None]:
    """Runs a fork server for the tasks of this process and its forks, within the block."""
    global _server
    # macOS's system libraries do not survive a fork without an exec.
    if sys.platform != "linux" or os.environ.get("NBP_FORK_KERNELS") == "0":
        yield
        return
    with _lock:
        server = _server = _server or _start()
        server.users += 1
    try:
        yield
    finally:
        with _lock:
            server.users -= 1
            if not server.users:
                _server = None
                server.process.kill()
                server.process.communicate()
                shutil.rmtree(server.address.parent, ignore_errors=True)


def _start() -> ForkServer:
    address = make_scratch() / "forks"
    # With no other variable in it, a fork's /proc/self/environ gives away no credential.
    variables = _read_at_start(inherited_variables())
    # Requests queue on the socket while the fork server is still importing.
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(address))
        listener.listen(socket.SOMAXCONN)
        process = subprocess.Popen(
            PLATFORMS.command(FORK_SERVER, str(listener.fileno())),
            env=variables,
            cwd="/",
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )
    return ForkServer(address, process, variables)


def warm_up(cache: Path) -> None:
    """Starts the server for the environment of a project's last kernel, ahead of its first task."""
    with suppress(OSError, ValueError, TypeError):
        python, changes = json.loads((cache / _LAST_USED_FILE).read_bytes())
        if _server:
            _server.start_another(TaskPython(**python), changes)


def _remember(cache: Path, described: str) -> None:
    file = cache / _LAST_USED_FILE
    with suppress(OSError):
        if described != (file.read_text() if file.exists() else ""):
            write_file(file, described)


def _described(python: TaskPython, changes: Changes) -> str:
    return json.dumps([asdict(python), changes], sort_keys=True)


def _connected(address: Path) -> socket.socket | None:
    connection = socket.socket(socket.AF_UNIX)
    if connection.connect_ex(str(address)) == 0:
        return connection
    connection.close()
    return None


def _read_at_start(env: Mapping[str, str], python: TaskPython = PLATFORMS) -> dict[str, str]:
    read = {name: value for name, value in env.items() if name.startswith(_READ_AT_START)}
    if not python.is_at_least(3, 13):
        # Every task that has a size gets this variable, which an older Python does not know.
        read.pop("PYTHON_CPU_COUNT", None)
    return read


def inherited_variables() -> dict[str, str]:
    """Returns this process's variables, without the server's token and with whole paths."""
    env = dict(os.environ)
    # Neither a task nor the supervisor above it may have this.
    env.pop("NBP_TOKEN", None)
    if entries := env.get("PYTHONPATH"):
        absolute = (str(Path(entry).absolute()) for entry in entries.split(os.pathsep))
        env["PYTHONPATH"] = os.pathsep.join(absolute)
    return env


def make_scratch() -> Path:
    """Creates a private folder whose path is short enough for a socket's and needs no quoting."""
    usual = tempfile.gettempdir()
    suits = len(os.fsencode(usual)) <= 60 and " " not in usual
    return Path(tempfile.mkdtemp(prefix=SCRATCH_PREFIX, dir=usual if suits else "/tmp"))
