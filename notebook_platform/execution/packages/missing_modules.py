"""Recognizes an import that failed only because the task does not run on the platform's Python."""

import os
import re
from importlib.machinery import all_suffixes
from pathlib import Path

from notebook_platform.execution.packages.overlay_venv import platform_venv
from notebook_platform.sources.python_project import editable_folders

_IMPORT_ERROR = re.compile(r"(ModuleNotFound|Import)Error\b")
# pandas reports an optional package in its own words, as for `to_parquet`.
_MISSING = re.compile(
    r"(?:No module named '|Missing optional dependency '|`Import )([\w.]+)(?:'|` failed)"
)


def platform_hint(message: str, traceback: str) -> str | None:
    """Returns the remedy for a failed import of a module that the platform has."""
    if message.startswith("SparkError: Spark is not installed"):
        missing = ["pyspark"]
    elif _IMPORT_ERROR.match(message):
        # A library may raise its own error in place of the first.
        missing = _MISSING.findall(message) or _MISSING.findall(traceback)[-1:]
    else:
        return None
    return next(filter(None, map(platform_remedy, missing)), None)


def platform_remedy(module: str) -> str | None:
    """Returns the remedy for a module that a task's Python lacks, if the platform has it."""
    if _platform_has(module):
        return (
            f"The platform's Python has {module}, but this task runs on another. Add the package "
            "to that environment or to the task's requirements:, or set python: platform on the "
            "task, on its workflow or in platform.yaml."
        )
    return None


def _platform_has(module: str) -> bool:
    packages = platform_venv().packages
    folders = [*packages, *(source for folder in packages for source in editable_folders(folder))]
    folders += map(Path, filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)))
    places = (os.fspath(folder.joinpath(*module.split("."))) for folder in folders)
    endings = [os.sep, *all_suffixes()]
    return any(os.path.exists(place + end) for place in places for end in endings)  # noqa: PTH110
