"""Finds and opens the virtualenv that a lock was synced into."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from notebook_platform.execution.packages.locked_project import LockedProject
from notebook_platform.execution.packages.overlay_venv import Virtualenv
from notebook_platform.execution.packages.own_packages import own_packages_at
from notebook_platform.execution.packages.probing import UnusablePython, probe
from notebook_platform.execution.packages.venv_cache import READY_FILE, folder_for
from notebook_platform.registry.project import Project
from notebook_platform.sources.python_project import LOCK

_GENERATIONS = 20


def identities(locked: LockedProject) -> Iterator[list[Any]]:
    """Yields the lock's identities in the cache. The next serves when one has lost its Python."""
    # Another machine may still be running that one, so it is left for `nbp clean`.
    identity = locked.identity()
    return ([*identity, generation] for generation in range(_GENERATIONS))


def open_synced(folder: Path, locked: LockedProject, env: Mapping[str, str]) -> Virtualenv | None:
    """Returns a finished virtualenv of the cache, or `None` if it does not work on this machine."""
    try:
        venv = probe(folder / "bin" / "python", env, folder / "interpreter.json")
        own = own_packages_at(folder, locked.home)
    except (UnusablePython, OSError):
        return None
    sources = (*venv.sources, *(own.folders if own else ()))
    return replace(venv, origin=LOCK, lock=locked.lock, sources=sources, own_packages=own)


def already_synced(
    project: Project, locked: LockedProject, env: Mapping[str, str]
) -> Virtualenv | None:
    for identity in identities(locked):
        folder = folder_for(project, identity)
        if not (folder / READY_FILE).exists():
            break
        if venv := open_synced(folder, locked, env):
            return venv
    return None
