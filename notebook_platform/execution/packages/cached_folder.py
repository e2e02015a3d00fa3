"""Builds a folder of the package cache once, however many attempts need it at the same time."""

import hashlib
import json
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from notebook_platform.base.locks import try_lock
from notebook_platform.execution.deadline import POLL_INTERVAL
from notebook_platform.execution.packages.venv_cache import READY_FILE, use_lock, venvs_folder
from notebook_platform.execution.running_attempt import RunningAttempt

FORMAT_VERSION = 2
"""The cache's format. It is hashed into each folder's name, so no release opens another's."""


def cached_folder(running: RunningAttempt, identity: Any, build: Callable[[Path], object]) -> Path:
    """Returns the folder for an identity, which is JSON, and keeps it until the attempt ends.

    `build` is called with a folder that does not exist yet. If it raises, nothing is kept.
    """
    project = running.attempt.project
    # A virtualenv's programs name its folder, so it cannot move with its project.
    folder = venvs_folder(project) / cache_key([str(project.root), identity])
    running.resources.enter_context(held(use_lock(folder), running, shared=True))
    use_lock(folder).touch()
    if not (folder / READY_FILE).exists():
        with held(folder.with_suffix(".build"), running):
            if not (folder / READY_FILE).exists():
                _build(folder, build)
    return folder


def cache_key(identity: Any) -> str:
    return hashlib.sha256(json.dumps([FORMAT_VERSION, identity]).encode()).hexdigest()[:24]


@contextmanager
def held(path: Path, running: RunningAttempt, *, shared: bool = False) -> Iterator[None]:
    """Holds a lock file within the block. The wait for it ends at the attempt's deadline."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # NFS gives a shared lock only to a reader, and an exclusive one only to a writer.
    with path.open("a+") as file:
        while not try_lock(file, shared=shared):
            running.deadline.check()
            time.sleep(POLL_INTERVAL)
        yield


def _build(folder: Path, build: Callable[[Path], object]) -> None:
    # An earlier build may have been killed half way.
    shutil.rmtree(folder, ignore_errors=True)
    try:
        build(folder)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    (folder / READY_FILE).write_text("{}")
