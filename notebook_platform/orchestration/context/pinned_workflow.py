"""Keeps the workflow file that a run began with, for processes that load it later."""

import os
from pathlib import Path

import dagster as dg

from notebook_platform.base.atomic import write_file
from notebook_platform.orchestration.context.run_config import LoadedWorkflow, run_context_of
from notebook_platform.orchestration.context.run_context import RunContext
from notebook_platform.registry.loader import own_errors, workflow_file
from notebook_platform.registry.names import safe_name
from notebook_platform.registry.project import PROJECT_VARIABLE, Project
from notebook_platform.registry.published import is_published

_VARIABLE = "NBP_PINNED_WORKFLOWS"


def pinned_folder(project: Project, run_id: str) -> Path:
    return project.run_folder(run_id) / "workflows"


def pin(loaded: LoadedWorkflow, run_id: str) -> None:
    folder = pinned_folder(loaded.project, run_id) / safe_name(loaded.workflow.name)
    if not is_published(folder / loaded.file_name):
        write_file(folder / loaded.file_name, loaded.text)


def pinned_run_context(
    project: Project, instance: dg.DagsterInstance, run: dg.DagsterRun, name: str
) -> RunContext:
    """Returns a run's context, without parameters, for a process other than its worker."""
    pinned = pinned_folder(project, run.run_id)
    source = Project(project.root, pinned if pinned.is_dir() else None)
    file = workflow_file(source, name)
    # A mistake in platform.yaml must hold back no alert.
    workflow = file.partial if file.partial and not own_errors(source, file) else file.require()
    return run_context_of(instance, run, project, workflow)


def worker_environment(run: RunContext) -> dict[str, str]:
    """Returns the variables that make a step's process load the pinned workflow."""
    return pinned_environment(run.project, run.run_id)


def pinned_environment(project: Project, run_id: str) -> dict[str, str]:
    return {PROJECT_VARIABLE: str(project.root), _VARIABLE: str(pinned_folder(project, run_id))}


def as_this_worker_sees(project: Project, job_name: str | None = None) -> Project:
    """Returns the project. In a step's process, it reads the run's pinned workflow files."""
    folder = os.environ.get(_VARIABLE)
    if (
        folder
        and Path(folder).is_relative_to(project.runs)
        and Path(folder, job_name or "").is_dir()
    ):
        return Project(project.root, Path(folder))
    return project
