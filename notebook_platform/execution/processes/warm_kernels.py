"""Runs the fork server, which supplies warm kernels, for as long as a run needs it."""

import os
import shutil
import socket
import subprocess
import sys
import sysconfig
import tempfile
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

SCRATCH_PREFIX = "nbp-"
FORKED_KERNEL = "<forked kernel>"
"""The program name that asks the fork server for a forked kernel in place of an exec."""

_READ_AT_START = (
    *("PYTHON", "LD_", "DYLD_", "MALLOC_", "GLIBC_", "OPENSSL_"),
    *("LANG", "LC_", "LOCPATH", "HOME", "COVERAGE_", "SETUPTOOLS_"),
)
"""Prefixes of the variables that an interpreter reads once, so that a fork cannot change them."""


@dataclass
class ForkServer:
    address: Path
    process: subprocess.Popen[bytes]
    variables: dict[str, str]
    users: int = 0

    def can_fork(self, env: Mapping[str, str]) -> bool:
        return _read_at_start(env) == self.variables and not _is_customized()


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
        module = "notebook_platform.execution.processes.fork_server"
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", module, str(listener.fileno())],
            env=variables,
            cwd="/",
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )
    return ForkServer(address, process, variables)


def _is_customized() -> bool:
    """Returns whether the user's own code runs as Python starts."""
    # The fork server has run the same start-up modules as this process.
    modules = filter(None, map(sys.modules.get, ("sitecustomize", "usercustomize")))
    stdlib = Path(sysconfig.get_path("stdlib"))
    return any(Path(module.__file__ or "").parent != stdlib for module in modules)


def _read_at_start(env: Mapping[str, str]) -> dict[str, str]:
    read = {name: value for name, value in env.items() if name.startswith(_READ_AT_START)}
    if sys.version_info < (3, 13):
        # Every task that has a size gets this variable, which an older Python does not know.
        read.pop("PYTHON_CPU_COUNT", None)
    return read


def inherited_variables() -> dict[str, str]:
    """Returns this process's environment variables, with `PYTHONPATH` made absolute."""
    env = dict(os.environ)
    if entries := env.get("PYTHONPATH"):
        absolute = (str(Path(entry).absolute()) for entry in entries.split(os.pathsep))
        env["PYTHONPATH"] = os.pathsep.join(absolute)
    return env


def make_scratch() -> Path:
    """Creates a private folder whose path is short enough for a socket's and needs no quoting."""
    usual = tempfile.gettempdir()
    suits = len(os.fsencode(usual)) <= 60 and " " not in usual
    return Path(tempfile.mkdtemp(prefix=SCRATCH_PREFIX, dir=usual if suits else "/tmp"))
