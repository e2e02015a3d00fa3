"""Checks branches, loops and calls of other workflows."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from notebook_platform.base.errors import suggest
from notebook_platform.registry.checks.chains import calls_among, shortest_chain
from notebook_platform.registry.environment_parameters import names_anywhere
from notebook_platform.registry.findings import Finding, KeyPath, Severity
from notebook_platform.registry.loops import loop_items
from notebook_platform.registry.models.control import Loop
from notebook_platform.registry.models.outputs import Mode
from notebook_platform.registry.models.workflow import Task, Workflow
from notebook_platform.registry.project import Project
from notebook_platform.registry.references import find_references


def check(workflow: Workflow, project: Project) -> Iterable[Finding]:
    for index, task in enumerate(workflow.tasks):
        path = ("tasks", index)
        for found in task.spec.check():
            yield found.under(*path, task.spec.key)
        if task.for_each:
            yield from _check_loop(workflow, task, task.for_each, path)
        if task.spec.called_workflow == workflow.name:
            yield cycle_of_calls((*path, task.spec.key), [workflow.name, workflow.name])


def _check_loop(workflow: Workflow, task: Task, loop: Loop, path: KeyPath) -> Iterator[Finding]:
    if task.spec.has_outcome:
        message = f"A {task.spec.key} has one outcome, so it cannot loop."
        hint = f"Put the {task.spec.key} in another workflow, and loop over a call of that."
        yield Finding((*path, "for_each"), "misplaced-key", message, hint, at_key=True)
    loops = (other.for_each for other in workflow.tasks if other is not task and other.for_each)
    if loop.alias and (
        loop.alias in workflow.task_by_name or any(other.alias == loop.alias for other in loops)
    ):
        message = f'The alias "{loop.alias}" also names a task or another loop.'
        yield Finding((*path, "for_each", "alias"), "bad-value", message, "Choose another.")
    place = (*path, "for_each", "inputs")
    if not (isinstance(loop.inputs, str) and find_references(loop.inputs)):
        try:
            loop_items(loop.inputs)
        except ValueError as error:
            hint = "Write a shorter list." if "limit" in str(error) else "Write a list: [a, b]."
            yield Finding(place, "bad-value", f"The loop cannot start: {error}.", hint)


def check_across_workflows(
    workflows: Mapping[str, Workflow], project: Project
) -> Iterable[tuple[str, Finding]]:
    calls = calls_among(workflows)
    for name, workflow in workflows.items():
        for index, task in enumerate(workflow.tasks):
            called, path = task.spec.called_workflow, ("tasks", index, task.spec.key)
            if called is None or called == name:
                continue
            if called not in workflows:
                message = f'"{task.name}" runs "{called}", which is missing or has mistakes.'
                hint = suggest(called, workflows.keys() - {name})
                yield name, Finding(path, "unknown-workflow", message, hint)
                continue
            if back := shortest_chain(calls, called, name):
                yield name, cycle_of_calls(path, [name, *back])
            for found in overwrites_in_loop(task, workflows[called]):
                yield name, replace(found, path=("tasks", index, "for_each"))
            platform = project.platform_file.partial
            given = {*task.parameters, *workflow.parameters}
            given |= names_anywhere(platform) if platform else set()
            missing = [
                key
                for key, parameter in workflows[called].parameters.items()
                if parameter.is_required and key not in given
            ]
            if missing:
                message = f'"{called}" needs a value for {", ".join(missing)}.'
                hint = "Give it under this task's parameters."
                yield name, Finding(path, "missing-parameter", message, hint)


def overwrites_in_loop(task: Task, child: Workflow) -> Iterator[Finding]:
    """Reports each output of a looped child workflow that every iteration would replace."""
    # It is only a warning where a later task of the child can use the data before it is replaced.
    for writer in child.tasks if task.for_each else ():
        is_followed = any(writer.name in other.upstreams for other in child.tasks)
        for output in writer.outputs:
            if not writer.disabled and output.mode not in (Mode.APPEND, Mode.MERGE):
                yield Finding(
                    (),
                    "loop-replaces-output",
                    f'Each iteration replaces "{output.name}" of "{child.name}", so only the last '
                    "item's data would stay.",
                    f"Declare it as {{name: {output.name}, mode: append}}.",
                    Severity.WARNING if is_followed else Severity.ERROR,
                    at_key=True,
                )


def cycle_of_calls(path: KeyPath, names: list[str]) -> Finding:
    message = f"Workflows run each other in a cycle: {' -> '.join(names)}."
    return Finding(path, "cycle", message, "Remove one of these calls.")
