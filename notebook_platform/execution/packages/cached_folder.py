"""Builds a folder of the package cache once, however many attempts need it at the same time."""

import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from notebook_platform.base.locks import try_lock
from notebook_platform.execution.deadline import POLL_INTERVAL
from notebook_platform.execution.packages.venv_cache import READY_FILE, folder_for, use_lock
from notebook_platform.execution.running_attempt import RunningAttempt


def cached_folder(
    running: RunningAttempt,
    identity: Any,
    build: Callable[[Path], object],
    is_valid: Callable[[Path], bool] = lambda folder: True,
) -> Path:
    """Returns the folder for an identity, which is JSON, and keeps it until the attempt ends.

    `build` is called with a folder that does not exist yet. If it raises, nothing is kept.
    """
    folder = folder_for(running.attempt.project, identity)
    if not (keep(running, folder) and is_valid(folder)):
        with held(folder.with_suffix(".build"), running):
            if not ((folder / READY_FILE).exists() and is_valid(folder)):
                build_folder(folder, build)
    return folder


def keep(running: RunningAttempt, folder: Path) -> bool:
    """Keeps a folder from being cleaned until the attempt ends, and returns whether it is built."""
    running.resources.enter_context(held(use_lock(folder), running, shared=True))
    use_lock(folder).touch()
    return (folder / READY_FILE).exists()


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


def build_folder(folder: Path, build: Callable[[Path], object]) -> None:
    # An earlier build may have been killed half way.
    shutil.rmtree(folder, ignore_errors=True)
    try:
        build(folder)
    except BaseException:
        shutil.rmtree(folder, ignore_errors=True)
        raise
    (folder / READY_FILE).write_text("{}")
