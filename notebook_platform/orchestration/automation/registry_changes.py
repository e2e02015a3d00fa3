"""Tells whether and when the registry changed, without reading it."""

from contextlib import suppress
from datetime import UTC, datetime

import psutil

from notebook_platform.registry.loader import workflow_files
from notebook_platform.registry.parser import platform_files
from notebook_platform.registry.project import Project

Stamps = dict[str, tuple[float, float, int]]


def stamps_of(project: Project) -> Stamps:
    """Returns each registry file's modification time, change time and size."""
    found = {}
    for file in (*workflow_files(project), *platform_files(project.root)):
        with suppress(OSError):
            status = file.stat()
            found[str(file)] = (status.st_mtime, status.st_ctime, status.st_size)
    return found


def last_change(project: Project) -> datetime:
    newest = max((stamp[0] for stamp in stamps_of(project).values()), default=0)
    return min(datetime.fromtimestamp(newest, UTC), datetime.now(UTC))


def last_saved(project: Project) -> datetime:
    """Returns when the latest edit came to this machine, though a copy may have kept its time."""
    newest = max((stamp[1] for stamp in stamps_of(project).values()), default=0)
    return min(datetime.fromtimestamp(newest, UTC), datetime.now(UTC))


def served_since(project: Project) -> datetime:
    """Returns the time from which a new schedule or trigger counts as on.

    That is when it was saved, or when the service that runs this code server started if that is
    later. What happens while the code server loads is then not lost.
    """
    service = psutil.Process().parent() or psutil.Process()
    return max(last_change(project), datetime.fromtimestamp(service.create_time(), UTC))
