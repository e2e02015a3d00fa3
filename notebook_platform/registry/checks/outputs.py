"""Checks outputs, inputs, windows and environments."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise

from notebook_platform.base.errors import suggest
from notebook_platform.registry.checks.chains import find_cycle
from notebook_platform.registry.checks.schedules import automations
from notebook_platform.registry.findings import Finding, KeyPath, Severity
from notebook_platform.registry.models.outputs import IDENTIFIER, Mode
from notebook_platform.registry.models.workflow import Task, Workflow
from notebook_platform.registry.project import Project
from notebook_platform.registry.system_parameters import DATE_NAMES, TIME_NAMES, path_names

_TaskId = tuple[str, str]
"""A workflow's name and the name of one of its tasks."""


def check(workflow: Workflow, project: Project) -> Iterable[Finding]:
    yield from _check_zone(workflow)
    writers: dict[str, tuple[str, Task]] = {}
    for index, task in enumerate(workflow.tasks):
        for position, output in enumerate(task.outputs):
            path = ("tasks", index, "outputs", position)
            for own in output.names:
                if own.lower() in writers:
                    name, first = writers[own.lower()]
                    yield _collision(path, own, name, f'the task "{first.name}"')
                writers.setdefault(own.lower(), (own, task))
            if output.mode is Mode.REPLACE_RANGE and workflow.window is None:
                message = "replace_range replaces a window's data, and this workflow has no window."
                hint = "Add window: {every: day, start: ...}, or use replace or append."
                yield Finding((*path, "mode"), "needs-window", message, hint)
            for key in ("snapshot", "date_column"):
                if getattr(output, key) and workflow.window is None:
                    yield _needs_window((*path, key))
    for index, task in enumerate(workflow.tasks):
        yield from _check_inputs(workflow, task, ("tasks", index, "inputs"), writers)
        yield from _check_input_windows(workflow, task, ("tasks", index, "inputs"))
        yield from _check_shadowing(workflow, task, ("tasks", index, "parameters"))
    yield from _check_environments(workflow, project)


def _collision(path: KeyPath, name: str, other: str, owner: str) -> Finding:
    message = f'The output "{name}" is also written by {owner}'
    message += "." if name == other else f', as "{other}": names are compared in lower case.'
    return Finding(path, "duplicate-output", message, "An output has one writer. Rename one.")


def _check_zone(workflow: Workflow) -> Iterator[Finding]:
    zones = sorted({schedule.timezone for schedule in workflow.schedules})
    if workflow.window and workflow.window.timezone is None and len(zones) > 1:
        message = f"The window's time zone could be any of its schedules': {', '.join(zones)}."
        hint = "Add timezone: to the window."
        yield Finding(("window",), "ambiguous-timezone", message, hint, at_key=True)


def _check_inputs(
    workflow: Workflow, task: Task, path: KeyPath, writers: Mapping[str, tuple[str, Task]]
) -> Iterator[Finding]:
    for position, name in enumerate(task.input_names):
        writer = writers[name.lower()][1] if name.lower() in writers else task
        if not IDENTIFIER.fullmatch(name):
            message = f'"{name}" is not the name of a managed output.'
            hint = "Give a name that some task lists under outputs:."
            yield Finding((*path, position), "unknown-output", message, hint)
        elif writer is not task and writer.name not in workflow.ancestors(task.name):
            message = f'"{task.name}" reads "{name}" without waiting for "{writer.name}".'
            hint = f'Add "{writer.name}", which writes it, to depends_on.'
            yield Finding((*path, position), "not-an-ancestor", message, hint)


def _needs_window(path: KeyPath) -> Finding:
    message = f"{path[-1]}: refers to the run's window, and this workflow has no window."
    hint = (
        "Add window: {every: day, start: ...}, or remove the key. "
        "A child workflow that has a window runs its caller's."
    )
    return Finding(path, "needs-window", message, hint)


