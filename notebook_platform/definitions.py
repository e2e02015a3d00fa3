"""This is the project's code location: `dagster dev -m notebook_platform.definitions`."""

import os
import sys
from pathlib import Path

import dagster as dg

from notebook_platform.base.collector import collect_seldom
from notebook_platform.base.errors import NbpError
from notebook_platform.dagster_compat.notebooks import relocate_notebooks
from notebook_platform.dagster_compat.repository import lazy_repository
from notebook_platform.orchestration.defs.jobs import build_definitions, build_job
from notebook_platform.registry.loader import workflow_names
from notebook_platform.registry.names import safe_name
from notebook_platform.registry.project import (
    PROJECT_VARIABLE,
    Project,
    find_project,
    nearest_project,
)

# While it imports this module, Dagster has the location's working_directory first on the path.
_WORKING_DIRECTORY = Path(sys.path[0])


def load_definitions(
    project: str | Path, executor: dg.ExecutorDefinition = dg.multi_or_in_process_executor
) -> dg.Definitions:
    """Returns a project's assets, jobs, schedules and sensors, for `Definitions.merge`.

    Merged definitions have one default executor, so pass yours here. It executes every run that
    holds no task.

    The call patches Dagster in this process, in ways that change no result of your own jobs:
    a workflow's run is planned from its latest tasks, the web UI may show the notebooks in the
    project's folder, and Dagster's SQLite storage reuses its engines and migration scripts, and
    waits longer for a busy table.
    """
    return _build(find_project(Path(project)), executor)


def _build(project: Project, executor: dg.ExecutorDefinition | None = None) -> dg.Definitions:
    definitions = build_definitions(project, executor)
    relocate_notebooks(project.relocated)
    return definitions


def _project() -> Project:
    is_named = os.environ.get(PROJECT_VARIABLE)
    return (None if is_named else nearest_project(_WORKING_DIRECTORY)) or find_project()


def _everything() -> dg.Definitions:
    # Definitions are millions of lasting objects, which the collector would keep rescanning.
    collect_seldom()
    return _build(_project())


def _job(name: str) -> dg.JobDefinition | None:
    try:
        return None if name.startswith("__") else build_job(_project(), name)
    except NbpError:
        return None


def _job_names() -> list[str]:
    return [safe_name(name) for name in workflow_names(_project())]


defs = lazy_repository(_everything, _job, _job_names)
