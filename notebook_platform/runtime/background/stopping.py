"""Keeps a task that was canceled or has timed out from starting anything but its clean-up."""

import os
import sys
import threading
from typing import Any
from weakref import WeakSet

from notebook_platform.runtime import session
from notebook_platform.runtime.exits import in_flight
from notebook_platform.runtime.integrations.patches import Patch

cleaners: WeakSet[threading.Thread] = WeakSet()
"""All that these threads do is clean-up."""


def is_stopped() -> bool:
    return os.access(f"{session.current().scratch}/{session.STOP_FILE}", os.F_OK)


def is_refused() -> bool:
    """Returns whether the task is stopped, and the calling code is not cleaning up after that."""
    return (
        is_stopped()
        and threading.current_thread() not in cleaners
        and not any(
            isinstance(error, KeyboardInterrupt) or type(error).__name__ == "CancelledError"
            for error in in_flight()
        )
    )


def check() -> None:
    if is_refused():
        raise KeyboardInterrupt


def _start_thread(original: Any, thread: threading.Thread) -> None:
    if is_stopped() and not is_refused():
        cleaners.add(thread)
    original(thread)


def _start(original: Any, /, *arguments: Any, **options: Any) -> Any:
    check()
    return original(*arguments, **options)


def _wait(original: Any, /, *arguments: Any, **options: Any) -> Any:
    # The interrupt reaches no other thread, and os.system ignores it while it waits.
    status = original(*arguments, **options)
    check()
    return status


def _replace_workers(original: Any, /, *arguments: Any, **options: Any) -> None:
    # An exception would end the thread that the pool needs for its own end.
    if not is_refused():
        original(*arguments, **options)


def _send_result(original: Any, /, *arguments: Any, **options: Any) -> None:
    # The worker would hand the interrupt back as a result, and take its next job.
    original(*arguments, **options)
    if isinstance(sys.exc_info()[1], KeyboardInterrupt) and is_stopped():
        raise SystemExit(1)


PATCHES = (
    Patch("threading:Thread", ["start"], _start_thread),
    Patch("subprocess:Popen", ["__init__"], _start),
    Patch("subprocess:Popen", ["wait"], _wait),
    Patch("os", ["system", "posix_spawn", "posix_spawnp"], _start),
    Patch("os", ["system"], _wait),
    Patch("multiprocessing.pool:Pool", ["_repopulate_pool_static"], _replace_workers),
    Patch("concurrent.futures.process", ["_sendback_result"], _send_result),
)
