"""Remembers the last valid form of each workflow file that runs unattended.

A typo can make a file unreadable. Its schedules and alerts must outlive that, or the nightly run
would stop with no one told.
"""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from notebook_platform.base.atomic import write_file
from notebook_platform.registry.loader import WorkflowFile
from notebook_platform.registry.models.workflow import Workflow
from notebook_platform.registry.parser import parse_workflow
from notebook_platform.registry.project import Project


def _copy_of(project: Project, file: WorkflowFile) -> Path:
    place = os.path.relpath(file.file.parent, project.root)
    folder = hashlib.sha256(os.fsencode(place)).hexdigest()[:12]
    return project.cache / "last-valid" / folder / file.file.name


def remember(project: Project, file: WorkflowFile) -> None:
    """Saves a copy of a valid file that has schedules or triggers, if the project is writable."""
    if file.errors or file.partial is None or file.document is None:
        return
    copy, text = _copy_of(project, file), file.document.text
    with suppress(OSError):
        if not (file.partial.schedules or file.partial.triggers):
            copy.unlink()
        elif not copy.exists() or copy.read_bytes() != text.encode():
            write_file(copy, text)


def recall(project: Project, file: WorkflowFile) -> Workflow | None:
    parsed = parse_workflow(_copy_of(project, file), file.file.name)
    return None if parsed.errors else parsed.partial
