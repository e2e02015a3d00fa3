"""Follows `atexit` functions, and runs the task's own before those of libraries."""

import atexit
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from notebook_platform.runtime.background import origins, verdict
from notebook_platform.runtime.background.origins import Origin
from notebook_platform.runtime.integrations.patches import Patch

_WHERE = "nothing caught it in an atexit function"
_unregister_for_good = atexit.unregister

_own: list[tuple[Any, Callable[[], object], Origin]] = []


def _register(original: Any, function: Any, /, *arguments: Any, **options: Any) -> Any:
    original(function, *arguments, **options)
    if origin := origins.own_origin():
        _own.append((function, partial(function, *arguments, **options), origin))
    return function


def _unregister(original: Any, function: Any) -> None:
    original(function)
    _own[:] = [entry for entry in _own if entry[0] != function]


def run_own() -> None:
    """Runs the task's own functions, which may stop work that would otherwise be waited for."""
    while _own:
        function, call, origin = _own.pop()
        _unregister_for_good(function)
        try:
            call()
        except (Exception, SystemExit) as error:
            verdict.raised(error, _WHERE, origin)


def _unraisable(original: Any, unraisable: Any) -> None:
    original(unraisable)
    context, error = unraisable.err_msg or "", unraisable.exc_value
    if "atexit" in context:
        verdict.raised(error, _WHERE, None, show=False)
    elif "in thread" in context and any(map(origins.is_own, origins.globals_in(error))):
        verdict.raised(error, "nothing caught it in a thread", None, show=False)


PATCHES = (
    Patch(atexit.__name__, ["register"], _register),
    Patch(atexit.__name__, ["unregister"], _unregister),
    Patch(sys.__name__, ["unraisablehook"], _unraisable),
)
