"""Builds the system parameters of a notebook that is open in Jupyter."""

from contextlib import suppress
from datetime import UTC, datetime

from notebook_platform.base.errors import NbpError
from notebook_platform.outputs.environments import find_environment
from notebook_platform.outputs.input_folders import lasting_folder
from notebook_platform.outputs.reader import Tables
from notebook_platform.outputs.views import view_of
from notebook_platform.registry import windows
from notebook_platform.registry.models.workflow import Task, Workflow
from notebook_platform.registry.project import Project
from notebook_platform.registry.system_parameters import input_name, location_name


def development_parameters(
    project: Project,
    workflow: Workflow | None = None,
    task: Task | None = None,
    environment: str | None = None,
) -> dict[str, str]:
    """Returns the parameters, with real inputs, and scratch locations that are never published."""
    from tempfile import mkdtemp

    active = find_environment(project, environment)
    span = windows.day_of(datetime.now(UTC))
    if workflow and workflow.window:
        span = windows.first_window(workflow)
        with suppress(NbpError):
            span = windows.window_of_key(workflow, str(windows.default_key(workflow)))
    variables = active.variables | span.variables
    tables = Tables(active, aliases=workflow.output_aliases if workflow else None)
    for name in task.input_names if task else ():
        table = tables.get(name)
        folder = table.folder if table else view_of(tables.catalog, name, (), ())
        variables[input_name(name)] = str(lasting_folder(folder))
    scratch = project.cache / "scratch"
    scratch.mkdir(parents=True, exist_ok=True)
    for output in task.outputs if task else ():
        location = mkdtemp(prefix=f"{output.key}-", dir=scratch)
        variables |= dict.fromkeys(map(location_name, output.names), location)
        variables.setdefault("location", location)
    if task is None:
        variables["location"] = mkdtemp(prefix="location-", dir=scratch)
    return variables
