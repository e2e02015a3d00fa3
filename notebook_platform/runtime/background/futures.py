"""Follows the futures of `concurrent.futures` that the task's own code asked for."""

import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

from notebook_platform.runtime.background import origins, stopping, verdict
from notebook_platform.runtime.background.origins import Origin, Work
from notebook_platform.runtime.integrations.patches import Patch

_MAKERS = ("concurrent.futures", "asyncio", "loky", "joblib.externals.loky")


class _Watched:
    def __init__(self, origin: Origin, *, is_pooled: bool) -> None:
        self.origin = origin
        self.is_pooled = is_pooled
        self.is_clean_up = stopping.is_stopped()
        self.is_read = False


_watched: dict[Any, _Watched] = {}
"""Holds each future until it has succeeded, or has ended and been read."""


def _create(original: Any, future: Any) -> None:
    original(future)
    if (origin := origins.own_origin(*_MAKERS)) and (maker := origins.caller()):
        stopping.check()
        is_pooled = maker.f_code.co_name == "submit" and not origins.is_own(maker.f_globals)
        _watched[future] = _Watched(origin, is_pooled=is_pooled)
        future.add_done_callback(_review)


def _review(future: Any) -> None:
    watched = _watched.get(future)
    if watched and future.done() and (watched.is_read or future._exception is None):
        _watched.pop(future, None)


def _read(original: Any, future: Any, /, *arguments: Any, **options: Any) -> Any:
    __tracebackhide__ = True
    if watched := _watched.get(future):
        watched.is_read = True
        _review(future)
    return original(future, *arguments, **options)


def _cancel(original: Any, future: Any, /, *arguments: Any, **options: Any) -> Any:
    # A `map` that is dropped half read cancels the rest, though nobody has seen an error.
    if isinstance(sys.exc_info()[1], GeneratorExit):
        return original(future, *arguments, **options)
    return _read(original, future, *arguments, **options)


def _begin(original: Any, future: Any) -> Any:
    if (watched := _watched.get(future)) and not watched.is_clean_up and stopping.is_stopped():
        future.cancel()
    return original(future)


def _add_callback(original: Any, future: Any, fn: Any) -> None:
    origin = origins.own_origin()
    original(future, partial(_call_back, fn, origin) if origin and fn is not _review else fn)


def _call_back(callback: Any, origin: Origin, future: Any) -> None:
    try:
        callback(future)
    except Exception as error:
        if not future.cancelled():
            verdict.raised(error, "nothing caught it in a future's callback", origin, show=False)
        raise


def working() -> Iterator[Work]:
    for future, watched in _watched.copy().items():
        if watched.is_pooled and not future.done():
            yield Work("A job of an executor", watched.origin, is_joined=True)


def forget() -> None:
    _watched.clear()


def report_unread() -> None:
    for future, watched in _watched.copy().items():
        if future._exception is not None and not watched.is_read:
            where = "in a future whose result was never read"
            verdict.raised(future._exception, where, watched.origin)


_FUTURE = "concurrent.futures._base:Future"
PATCHES = (
    Patch(_FUTURE, ["__init__"], _create),
    Patch(_FUTURE, ["result", "exception"], _read),
    Patch(_FUTURE, ["cancel"], _cancel),
    Patch(_FUTURE, ["set_running_or_notify_cancel"], _begin),
    Patch(_FUTURE, ["add_done_callback"], _add_callback),
)
