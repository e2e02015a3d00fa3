"""Mistakes in branches, loops and calls of other workflows."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from notebook_platform.base.errors import suggest
from notebook_platform.registry.checks.chains import calls_among, shortest_chain
from notebook_platform.registry.checks.references import check_text
from notebook_platform.registry.comparisons import as_number
from notebook_platform.registry.findings import Finding, KeyPath, Severity
from notebook_platform.registry.loops import loop_items
from notebook_platform.registry.models.control import Condition, Loop
from notebook_platform.registry.models.outputs import Mode
from notebook_platform.registry.models.workflow import Task, Workflow
from notebook_platform.registry.project import Project
from notebook_platform.registry.references import find_references, texts_in


def check(workflow: Workflow, project: Project) -> Iterable[Finding]:
    for index, task in enumerate(workflow.tasks):
        path = ("tasks", index)
        if task.condition:
            yield from _check_condition(workflow, task, task.condition, path)
        if task.for_each:
            yield from _check_loop(workflow, task, task.for_each, path)
        if task.workflow == workflow.name:
            yield _cycle(index, [workflow.name, workflow.name])


def _check_condition(
    workflow: Workflow, task: Task, condition: Condition, path: KeyPath
) -> Iterator[Finding]:
    for side, text in (("left", condition.left), ("right", condition.right)):
        place = (*path, "condition", side)
        yield from check_text(workflow, task, place, text)
        if condition.op.is_numeric and not find_references(text):
            try:
                as_number(text)
            except ValueError as error:
                message = f"{condition.op} compares numbers, and {error}."
                yield Finding(place, "bad-value", message, "Write a number, such as 0.5.")
    if task.for_each:
        message = "A condition has one outcome, so it cannot loop."
        hint = "Put the condition in another workflow, and loop over a call of that."
        yield Finding((*path, "for_each"), "misplaced-key", message, hint, at_key=True)


def _check_loop(workflow: Workflow, task: Task, loop: Loop, path: KeyPath) -> Iterator[Finding]:
    loops = (other.for_each for other in workflow.tasks if other is not task and other.for_each)
    if loop.alias and (
        loop.alias in workflow.task_by_name or any(other.alias == loop.alias for other in loops)
    ):
        message = f'The alias "{loop.alias}" also names a task or another loop.'
        yield Finding((*path, "for_each", "alias"), "bad-value", message, "Choose another.")
    place = (*path, "for_each", "inputs")
    # Outside its loop, the task has no {{input}}.
    outside = task.model_copy(update={"for_each": None})
    for inner, text in texts_in(loop.inputs, place):
        yield from check_text(workflow, outside, inner, text)
    if not (isinstance(loop.inputs, str) and find_references(loop.inputs)):
        try:
            loop_items(loop.inputs)
        except ValueError as error:
            hint = "Write a shorter list." if "limit" in str(error) else "Write a list: [a, b]."
            yield Finding(place, "bad-value", f"The loop cannot start: {error}.", hint)


def check_together(
    workflows: Mapping[str, Workflow], project: Project
) -> Iterable[tuple[str, Finding]]:
    calls = calls_among(workflows)
    for name, workflow in workflows.items():
        for index, task in enumerate(workflow.tasks):
            if task.workflow is None or task.workflow == name:
                continue
            if task.workflow not in workflows:
                message = f'"{task.name}" runs "{task.workflow}", which is missing or has mistakes.'
                hint = suggest(task.workflow, workflows.keys() - {name})
                yield name, Finding(("tasks", index, "workflow"), "unknown-workflow", message, hint)
                continue
            if back := shortest_chain(calls, task.workflow, name):
                yield name, _cycle(index, [name, *back])
            for found in overwrites_in_loop(task, workflows[task.workflow]):
                yield name, replace(found, path=("tasks", index, "for_each"))
            missing = [
                key
                for key, parameter in workflows[task.workflow].parameters.items()
                if parameter.is_required and key not in task.parameters | workflow.parameters
            ]
            if missing:
                message = f'"{task.workflow}" needs a value for {", ".join(missing)}.'
                hint = "Give it under this task's parameters."
                path = ("tasks", index, "workflow")
                yield name, Finding(path, "missing-parameter", message, hint)


def overwrites_in_loop(task: Task, child: Workflow) -> Iterator[Finding]:
    """An error where no later task of the child could use an item's data before it is replaced."""
    for writer in child.tasks if task.for_each else ():
        is_followed = any(writer.name in other.upstreams for other in child.tasks)
        for output in writer.outputs:
            if not writer.disabled and output.mode_with(child.window) is not Mode.APPEND:
                yield Finding(
                    (),
                    "loop-replaces-output",
                    f'Each iteration replaces "{output.name}" of "{child.name}", so only the last '
                    "item's data would stay.",
                    f"Declare it as {{name: {output.name}, mode: append}}.",
                    Severity.WARNING if is_followed else Severity.ERROR,
                    at_key=True,
                )


def _cycle(index: int, names: list[str]) -> Finding:
    message = f"Workflows run each other in a cycle: {' -> '.join(names)}."
    return Finding(("tasks", index, "workflow"), "cycle", message, "Remove one of these calls.")
