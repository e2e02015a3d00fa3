"""Locates the cached virtualenvs, and removes those that are not in use."""

import hashlib
import json
import shutil
from datetime import datetime
from pathlib import Path
from typing import Any

from notebook_platform.base.locks import try_lock
from notebook_platform.registry.project import Project

FORMAT_VERSION = 2
"""The cache's format. It is hashed into each folder's name, so no release opens another's."""
READY_FILE = "ready.json"
"""The file that is written last. A virtualenv without it was not finished."""
CURRENT_SUFFIX = ".current"
"""A file with this suffix names the generation of a virtualenv that new runs use."""


def venvs_folder(project: Project) -> Path:
    return project.cache / "environments"


def cache_key(identity: Any) -> str:
    return hashlib.sha256(json.dumps([FORMAT_VERSION, identity]).encode()).hexdigest()[:24]


def folder_for(project: Project, identity: Any) -> Path:
    """Returns the folder for an identity, which is JSON. It is built if it holds `READY_FILE`."""
    # A virtualenv's programs name its folder, so it cannot move with its project.
    return venvs_folder(project) / cache_key([str(project.root), identity])


def use_lock(folder: Path) -> Path:
    """Returns a virtualenv's lock file, which running tasks share and touch, and removal takes."""
    return folder.with_suffix(".use")


def stale_caches(project: Project, unused_since: datetime) -> list[Path]:
    def last_used(folder: Path) -> float:
        return (use_lock(folder) if use_lock(folder).exists() else folder).stat().st_mtime

    folders = sorted(filter(Path.is_dir, venvs_folder(project).glob("*")))
    return [folder for folder in folders if last_used(folder) < unused_since.timestamp()]


def remove_cache(folder: Path) -> bool:
    """Removes a cached virtualenv, or returns False if a task is using it."""
    with use_lock(folder).open("a") as lock:
        if not try_lock(lock):
            return False
        (folder / READY_FILE).unlink(missing_ok=True)
        shutil.rmtree(folder, ignore_errors=True)
    return True
