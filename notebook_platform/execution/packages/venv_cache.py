"""Locates the cached virtualenvs, and removes those that are not in use."""

import shutil
from datetime import datetime
from pathlib import Path

from notebook_platform.base.locks import try_lock
from notebook_platform.registry.project import Project

READY_FILE = "ready.json"
"""The file that is written last. A virtualenv without it was not finished."""


def venvs_folder(project: Project) -> Path:
    return project.cache / "environments"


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
