"""Follows threads and timers."""

import sys
import threading
import traceback
from collections.abc import Iterator
from functools import partial
from itertools import takewhile
from types import FrameType
from typing import Any

from notebook_platform.runtime.background import origins, verdict
from notebook_platform.runtime.background.origins import Origin, Work, is_in, is_library, is_own
from notebook_platform.runtime.integrations.patches import Patch

_PLAIN_WAITS = ("threading", "queue", "ipykernel")
_SERVING = {"serve_forever", "run_forever"}


def _start(original: Any, thread: Any) -> None:
    module = sys.modules.get(type(thread).__module__)
    is_helper = is_library(getattr(module, "__dict__", {}))
    thread._nbp_origin = None if is_helper else origins.own_origin()
    # Unlike threading.excepthook, this stays in place when a library sets a hook of its own.
    thread._invoke_excepthook = partial(_uncaught, thread._invoke_excepthook)
    original(thread)


def _origin(thread: threading.Thread) -> Origin | None:
    return getattr(thread, "_nbp_origin", None)


def ignore(failure: object) -> None:
    """Stands in for `threading.excepthook` once no thread's failure matters."""


def _uncaught(show: Any, thread: threading.Thread) -> None:
    error, hook = sys.exc_info()[1], threading.excepthook
    assert error
    is_handled = hook is not threading.__excepthook__ and not is_library(origins.globals_of(hook))
    matters = _origin(thread) or not thread.daemon or any(map(is_own, origins.globals_in(error)))
    try:
        show(thread)
    finally:
        if matters and not is_handled and hook is not ignore:
            where = f"nothing caught it in the thread {thread.name}"
            verdict.raised(error, where, _origin(thread), show=False)


def joined() -> list[threading.Thread]:
    """Returns the threads for which Python waits at exit."""
    main = threading.main_thread()
    return [thread for thread in threading.enumerate() if thread is not main and not thread.daemon]


def working() -> Iterator[Work]:
    """Yields the joined threads but those of pools, which idle until the interpreter stops them."""
    workers = getattr(sys.modules.get("concurrent.futures.thread"), "_threads_queues", ())
    for thread in joined():
        if thread not in workers and type(thread).__name__ != "_ExecutorManagerThread":
            yield Work(f"The thread {thread.name}", _origin(thread), is_joined=True)


def working_daemons() -> Iterator[Work]:
    """Yields the daemon threads that the task started or that run its code, unless they idle."""
    tops = sys._current_frames()
    for thread in threading.enumerate():
        if thread.daemon and (top := tops.get(thread.ident or 0)):
            stack = [frame for frame, _ in traceback.walk_stack(top)]
            if (_origin(thread) or _runs_own_code(stack)) and not _is_idle(stack):
                yield Work(f"The thread {thread.name}", _origin(thread))


def _runs_own_code(stack: list[FrameType]) -> bool:
    # A callback from the JVM belongs to a stream, for which Spark's finisher waits without a limit.
    outermost = takewhile(lambda frame: not is_in(frame.f_globals, "py4j"), reversed(stack))
    return any(is_own(frame.f_globals) for frame in outermost)


def _is_idle(stack: list[FrameType]) -> bool:
    """Returns whether a thread, given from its innermost frame, waits to be given work."""
    top = stack[0]
    if origins.runs(top, "socket", "accept"):
        return True
    if is_in(top.f_globals, "selectors"):
        return any(frame.f_code.co_name in _SERVING for frame in stack)
    if origins.runs(top, "threading", "wait") and "waiter" in top.f_code.co_varnames:
        names = top.f_locals
        is_asleep = names["timeout"] is None and names.get("waiter") in names["self"]._waiters
        # Under a library or a future, it waits for work that is going on elsewhere.
        outer = (one for one in stack if not is_in(one.f_globals, *_PLAIN_WAITS))
        waiter = next(outer, None)
        return is_asleep and (waiter is None or is_own(waiter.f_globals))
    return any(
        is_in(frame.f_globals, "multiprocessing.queues")
        and frame.f_code.co_name == "get"
        and frame.f_locals.get("timeout") is None
        and frame.f_locals["self"].empty()
        for frame in stack
    )


PATCHES = (Patch("threading:Thread", ["start"], _start),)
