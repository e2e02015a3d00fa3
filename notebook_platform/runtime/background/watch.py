"""Starts following a task's background work, and brings it to an end after the last cell."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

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
from notebook_platform.runtime.integrations.patches import Patch, apply_to_python


def start() -> None:
    session.current().before_end = insist
    kinds = (children, exit_functions, futures, loops, pools, threads, stopping)
    apply_to_python(*(patch for kind in kinds for patch in kind.PATCHES))
    apply_to_python(Patch("multiprocessing.process:BaseProcess", ["_bootstrap"], _run_worker))


def _run_worker(original: Any, /, *arguments: Any, **options: Any) -> Any:
    """Runs a forked worker, which answers for the work that it starts and not for its parent's."""
    kinds = (futures, pools, children)
    for kind in kinds:
        kind.forget()
    status = original(*arguments, **options)
    for kind in () if status else kinds:
        kind.report_unread()
    return status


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
    children.report_failed_jobs()
