"""Builds the system parameters of a notebook that is open in Jupyter."""

import sys
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial

from notebook_platform.base.errors import NbpError
from notebook_platform.outputs.environments import ActiveEnvironment, find_environment
from notebook_platform.outputs.input_folders import lasting_folder
from notebook_platform.outputs.input_versions import InputVersion
from notebook_platform.outputs.input_windows import partial_inputs, pickers
from notebook_platform.outputs.own_output import last_window
from notebook_platform.outputs.reader import Table, Tables, empty_folder
from notebook_platform.registry import windows
from notebook_platform.registry.models.workflow import Task, Workflow
from notebook_platform.registry.project import Project
from notebook_platform.registry.system_parameters import input_name, location_name


def development_parameters(
    project: Project,
    workflow: Workflow | None = None,
    task: Task | None = None,
    environment: str | ActiveEnvironment | None = None,
    *,
    tables: Tables | None = None,
    window: windows.Span | None = None,
) -> dict[str, str]:
    """Returns the parameters, with real inputs, and scratch locations that are never published."""
    from tempfile import mkdtemp

    if not isinstance(environment, ActiveEnvironment):
        environment = find_environment(project, environment)
    window = window or _window(Tables(environment), workflow, task)
    variables = environment.variables | window.variables
    tables = tables or development_tables(environment, workflow, task, window)
    for name in task.input_names if task else ():
        table = tables.get(name)
        folder = table.folder if table else empty_folder(tables.catalog, name)
        variables[input_name(name)] = str(lasting_folder(folder))
    scratch = environment.scratch or project.cache / "scratch"
    scratch.mkdir(parents=True, exist_ok=True)
    for output in task.outputs if task else ():
        location = mkdtemp(prefix=f"{output.key}-", dir=scratch)
        variables |= dict.fromkeys(map(location_name, output.names), location)
        variables.setdefault("location", location)
    if task is None:
        variables["location"] = mkdtemp(prefix="location-", dir=scratch)
    return variables


def development_tables(
    environment: ActiveEnvironment,
    workflow: Workflow | None,
    task: Task | None,
    window: windows.Span | None = None,
) -> Tables:
    """Returns the outputs, each with the windows that the task would read of it."""
    tables = Tables(environment, aliases=workflow.output_aliases if workflow else None)
    if workflow and task:
        window = window or _window(tables, workflow, task)
        tables.only.update(pickers(environment.project, workflow, task, window))
        for output in task.outputs:
            tables.own[output.key] = partial(tables.catalog.current, output.key)
    tables.on_read = partial(_say_where_from, environment)
    return tables


def _say_where_from(environment: ActiveEnvironment, table: Table, version: InputVersion) -> None:
    if notice := version.notice(table.name, environment.name):
        print(notice, file=sys.stderr)


def _window(tables: Tables, workflow: Workflow | None, task: Task | None) -> windows.Span:
    """Returns the window that closed last, or the last that the inputs with `windows:` reach."""
    moment = datetime.now(UTC)
    if not (workflow and workflow.window):
        return windows.day_of(moment)
    for key in partial_inputs(workflow, task) if task else ():
        if (state := tables.current(key)) and (last := last_window(state.writes)):
            covered = windows.covering(workflow, last, last)[1]
            is_whole = covered.bounds_beside(last)[1] <= last.bounds_beside(covered)[1]
            moment = min(moment, covered.end if is_whole else covered.start)
    with suppress(NbpError):
        return windows.window_of_key(workflow, str(windows.default_key(workflow, moment)))
    return windows.first_window(workflow)
