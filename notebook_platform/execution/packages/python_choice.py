"""Decides which interpreter or lock a `python:` setting, or the lack of one, stands for."""

import os
import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from notebook_platform.base.errors import ErrorCode, TaskError, suggest
from notebook_platform.execution.packages.conda import named_environments
from notebook_platform.execution.packages.locked_project import LockedProject
from notebook_platform.execution.packages.overlay_venv import PLATFORM
from notebook_platform.sources.python_project import LOCK, VENV, python_folders
from notebook_platform.sources.source import Source

_PROGRAM = re.compile(r"(python|pypy)[\d.]*[a-z]?(-\w+)?")


@dataclass(frozen=True)
class Installed:
    """An environment that the team keeps."""

    python: Path
    origin: str
    lock: LockedProject | None = None
    """For a `.venv` that no setting names: the lock beside it."""


Choice = Installed | LockedProject | None
"""`None` is the platform's own environment."""


def choose(root: Path, setting: str | None, source: Source, env: Mapping[str, str]) -> Choice:
    """Returns the Python for a file of the project at `root`, or of a Git checkout."""
    if setting == PLATFORM:
        return None
    if setting and setting != LOCK:
        return _named(root, setting, source, env)
    for folder, start, within in _places(root, source):
        lock = folder / LOCK
        locked = _locked(lock, start, root, within) if within.as_pinned(lock).is_file() else None
        # A checkout that a run makes has no .venv, unless someone committed theirs.
        has_venv = within.root == root and os.path.lexists(folder / VENV)
        # The .venv follows today's lock, which may not be the one that this run or version has.
        if has_venv and not setting and not (locked and _has_moved_on(lock, within)):
            return Installed(folder / VENV / "bin" / "python", VENV, locked)
        if locked:
            return locked
    if setting:
        raise _mistake(setting, f"there is no {LOCK} in {root}. Run `uv lock` there")
    return None


def _places(root: Path, source: Source) -> list[tuple[Path, Path, Source]]:
    """Returns each folder to look in, the folder that the search began at, and whose it is."""
    top = source.git_folder or (source.root if source.root != root else None)
    start = source.path.parent
    in_checkout = [one for one in source.path.parents if top and one.is_relative_to(top)]
    own = source if source.root == root else Source(root, root)
    return [
        *((folder, start, source) for folder in in_checkout),
        *((folder, root, own) for folder in python_folders(root)),
    ]


def _has_moved_on(lock: Path, source: Source) -> bool:
    return Source(source.root, lock, source.pinned, source.writes).has_changed


def _locked(lock: Path, start: Path, root: Path, source: Source) -> LockedProject:
    label = os.path.relpath(lock, source.root)
    label = label if source.root == root else f"{label} of the Git source"
    return LockedProject(lock, start, label, source.as_pinned)


def _named(root: Path, setting: str, source: Source, env: Mapping[str, str]) -> Choice:
    if "\0" in setting:
        raise _mistake(repr(setting), "a path holds no NUL character. Correct it")
    path = Path(os.path.normpath(root / os.path.expanduser(setting)))  # noqa: PTH111
    is_bare = os.sep not in setting and not setting.startswith((".", "~"))
    # These do not raise for a name that is too long, or in a folder that is closed.
    is_folder, is_file = os.path.isdir(path), os.path.isfile(path)  # noqa: PTH112, PTH113
    if path.name == LOCK and is_file:
        return _locked(
            path, path.parent, root, source if source.root == root else Source(root, root)
        )
    if is_folder:
        for name in ("python", "python3"):
            if os.path.lexists(path / "bin" / name):
                return Installed(path / "bin" / name, setting)
    elif _PROGRAM.fullmatch(path.name) and os.path.lexists(path):
        return Installed(path, setting)
    if is_bare:
        return _by_name(root, setting, env)
    if is_folder:
        raise _mistake(setting, f"{path} has no bin/python. Name a virtualenv or conda environment")
    if is_file:
        raise _mistake(
            setting,
            f"{path} is no Python interpreter or {LOCK}. Name one of those, or an environment's "
            "folder. To install a list of packages, use requirements: [-r FILE]",
        )
    raise _mistake(setting, f"{path} does not exist. Create it, or correct the path")


def _by_name(root: Path, name: str, env: Mapping[str, str]) -> Installed:
    is_program = _PROGRAM.fullmatch(name)
    if is_program and (program := shutil.which(name, path=env.get("PATH"))):
        return Installed(Path(program).absolute(), name)
    known = named_environments(env)
    if len(found := known.get(name, [])) == 1:
        return Installed(found[0] / "bin" / "python", name)
    if found:
        listed = " and ".join(map(str, found))
        raise _mistake(name, f"the conda environments {listed} have that name. Give one's path")
    if re.fullmatch(r"\d+(\.\d+)*", name):
        remedy = f'Write "python{name}" for that interpreter, or put it in .python-version'
    elif is_program:
        remedy = "Install it, or give its path"
    else:
        remedy = suggest(name, [PLATFORM, *[LOCK] * (root / LOCK).exists(), *known]).removesuffix(
            "."
        )
    where = f"no environment in {root}, no Python on the PATH and no conda environment"
    raise _mistake(name, f"{where} has that name. {remedy}")


def _mistake(setting: str, text: str) -> TaskError:
    end = "" if text.endswith("?") else "."
    return TaskError(ErrorCode.ENVIRONMENT_ERROR, f"python: {setting} cannot be used: {text}{end}")
