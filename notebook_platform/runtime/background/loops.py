"""Follows the asyncio tasks, futures and callbacks of the task's own code."""

import sys
from collections.abc import Iterator
from functools import partial
from typing import Any, TypeGuard
from weakref import ref

from notebook_platform.runtime.background import origins, verdict, waiting
from notebook_platform.runtime.background.origins import Origin, Work, is_own
from notebook_platform.runtime.integrations.patches import Patch

_IDLE = {"Queue.get", "Event.wait", "Server.serve_forever"}
_UNREAD = "in an asyncio task whose result was never read"

_watched: set[ref[Any]] = set()
"""One that is collected earlier reports to its loop's exception handler."""
_pending: set[Any] = set()
"""Holds the tasks until they end, because a loop does not, and the collector would end them."""


def _watch(future: Any, origin: Origin | None) -> None:
    if origin:
        future._nbp_origin = origin
        _watched.add(ref(future, _watched.discard))


def _create_task(original: Any, loop: Any, coro: Any, **options: Any) -> Any:
    frame = getattr(coro, "cr_frame", None)
    origin = origins.here() if frame and is_own(frame.f_globals) else origins.own_origin("asyncio")
    task = original(loop, coro, **options)
    _watch(task, origin)
    if origin:
        _pending.add(task)
        task.add_done_callback(_pending.discard)
    return task


def _gather(original: Any, future: Any, *arguments: Any, **options: Any) -> None:
    original(future, *arguments, **options)
    _watch(future, origins.own_origin("asyncio"))


def _chain(original: Any, source: Any, destination: Any) -> None:
    # The source counts as read from here on, as for `run_in_executor`.
    original(source, destination)
    if hasattr(destination, "_log_traceback"):
        _watch(destination, origins.own_origin("asyncio"))


def _is_failure(error: BaseException | None) -> TypeGuard[BaseException]:
    # A `gather` that was canceled holds the cancellation as its exception.
    return error is not None and not isinstance(error, sys.modules["asyncio"].CancelledError)


def _unhandled(original: Any, loop: Any, context: dict[str, Any]) -> None:
    original(loop, context)
    if not _is_failure(error := context.get("exception")):
        return
    if origin := getattr(context.get("future") or context.get("task"), "_nbp_origin", None):
        verdict.raised(error, _UNREAD, origin, show=False)
    elif "handle" in context:
        frames = origins.globals_in(error)
        if any(map(is_own, frames)) or all(origins.is_in(one, "asyncio.events") for one in frames):
            verdict.raised(error, "nothing caught it in a loop's callback", None, show=False)


def _cancel_rest(original: Any, loop: Any) -> None:
    """Lets the tasks finish that `asyncio.run` would cut short because nothing awaited them."""
    if sys.exc_info()[1] is None and origins.own_origin("asyncio"):
        for pause in waiting.pauses(partial(working, loop), since="asyncio.run's coroutine"):
            loop.run_until_complete(sys.modules["asyncio"].sleep(pause))
    original(loop)


def _is_idle(task: Any) -> bool:
    """Returns whether a task waits to be given work, or was told to end."""
    step = task.get_coro()
    while (frame := getattr(step, "cr_frame", None)) and is_own(frame.f_globals):
        step = step.cr_await
    is_asleep = task._fut_waiter is not None and not task._fut_waiter.done()
    if _is_told_to_end(task) and not task.get_loop().is_running():
        return True
    return is_asleep and getattr(step, "__qualname__", None) in _IDLE


def _is_told_to_end(task: Any) -> bool:
    if hasattr(task, "cancelling"):
        return bool(task.cancelling())
    # Python 3.10 keeps no count, so this is known only until the task next runs.
    return bool(task._must_cancel or (task._fut_waiter and task._fut_waiter.cancelled()))


def _unfinished() -> list[Any]:
    return [task for task in _pending.copy() if not task.done() and not _is_idle(task)]


def _name(task: Any) -> str:
    return f"The asyncio task {getattr(task.get_coro(), '__qualname__', task.get_name())}"


def working(only: Any = None) -> Iterator[Work]:
    for task in _unfinished():
        if task.get_loop() is only or (only is None and task.get_loop().is_running()):
            yield Work(_name(task), task._nbp_origin)


def scheduled() -> Iterator[Work]:
    """Yields the task's own callbacks that the kernel's loop has yet to call."""
    events = sys.modules.get("asyncio.events")
    if loop := events and events._get_running_loop():
        for handle in (*loop._ready.copy(), *loop._scheduled):
            if not handle.cancelled() and is_own(origins.globals_of(handle._callback)):
                yield Work("A callback of the event loop", None)


def report_unread() -> None:
    for future in filter(None, (weak() for weak in _watched.copy())):
        is_unread = future._log_traceback and future.get_loop().get_exception_handler() is None
        if is_unread and _is_failure(error := future.exception()):
            verdict.raised(error, _UNREAD, future._nbp_origin)
    for task in _unfinished():
        verdict.fail(f"{_name(task)} never finished. Await it, or cancel it.", task._nbp_origin)


_LOOP = "asyncio.base_events:BaseEventLoop"
PATCHES = (
    Patch(_LOOP, ["create_task"], _create_task),
    Patch(_LOOP, ["default_exception_handler"], _unhandled),
    Patch("asyncio.tasks:_GatheringFuture", ["__init__"], _gather),
    Patch("asyncio.futures", ["_chain_future"], _chain),
    Patch("asyncio.runners", ["_cancel_all_tasks"], _cancel_rest),
)
