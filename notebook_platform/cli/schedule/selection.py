"""Finds the schedules and triggers that a command names."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from notebook_platform.base.errors import NbpError, suggest
from notebook_platform.notebooks.formats.reader import find_notebook
from notebook_platform.registry import last_valid
from notebook_platform.registry.checks.schedules import automations
from notebook_platform.registry.findings import KeyPath
from notebook_platform.registry.loader import WorkflowFile, load_registry, workflow_file
from notebook_platform.registry.models.schedules import Schedule, Trigger
from notebook_platform.registry.models.workflow import Workflow
from notebook_platform.registry.project import Project
from notebook_platform.sources.run_code import local_notebook

if TYPE_CHECKING:
    from notebook_platform.orchestration.automation.status import Status


@dataclass(frozen=True)
class Entry:
    file: WorkflowFile
    workflow: Workflow
    path: KeyPath
    automation: Schedule | Trigger

    @property
    def kind(self) -> str:
        return "schedule" if isinstance(self.automation, Schedule) else "trigger"

    def __str__(self) -> str:
        return f'the {self.kind} "{self.automation.name}" of "{self.workflow.name}"'


def entries_of(project: Project, file: WorkflowFile) -> list[Entry]:
    """For a file with mistakes, those that the daemon still follows."""
    workflow = (last_valid.recall(project, file) if file.errors else None) or file.partial
    if workflow is None:
        return []
    return [Entry(file, workflow, path, one) for path, one in automations(workflow)]


def all_entries(project: Project) -> list[Entry]:
    return [entry for file in load_registry(project).files for entry in entries_of(project, file)]


def notebook_at(project: Project, text: str) -> Path | None:
    """A path from the working folder, or else from the project's root."""
    places = (Path(os.path.normpath(Path.cwd() / text)), project.resolve(text))
    return next(filter(None, map(find_notebook, places)), None)


def runs_notebook(project: Project, workflow: Workflow, notebook: Path) -> bool:
    found = (local_notebook(project, task) for task in workflow.tasks)
    return any(path and path.samefile(notebook) for path in found)


def named(project: Project, target: str, name: str | None = None) -> list[Entry]:
    """Those of a workflow or a notebook, or the one with that name. There may be none."""
    try:
        file = workflow_file(project, target)
    except NbpError:
        everything, notebook = all_entries(project), notebook_at(project, target)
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
        raise NbpError(f'"{target}" has no schedule or trigger "{name}". {hint}')
    return [one for one in found if name in (None, one.automation.name)]


def _names(entry: Entry) -> tuple[str, ...]:
    workflow, name = entry.workflow.name, entry.automation.name
    return workflow, name, f"{workflow}/{name}", f"{workflow}.{name}"


def of_one_workflow(project: Project, target: str, name: str | None) -> list[Entry]:
    found = named(project, target, name)
    if not found:
        raise NbpError(
            f'"{target}" has no schedule. `nbp schedule add` makes one; `nbp runs` has past runs.'
        )
    if len(workflows := dict.fromkeys(one.workflow.name for one in found)) > 1:
        raise NbpError(f'"{target}" fits several workflows. Name one of: {", ".join(workflows)}.')
    return found


def only(found: list[Entry]) -> Entry:
    if len(found) > 1:
        names = ", ".join(one.automation.name for one in found)
        raise NbpError(
            f'"{found[0].workflow.name}" has several. Name one after the workflow: {names}.'
        )
    return found[0]


@contextmanager
def opened_status(project: Project) -> Iterator["Status"]:
    from notebook_platform.orchestration.automation.status import Status
    from notebook_platform.orchestration.state.instance import open_instance

    with open_instance(project) as instance:
        yield Status(instance)


@contextmanager
def status_if_any(project: Project) -> Iterator["Status | None"]:
    """`None` in a project that has never run anything, which spares loading Dagster."""
    if os.environ.get("DAGSTER_HOME") or (project.state / "dagster").exists():
        with opened_status(project) as status:
            yield status
    else:
        yield None
