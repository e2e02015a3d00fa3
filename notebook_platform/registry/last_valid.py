"""Remembers the last valid form of each workflow file that runs unattended or has alerts.

A typo can make a file unreadable. Its schedules and alerts must outlive that, or the nightly run
would stop with no one told. So must the destinations in platform.yaml.
"""

import hashlib
import json
import os
from collections.abc import Container
from contextlib import suppress
from pathlib import Path

from notebook_platform.base.atomic import write_file
from notebook_platform.registry.loader import WorkflowFile, workflow_files
from notebook_platform.registry.models.platform import Platform
from notebook_platform.registry.models.workflow import Workflow
from notebook_platform.registry.parser import parse_workflow
from notebook_platform.registry.project import Project


def _copies(project: Project) -> Path:
    return project.cache / "last-valid"


def _copy_of(project: Project, file: Path) -> Path:
    place = os.path.relpath(file.parent, project.root)
    folder = hashlib.sha256(os.fsencode(place)).hexdigest()[:12]
    return _copies(project) / folder / file.name


def remember(project: Project, file: WorkflowFile) -> None:
    """Saves a copy of a valid file with schedules, triggers or alerts, if that is possible."""
    if file.errors or file.partial is None or file.document is None:
        return
    copy, text = _copy_of(project, file.file), file.document.text
    if file.partial.alerts and not _settings_copy(project).exists():
        remember_alert_settings(project)
    with suppress(OSError):
        if not (file.partial.schedules or file.partial.triggers or file.partial.alerts):
            copy.unlink()
        elif not copy.exists() or copy.read_bytes() != text.encode():
            write_file(copy, text)


def recall(project: Project, file: WorkflowFile) -> Workflow | None:
    parsed = parse_workflow(_copy_of(project, file.file), file.file.name)
    return None if parsed.errors else parsed.partial


def standing_form(project: Project, file: WorkflowFile) -> Workflow | None:
    """Returns a workflow as it is or, with mistakes, as it last was valid or can be read."""
    return (recall(project, file) if file.errors else None) or file.partial


def standing_text(project: Project, file: WorkflowFile) -> str:
    """Returns the text of what `standing_form` gives."""
    if file.errors and recall(project, file):
        return _copy_of(project, file.file).read_text("utf-8")
    return file.document.text if file.document else ""


def may_have_alerts(project: Project) -> bool:
    """Returns whether any workflow file, or its last valid form, has the word. It parses none."""
    for file in workflow_files(project):
        for form in (file, _copy_of(project, file)):
            # Without the zero bytes, a file in UTF-16 has it too.
            with suppress(OSError):
                if b"alerts" in form.read_bytes().replace(b"\0", b""):
                    return True
    return False


def remember_alert_settings(project: Project, needed: Container[str] | None = None) -> None:
    """Saves `url` and `destinations` of a valid platform.yaml, if the project is writable.

    A destination that the file has lost stays, unless `needed` is given and lacks it. Its loss
    makes workflows invalid, and someone must hear of that.
    """
    file = project.platform_file
    if file.errors:
        return
    current, saved = file.require(), _saved_settings(project)
    kept = {
        name: one for name, one in saved.destinations.items() if needed is None or name in needed
    }
    settings = Platform(url=current.url, destinations=kept | current.destinations)
    is_new = (settings.url, settings.destinations) != (saved.url, saved.destinations)
    with suppress(OSError):
        if not settings.destinations:
            _settings_copy(project).unlink()
        elif is_new:
            text = settings.model_dump_json(include={"url", "destinations"}, exclude_none=True)
            # A URL may be written out, so no more people may read the copy than the file.
            mode = 0o600 | (file.file.stat().st_mode & 0o060)
            write_file(_settings_copy(project), text, mode=mode, durable=True)


def alert_settings(project: Project) -> Platform:
    """Returns `url` and `destinations`, which are the last valid ones if the file has mistakes."""
    file, saved = project.platform_file, _saved_settings(project)
    current = file.partial or Platform()
    first, second = (saved, current) if file.errors and saved.destinations else (current, saved)
    return Platform(url=first.url, destinations=second.destinations | first.destinations)


def _settings_copy(project: Project) -> Path:
    return _copies(project) / "destinations.json"


def _saved_settings(project: Project) -> Platform:
    with suppress(OSError, ValueError):
        return Platform.model_validate(json.loads(_settings_copy(project).read_bytes()))
    return Platform()
