"""The fork server: a process that has imported a kernel's modules, and forks kernels on request.

It has no threads, and imports neither Dagster nor anything that reads a task's settings as it
loads, such as NumPy.
"""

import gc
import io
import json
import os
import select
import shutil
import signal
import socket
import sys
import sysconfig
import tempfile
import time
import tokenize
from contextlib import suppress
from importlib import import_module
from pathlib import Path

from notebook_platform.execution.processes.supervisor import die_with_parent, execute, supervise
from notebook_platform.execution.processes.task_python import KERNEL
from notebook_platform.execution.processes.warm_kernels import FORKED_KERNEL, READY, START_SERVER

_IMPORTED_LATER = (
    *("notebook_platform.runtime.api", "notebook_platform.runtime.integrations.dagstermill"),
    *("notebook_platform.runtime.pinned_imports", "notebook_platform.runtime.integrations.mlflow"),
    "notebook_platform.runtime.integrations.spark",
    "notebook_platform.runtime.mounts.redirection",
    *("IPython.core.completerlib", "IPython.core.debugger", "IPython.core.logger"),
    *("IPython.core.oinspect", "IPython.extensions.storemagic", "importlib.readers"),
    *("tornado.platform.asyncio", "unicodedata", "IPython.core.magics.execution"),
)
"""Modules that each kernel would otherwise import itself. Not every IPython has them all."""


def main(descriptor: str, greeting: str = "") -> None:
    """Forks a supervisor for each connection, until the owner's exit closes standard input."""
    listener = socket.socket(fileno=int(descriptor))
    gc.disable()
    import_module(KERNEL)
    for module in _IMPORTED_LATER:
        with suppress(ImportError):
            import_module(module)
    # This compiles the tokenizer's expressions, which takes as long as the rest of a start.
    list(tokenize.generate_tokens(io.StringIO("x = 1").readline))
    # The collector would touch, and so copy, every page that the forks share.
    gc.freeze()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        step, _ = listener.accept()
        if os.fork() == 0:
            try:
                listener.close()
                os.setsid()
                gc.enable()
                if greeting:
                    step.sendall(greeting.encode())
                if step.recv(1, socket.MSG_PEEK) == START_SERVER:
                    _become_server(step)
                supervise(step, _run)
            finally:
                os._exit(0)
        step.close()
    shutil.rmtree(Path(listener.getsockname()).parent, ignore_errors=True)


def _become_server(step: socket.socket) -> None:
    """Runs the fork server of another environment, on the socket that the step sends."""
    _, (listener,), _, _ = socket.recv_fds(step, 1, 1)
    request = json.load(step.makefile("rb"))
    die_with_parent()
    os.set_inheritable(listener, True)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    command = [*request["command"], str(listener), READY.decode()]
    os.execve(command[0], command, request["env"])


def _run(command: list[str]) -> None:
    if command[0] != FORKED_KERNEL:
        execute(command)
    if _is_customized():
        execute(command[1:])
    time.tzset()
    tempfile.tempdir = None
    import_module(KERNEL).main(command[-1])


def _is_customized() -> bool:
    """Returns whether the user's own code runs as Python starts."""
    modules = filter(None, map(sys.modules.get, ("sitecustomize", "usercustomize")))
    stdlib = Path(sysconfig.get_path("stdlib"))
    return any(Path(module.__file__ or "").parent != stdlib for module in modules)
