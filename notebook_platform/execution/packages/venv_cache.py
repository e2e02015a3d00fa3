"""Where installed environments are kept, and which of them are in use."""

import shutil
from datetime import datetime
from pathlib import Path

from notebook_platform.base.locks import try_lock
from notebook_platform.registry.project import Project

READY_FILE = "ready.json"
"""Written last, so an environment without it was cut short."""


def environments_folder(project: Project) -> Path:
    return project.cache / "environments"


def use_lock(folder: Path) -> Path:
    """Tasks share this lock while they run, and touch it. Removal takes it alone."""
    return folder.with_suffix(".use")


def stale_caches(project: Project, unused_since: datetime) -> list[Path]:
    def last_used(folder: Path) -> float:
        return (use_lock(folder) if use_lock(folder).exists() else folder).stat().st_mtime

    folders = sorted(filter(Path.is_dir, environments_folder(project).glob("*")))
    return [folder for folder in folders if last_used(folder) < unused_since.timestamp()]


def remove_cache(folder: Path) -> bool:
    """False for an environment that a task is using."""
    with use_lock(folder).open("a") as lock:
        if not try_lock(lock):
            return False
        (folder / READY_FILE).unlink(missing_ok=True)
        shutil.rmtree(folder, ignore_errors=True)
    return True
