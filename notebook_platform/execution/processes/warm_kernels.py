"""Keeps a warm process from which kernels are forked, for as long as a run needs one."""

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
"""In place of a program's name, this asks the template for a kernel without an exec."""

_READ_AT_START = (
    *("PYTHON", "LD_", "DYLD_", "MALLOC_", "GLIBC_", "OPENSSL_"),
    *("LANG", "LC_", "LOCPATH", "HOME", "COVERAGE_", "SETUPTOOLS_"),
)
"""Prefixes of the variables that an interpreter reads once, so that a fork cannot change them."""


@dataclass
class Template:
    address: Path
    process: subprocess.Popen[bytes]
    variables: dict[str, str]
    users: int = 0

    def can_fork(self, env: Mapping[str, str]) -> bool:
        return _read_at_start(env) == self.variables and not _is_customized()


_template: Template | None = None
_lock = threading.Lock()


def warm_template() -> Template | None:
    return _template


@contextmanager
def warm_kernels() -> Iterator[None]:
    """Within this, and in processes forked within it, tasks get their kernels from a template."""
    global _template
    # macOS's system libraries do not survive a fork without an exec.
    if sys.platform != "linux" or os.environ.get("NBP_FORK_KERNELS") == "0":
        yield
        return
    with _lock:
        template = _template = _template or _start()
        template.users += 1
    try:
        yield
    finally:
        with _lock:
            template.users -= 1
            if not template.users:
                _template = None
                template.process.kill()
                template.process.communicate()
                shutil.rmtree(template.address.parent, ignore_errors=True)


def _start() -> Template:
    address = make_scratch() / "template"
    # With no other variable in it, a fork's /proc/self/environ gives away no credential.
    variables = _read_at_start(inherited_variables())
    # Requests queue on the socket while the template is still importing.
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
    return Template(address, process, variables)


def _is_customized() -> bool:
    """Whether the user's own code runs as Python starts. The template has run the same as this."""
    modules = filter(None, map(sys.modules.get, ("sitecustomize", "usercustomize")))
    stdlib = Path(sysconfig.get_path("stdlib"))
    return any(Path(module.__file__ or "").parent != stdlib for module in modules)


def _read_at_start(env: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in env.items() if name.startswith(_READ_AT_START)}


def inherited_variables() -> dict[str, str]:
    """This process's environment, for one that starts in another folder."""
    env = dict(os.environ)
    if entries := env.get("PYTHONPATH"):
        absolute = (str(Path(entry).absolute()) for entry in entries.split(os.pathsep))
        env["PYTHONPATH"] = os.pathsep.join(absolute)
    return env


def make_scratch() -> Path:
    """A private folder whose path is short enough for a Unix socket's, and needs no quoting."""
    usual = tempfile.gettempdir()
    suits = len(os.fsencode(usual)) <= 60 and " " not in usual
    return Path(tempfile.mkdtemp(prefix=SCRATCH_PREFIX, dir=usual if suits else "/tmp"))
