"""Waits for work to end, and fails the task if it does not."""

import time
from collections.abc import Callable, Iterable, Iterator

from notebook_platform.runtime import session
from notebook_platform.runtime.background import verdict
from notebook_platform.runtime.background.origins import Work

PATIENCE = 30
"""The work that a task leaves running gets this many seconds to end."""
_LONGEST_PAUSE = 0.1


def overdue(name: str, seconds: float, since: str) -> str:
    return (
        f"{name} was still running {seconds} seconds after {since} ended. "
        "Wait for it in the code, or stop it there if it is not needed."
    )


def pauses(*finders: Callable[[], Iterable[Work]], since: str = "") -> Iterator[float]:
    """Yields seconds to sleep, in the caller's own way, until the finders find no work."""
    is_script = session.current().shell is None
    began, pause, was_busy = time.monotonic(), 0.002, False
    while not verdict.is_final():
        found = [work for find in finders for work in find()]
        # Work that ends during one look may have handed over to work that the look had passed.
        if not found and not was_busy:
            return
        was_busy = bool(found)
        if is_script and any(work.is_joined for work in found):
            began = time.monotonic()
        if found and time.monotonic() - began > PATIENCE:
            since = since or ("the script" if is_script else "the last cell")
            verdict.fail(overdue(found[0].name, PATIENCE, since), found[0].origin)
        yield pause
        pause = min(2 * pause, _LONGEST_PAUSE)
