"""Tells the task's own code from a library's, and finds the place that started some work."""

import os
import sys
import traceback
from collections.abc import Mapping
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

from notebook_platform.runtime import session
from notebook_platform.runtime.installed import is_installed

_PLATFORM = f"{Path(__file__).parents[2]}{os.sep}"
_WRAPPERS = ("notebook_platform.runtime.background", "notebook_platform.runtime.integrations")


class Origin(NamedTuple):
    """The place at which the task started some work."""

    place: int | None = None
    """This is a cell's index in the notebook, or a script's line."""
    may_raise: bool = False


class Work(NamedTuple):
    """Something that is still running."""

    name: str
    origin: Origin | None
    is_joined: bool = False
    """Python itself would wait for it at exit."""


running_cell = Origin()


def is_project_module(namespace: Mapping[str, Any]) -> bool:
    file = str(namespace.get("__file__"))
    return (
        session.is_active()
        and file.startswith(f"{session.current().root}{os.sep}")
        and not is_installed(file)
        and not is_in(namespace, "notebook_platform")
    )


def is_own(namespace: Mapping[str, Any]) -> bool:
    """Returns whether these are the globals of a cell, the script or a module of the project."""
    if namespace.get("__name__") == "__main__":
        return not str(namespace.get("__file__")).startswith(_PLATFORM)
    return is_project_module(namespace)


def is_in(namespace: Mapping[str, Any], *packages: str) -> bool:
    name = f"{namespace.get('__name__')}."
    return any(name.startswith(f"{package}.") for package in packages)


def runs(frame: FrameType, module: str, function: str) -> bool:
    """Returns whether the frame is that of the module's function or method of this name."""
    return frame.f_code.co_name == function and is_in(frame.f_globals, module)


def is_library(namespace: Mapping[str, Any]) -> bool:
    """Returns whether these are the globals of an installed package."""
    package = str(namespace.get("__name__")).partition(".")[0]
    return "__file__" in namespace and not (package in sys.stdlib_module_names or is_own(namespace))


def globals_of(function: object) -> Mapping[str, Any]:
    """Returns the globals of a function, a method or a partial one. A built-in has none."""
    return getattr(getattr(function, "func", function), "__globals__", {})


def globals_in(error: BaseException) -> list[dict[str, Any]]:
    """Returns the globals of each frame through which the error has passed, outermost first."""
    return [frame.f_globals for frame, _ in traceback.walk_tb(error.__traceback__)]


def caller(*through: str) -> FrameType | None:
    """Returns the frame that called a patched function, directly or through these packages."""
    frame: FrameType | None = sys._getframe(1)
    while frame and is_in(frame.f_globals, *_WRAPPERS, *through):
        # A loop's callback does not act for the code that runs the loop.
        frame = None if runs(frame, "asyncio.events", "_run") else frame.f_back
    return frame


def own_origin(*through: str) -> Origin | None:
    """Returns where the task's own code called a patched function, or `None` for a library."""
    frame = caller(*through)
    return here() if frame and is_own(frame.f_globals) else None


def here() -> Origin:
    if session.current().shell is not None:
        return running_cell
    frames = traceback.walk_stack(sys._getframe())
    return Origin(next((line for one, line in frames if is_in(one.f_globals, "__main__")), None))
