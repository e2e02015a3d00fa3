"""Does the work of an interpreter's exit early, while the kernel can still report on it."""

import atexit
import ctypes
import gc
import io
import os
import signal
import stat
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from notebook_platform.runtime import session
from notebook_platform.runtime.background import children, stopping, threads, verdict, waiting
from notebook_platform.runtime.background.origins import is_project_module
from notebook_platform.runtime.integrations.patches import Builtin

PATIENCE_AFTER_FAILURE = 2

_DEPTH: dict[type, int] = {
    io.TextIOWrapper: 0,
    io.BufferedWriter: 2,
    io.BufferedRandom: 2,
    io.FileIO: 3,
}
_WRAPPER = 1
"""Any other kind of file, such as gzip's, has this depth."""
_DEFINITIONS = (ModuleType, FunctionType, BuiltinFunctionType, Builtin, type)


def run_finishers(succeeded: bool) -> None:
    """Runs every finisher of the session, and then raises the first error."""
    errors: list[Exception] = []
    finishers = session.current().finishers if session.is_active() else []
    while finishers:
        try:
            finishers.pop()(succeeded and not errors)
        except Exception as error:
            errors.append(error)
    if errors:
        raise errors[0]


def give_up() -> None:
    """Notes that the task has failed, so that all that follows is clean-up."""
    verdict.close()
    stopping.cleaners.add(threading.current_thread())


def await_writers() -> None:
    """Waits for libraries' processes that write to an output, once nothing else will end them."""
    for pause in waiting.pauses(children.writing):
        time.sleep(pause)


def close_kernel(shell: Any, succeeded: bool) -> None:
    if not (succeeded := succeeded and not verdict.is_final()):
        give_up()
    try:
        # Finishers may publish files that the notebook left open.
        flush_files()
    except BaseException:
        succeeded = False
        raise
    finally:
        try:
            run_finishers(succeeded)
        finally:
            _exit_in_place(shell, succeeded)


def _exit_in_place(shell: Any, succeeded: bool) -> None:
    if succeeded:
        with time_limit():
            _stop_pools()
            atexit._run_exitfuncs()
    else:
        with suppress(TimeoutError), time_limit(PATIENCE_AFTER_FAILURE):
            atexit._run_exitfuncs()
    _release_objects(shell)
    if succeeded:
        await_writers()


def _stop_pools() -> None:
    """Drains the pools of concurrent.futures, which finishers may still have used."""
    # threading._shutdown would also mark this thread as dead, and ipykernel then closes its socket.
    for stop in reversed(threading._threading_atexits):  # type: ignore[attr-defined]
        stop()
    for thread in threads.joined():
        thread.join()


@contextmanager
def time_limit(seconds: float | None = None) -> Iterator[None]:
    message, seconds = None, seconds or waiting.PATIENCE

    def interrupt(number: int, frame: object) -> None:
        nonlocal message
        import multiprocessing

        workers = [child for child in multiprocessing.active_children() if not child.daemon]
        names = [thread.name for thread in threads.joined()] + [one.name for one in workers]
        name = ", ".join(names) or "An atexit function"
        message = waiting.overdue(name, seconds, "the last cell")
        raise TimeoutError(message)

    signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, seconds, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
    # atexit prints an exception and goes on.
    if message:
        raise TimeoutError(message)


def _writable_files() -> list[Any]:
    """Returns the files that are open for writing, each wrapper before the file that it wraps."""
    objects = gc.get_objects()
    kinds = {kind for kind in set(map(type, objects)) if _is_file_type(kind)}
    found = []
    for file in (candidate for candidate in objects if type(candidate) in kinds):
        try:
            if not file.closed and file.writable() and _is_stored(file.fileno()):
                found.append(file)
        except (OSError, ValueError, AttributeError):
            continue  # It is detached, half made, or not backed by a descriptor.
    return sorted(found, key=lambda file: _DEPTH.get(type(file), _WRAPPER))


def _is_stored(descriptor: int) -> bool:
    # A pipe or a socket may block for ever, or have lost its reader, and neither is a lost file.
    mode = os.fstat(descriptor).st_mode
    return descriptor > 2 and not (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode))


def _is_file_type(kind: type) -> bool:
    # issubclass would fill the abstract class's cache with every type in the process.
    return io.IOBase.__base__ in kind.__mro__


def flush_files() -> None:
    for file in _writable_files():
        file.flush()


def _release_objects(shell: Any) -> None:
    """Deletes the notebook's variables and closes its files."""
    # A zip file or a Parquet writer completes its work only when nothing refers to it.
    # Daemon threads trip over the missing variables, where an exit would have frozen them.
    threading.excepthook = threads.ignore
    # The notebook may have pointed these at files, and the kernel flushes them before it answers.
    sys.stdout, sys.stderr = shell.streams
    sys.last_value = sys.last_traceback = shell.last_execution_result = None
    shell.displayhook.flush()
    for namespace in (shell.user_ns_hidden, shell.user_ns, *_project_namespaces()):
        for name, value in reversed(list(namespace.items())):
            # Modules, classes and functions stay, for the destructors to use.
            if not name.startswith("__") and not issubclass(type(value), _DEFINITIONS):
                del namespace[name]
    value = None
    # The collector would close the layers of a compressed file in any order.
    for file in _writable_files():
        if _DEPTH.get(type(file), _WRAPPER) <= _WRAPPER:
            file.close()
    gc.collect()
    for file in _writable_files():
        file.close()
    ctypes.CDLL(None).fflush(None)


def _project_namespaces() -> list[dict[str, Any]]:
    modules = [module for module in list(sys.modules.values()) if type(module) is ModuleType]
    return list(filter(is_project_module, map(vars, modules)))
