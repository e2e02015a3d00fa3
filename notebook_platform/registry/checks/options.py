"""Checks that each task's keys suit what it runs."""

from collections.abc import Iterator

from notebook_platform.base.errors import suggest
from notebook_platform.registry.findings import Finding, KeyPath, Severity
from notebook_platform.registry.models.workflow import Task, Workflow
from notebook_platform.registry.project import Project
from notebook_platform.registry.task_types import TASK_TYPES
from notebook_platform.registry.task_types.spec import PROCESS_KEYS

_GENERAL_KEYS = sorted(
    {key for kind in TASK_TYPES for key in kind.accepts} - {"arguments", "outputs", "compute"}
)
"""The keys that only some task types accept, and that do no harm on the others."""


def check(workflow: Workflow, project: Project) -> Iterator[Finding]:
    for index, task in enumerate(workflow.tasks):
        path = ("tasks", index)
        yield from _check_values(task, path, project)
        yield from _check_keys_apply(task, path)


def _check_keys_apply(task: Task, path: KeyPath) -> Iterator[Finding]:
    if task.arguments and "arguments" not in task.spec.accepts:
        message = f"Only these kinds of task take arguments: {', '.join(_types_with('arguments'))}."
        yield Finding(
            (*path, "arguments"), "misplaced-key", message, "Use parameters:.", at_key=True
        )
    if task.outputs and "outputs" not in task.spec.accepts:
        message = f'"{task.name}" is a {task.spec.key} task, which writes nothing itself.'
        hint = "Declare the output on the task that writes it."
        yield Finding((*path, "outputs"), "misplaced-key", message, hint, at_key=True)
    for key in _GENERAL_KEYS:
        if getattr(task, key) and key not in task.spec.accepts:
            message = f"{key}: has no effect on a {task.spec.key} task."
            hint = f"Remove it. It is for these kinds: {', '.join(_types_with(key))}."
            if task.spec.query and key in PROCESS_KEYS:
                hint += " It is also for SQL with dialect: databricks."
            yield Finding((*path, key), "unused-key", message, hint, Severity.WARNING, at_key=True)


def _types_with(key: str) -> list[str]:
    return [kind.key for kind in TASK_TYPES if key in kind.accepts]


def _check_values(task: Task, path: KeyPath, project: Project) -> Iterator[Finding]:
    sets = project.platform.requirements
    if task.base_requirements and task.base_requirements not in sets:
        message = f'"{task.base_requirements}" is not under requirements: in platform.yaml.'
        hint = suggest(task.base_requirements, sets)
        yield Finding((*path, "base_requirements"), "unknown-requirements", message, hint)
    for name in task.env:
        if not name or "=" in name or "\0" in name:
            message = f'"{name}" cannot be the name of an environment variable.'
            hint = "Write it as NAME: value."
            yield Finding((*path, "env", name), "bad-value", message, hint, at_key=True)