def _check_input_windows(workflow: Workflow, task: Task, path: KeyPath) -> Iterator[Finding]:
    chosen: dict[str, str] = {}
    for position, one in enumerate(task.inputs):
        key, place = workflow.output_key(one.name), (*path, position)
        if chosen.setdefault(key, one.windows) != one.windows:
            message = f'"{one.name}" is listed twice, with different windows.'
            yield Finding(place, "input-windows", message, "A task sees it in one way. Keep one.")
        elif one.windows != "all" and workflow.window is None:
            yield _needs_window((*place, "windows"))
        elif one.windows == "current" and any(output.key == key for output in task.outputs):
            message = f'"{task.name}" is about to write the current window of "{one.name}".'
            hint = "Remove windows:. A task sees the earlier windows of its own output."
            yield Finding((*place, "windows"), "input-windows", message, hint)


def _check_shadowing(workflow: Workflow, task: Task, path: KeyPath) -> Iterator[Finding]:
    """Reports parameters that hide a system parameter, which would lose or misfile data."""
    reserved = path_names(task) | {*(DATE_NAMES + TIME_NAMES if workflow.window else ())}
    for place, names in ((("parameters",), workflow.parameters), (path, task.parameters)):
        for name in sorted(reserved & names.keys()):
            source = "the window" if name in DATE_NAMES + TIME_NAMES else f'"{task.name}"'
            message = f'The parameter "{name}" hides the system parameter of {source}.'
            hint = "Remove it, or give it another name."
            yield Finding((*place, name), "reserved-parameter", message, hint, at_key=True)


def _check_environments(workflow: Workflow, project: Project) -> Iterator[Finding]:
    for path, automation in automations(workflow):
        name, known = automation.environment, project.platform.environments
        if name is None and len(known) > 1:
            kind = type(automation).__name__.lower()
            message = f"There are several environments, so each {kind} must name its own."
            hint = f"Add environment: with one of: {', '.join(known)}."
            yield Finding(path, "missing-environment", message, hint)
        elif name is not None and name not in known:
            message = f'The environment "{name}" is not in platform.yaml.'
            hint = suggest(name, known) if known else "Add it there, under environments:."
            yield Finding((*path, "environment"), "unknown-environment", message, hint)


def check_across_workflows(
    workflows: Mapping[str, Workflow], project: Project
) -> Iterable[tuple[str, Finding]]:
    writers: dict[str, list[tuple[_TaskId, str, KeyPath]]] = defaultdict(list)
    for name, workflow in workflows.items():
        for index, task in enumerate(workflow.tasks):
            for position, output in enumerate(task.outputs):
                path = ("tasks", index, "outputs", position)
                writers[output.key].append(((name, task.name), output.name, path))
    for declarations in writers.values():
        for (name, _), written, place in declarations:
            if other := next((one for one in declarations if one[0][0] != name), None):
                yield name, _collision(place, written, other[1], f'the workflow "{other[0][0]}"')

    reads: dict[tuple[_TaskId, _TaskId], KeyPath] = {}
    for name, workflow in workflows.items():
        for index, task in enumerate(workflow.tasks):
            for position, read in enumerate(task.input_names):
                path = ("tasks", index, "inputs", position)
                if (key := workflow.output_key(read)) in writers:
                    writer = writers[key][0][0]
                    if writer[0] != name:
                        reads[writer, (name, task.name)] = path
                elif IDENTIFIER.fullmatch(read):
                    # Another project may publish it to the same storage.
                    message = f'No task of this project writes "{read}".'
                    hint = suggest(read, (declarations[0][1] for declarations in writers.values()))
                    yield name, Finding(path, "unknown-output", message, hint, Severity.WARNING)
    yield from _check_cycles(workflows, reads)


def _check_cycles(
    workflows: Mapping[str, Workflow], reads: dict[tuple[_TaskId, _TaskId], KeyPath]
) -> Iterator[tuple[str, Finding]]:
    """Reports cycles through inputs. One of them would keep Dagster from loading the project."""
    involved = {node[0] for edge in reads for node in edge}
    edges = {
        ((name, upstream), (name, task.name))
        for name in involved
        for task in workflows[name].tasks
        for upstream in task.upstreams
    } | reads.keys()
    while cycle := find_cycle((after, [before]) for before, after in sorted(edges)):
        shown = " -> ".join("/".join(node) for node in cycle)
        steps = list(pairwise(cycle))
        crossing = [edge for edge in steps if edge in reads]
        edges -= set(crossing or steps)
        for edge in crossing:
            hint = "Remove one of these inputs. SQL and Spark can read a table that is not listed."
            yield edge[1][0], Finding(reads[edge], "cycle", f"Inputs form a cycle: {shown}.", hint)
