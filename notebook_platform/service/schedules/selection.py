"""Finds the schedules and triggers that a call names."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from notebook_platform.base.errors import NbpError, NotFound, suggest
from notebook_platform.notebooks.formats.reader import find_notebook
from notebook_platform.registry import last_valid
from notebook_platform.registry.checks.schedules import automations
from notebook_platform.registry.findings import KeyPath
from notebook_platform.registry.loader import WorkflowFile, load_registry, workflow_file
from notebook_platform.registry.models.schedules import Schedule, Trigger
from notebook_platform.registry.models.workflow import Workflow
from notebook_platform.registry.project import Project
from notebook_platform.sources.run_code import local_notebook


@dataclass(frozen=True)
class Entry:
    """An entry is one schedule or trigger, with its place in a workflow file."""

    file: WorkflowFile
    workflow: Workflow
    path: KeyPath
    automation: Schedule | Trigger

    @property
    def kind(self) -> str:
        return "schedule" if isinstance(self.automation, Schedule) else "trigger"


def entries_of(project: Project, file: WorkflowFile) -> list[Entry]:
    """Returns a file's entries: if it has mistakes, those that the daemon still follows."""
    workflow = (last_valid.recall(project, file) if file.errors else None) or file.partial
    if workflow is None:
        return []
    return [Entry(file, workflow, path, one) for path, one in automations(workflow)]


def all_entries(project: Project) -> list[Entry]:
    return [entry for file in load_registry(project).files for entry in entries_of(project, file)]


def notebook_at(project: Project, here: Path, text: str) -> Path | None:
    """Returns the notebook at a path from the folder `here`, or else from the project's root."""
    places = (Path(os.path.normpath(here.absolute() / text)), project.resolve(text))
    return next(filter(None, map(find_notebook, places)), None)


def runs_notebook(project: Project, workflow: Workflow, notebook: Path) -> bool:
    found = (local_notebook(project, task) for task in workflow.tasks)
    return any(path and path.samefile(notebook) for path in found)


def named(project: Project, here: Path, target: str, name: str | None = None) -> list[Entry]:
    """Returns the entries of a workflow or a notebook, or the one named. There may be none."""
    try:
        file = workflow_file(project, target)
    except NbpError:
        everything, notebook = all_entries(project), notebook_at(project, here, target)
        if notebook:
            found = [one for one in everything if runs_notebook(project, one.workflow, notebook)]
        else:
            found = [one for one in everything if target in _names(one)]
            if not found:
                raise
    else:
        found = entries_of(project, file)
        if not found:
            file.require()
    if name is not None and not any(one.automation.name == name for one in found):
        hint = suggest(name, (one.automation.name for one in found))
        raise NotFound(f'"{target}" has no schedule or trigger "{name}". {hint}')
    return [one for one in found if name in (None, one.automation.name)]


def _names(entry: Entry) -> tuple[str, ...]:
    workflow, name = entry.workflow.name, entry.automation.name
    return workflow, name, f"{workflow}/{name}", f"{workflow}.{name}"


def of_one_workflow(project: Project, here: Path, target: str, name: str | None) -> list[Entry]:
    """Returns the entries that are named, and refuses none or those of several workflows."""
    found = named(project, here, target, name)
    if not found:
        raise NotFound(
            f'"{target}" has no schedule. `nbp schedule add` makes one; `nbp runs` has past runs.'
        )
    if len(workflows := dict.fromkeys(one.workflow.name for one in found)) > 1:
        raise NbpError(f'"{target}" fits several workflows. Name one of: {", ".join(workflows)}.')
    return found


def only(found: Sequence[Entry]) -> Entry:
    if len(found) > 1:
        names = ", ".join(one.automation.name for one in found)
        raise NbpError(
            f'"{found[0].workflow.name}" has several. Name one after the workflow: {names}.'
        )
    return found[0]
