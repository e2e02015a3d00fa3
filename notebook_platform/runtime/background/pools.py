"""Follows the jobs that the task's own code gives to a `multiprocessing` pool."""

from collections.abc import Iterator
from typing import Any
from weakref import WeakSet, ref

from notebook_platform.runtime.background import origins, verdict
from notebook_platform.runtime.background.origins import Origin, Work
from notebook_platform.runtime.integrations.patches import Patch


class _Watched:
    def __init__(self, origin: Origin, pool: Any, *, is_read: bool) -> None:
        self.origin = origin
        self.pool = ref(pool)
        self.is_read = is_read


_watched: dict[Any, _Watched] = {}
"""Holds each result or iterator until it has succeeded, or has ended and been read."""
_attended: WeakSet[Any] = WeakSet()
"""The code has waited for a job of these pools, so it may have no use for their other jobs."""


def _create(original: Any, job: Any, pool: Any, *arguments: Any, **options: Any) -> None:
    original(job, pool, *arguments, **options)
    if origin := origins.own_origin("multiprocessing.pool"):
        _watched[job] = _Watched(origin, pool, is_read=bool(getattr(job, "_error_callback", None)))


def _is_pending(job: Any) -> bool:
    return job._job in job._cache


def _error(job: Any) -> BaseException | None:
    if hasattr(job, "_items"):
        results = [*job._items.copy(), *job._unsorted.copy().values()]
    else:
        results = [(getattr(job, "_success", True), getattr(job, "_value", None))]
    return next((value for succeeded, value in results if not succeeded), None)


def _review(job: Any) -> None:
    watched = _watched.get(job)
    if watched and not _is_pending(job) and (watched.is_read or _error(job) is None):
        _watched.pop(job, None)


def _set(original: Any, job: Any, *arguments: Any) -> None:
    if getattr(job, "_callback", None):
        _attend(job)
    original(job, *arguments)
    _review(job)


def _attend(job: Any) -> None:
    if (watched := _watched.get(job)) and (pool := watched.pool()):
        _attended.add(pool)


def _mark_read(job: Any) -> None:
    if watched := _watched.get(job):
        watched.is_read = True
        _review(job)


def _wait(original: Any, job: Any, *arguments: Any, **options: Any) -> Any:
    _attend(job)
    return original(job, *arguments, **options)


def _read(original: Any, job: Any, *arguments: Any, **options: Any) -> Any:
    __tracebackhide__ = True
    _attend(job)
    _mark_read(job)
    return original(job, *arguments, **options)


def _next(original: Any, job: Any, *arguments: Any, **options: Any) -> Any:
    __tracebackhide__ = True
    _attend(job)
    try:
        return original(job, *arguments, **options)
    except Exception:
        _mark_read(job)
        raise


def _leave(original: Any, pool: Any, kind: Any, *details: Any) -> Any:
    if kind is None and pool not in _attended:
        for work in working(pool):
            verdict.fail(
                "The `with` block of a pool ended, and so killed jobs that nothing had waited for. "
                "Read their results inside the block, or call terminate() if they are not needed.",
                work.origin,
            )
    return original(pool, kind, *details)


def working(only: Any = None) -> Iterator[Work]:
    for job, watched in _watched.copy().items():
        pool = watched.pool()
        if pool and only in (None, pool) and pool._state != "TERMINATE" and _is_pending(job):
            yield Work("A job of a multiprocessing pool", watched.origin)


def forget() -> None:
    _watched.clear()


def report_unread() -> None:
    for job, watched in _watched.copy().items():
        if not watched.is_read and (error := _error(job)) is not None:
            verdict.raised(error, "in a pool's job whose result was never read", watched.origin)


_POOL = "multiprocessing.pool"
PATCHES = (
    Patch(f"{_POOL}:ApplyResult", ["__init__"], _create),
    Patch(f"{_POOL}:ApplyResult", ["get", "successful"], _read),
    Patch(f"{_POOL}:ApplyResult", ["wait", "ready"], _wait),
    Patch(f"{_POOL}:ApplyResult", ["_set"], _set),
    Patch(f"{_POOL}:MapResult", ["_set"], _set),
    Patch(f"{_POOL}:IMapIterator", ["__init__"], _create),
    Patch(f"{_POOL}:IMapIterator", ["next", "__next__"], _next),
    Patch(f"{_POOL}:IMapIterator", ["_set", "_set_length"], _set),
    Patch(f"{_POOL}:IMapUnorderedIterator", ["_set"], _set),
    Patch(f"{_POOL}:Pool", ["__exit__"], _leave),
)
