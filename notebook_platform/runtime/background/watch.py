"""Starts following a task's background work, and brings it to an end after the last cell."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager

from notebook_platform.runtime import session
from notebook_platform.runtime.background import (
    children,
    exit_functions,
    futures,
    loops,
    pools,
    stopping,
    threads,
    verdict,
    waiting,
)
from notebook_platform.runtime.exits import insist
from notebook_platform.runtime.integrations.patches import apply_to_python


def start() -> None:
    session.current().before_end = insist
    kinds = (children, exit_functions, futures, loops, pools, threads, stopping)
    apply_to_python(*(patch for kind in kinds for patch in kind.PATCHES))


def finish(time_limit: Callable[[], AbstractContextManager[object]]) -> Iterator[float]:
    """Yields seconds to sleep until the task's work is over, and reports what failed unseen."""
    jobs = (loops.scheduled, loops.working, futures.working, pools.working, threads.working)
    yield from waiting.pauses(*jobs)
    if verdict.is_final():
        return
    try:
        with time_limit():
            exit_functions.run_own()
    except TimeoutError as error:
        verdict.fail(str(error), None)
    yield from waiting.pauses(*jobs, threads.working_daemons)
    children.close_inputs()
    yield from waiting.pauses(*jobs, threads.working_daemons, children.working)
    for kind in (futures, pools, loops, children):
        kind.report_unread()
