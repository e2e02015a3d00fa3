"""Checks dynamic references before anything runs."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Any

from notebook_platform.base.errors import suggest
from notebook_platform.registry.environment_secrets import environments_with
from notebook_platform.registry.findings import Finding, KeyPath, Severity
from notebook_platform.registry.models.workflow import Task, Workflow
from notebook_platform.registry.project import Project
from notebook_platform.registry.references import (
    OLDER_NAMES,
    ROOTS,
    Moment,
    Reference,
    find_references,
)

# In a shape, `None` ends a path, and `_ANY` takes members that only a run can know.
_ANY = "*"
_TIME = dict.fromkeys(Moment(datetime.now(UTC)).members())
_TRIGGER = {
    "type": None,
    "time": _TIME,
    "after": dict.fromkeys(("run_id", "reason")),
    "file_arrival": {"location": None, "files": _ANY, "count": None},
    "table_update": _ANY,
}
_TASK = dict.fromkeys(("name", "run_id", "execution_count", "notebook_path"))
_UPSTREAM = _TASK | {"result_state": None, "error_code": None, "values": _ANY, "output": _ANY}
_OPENING = re.compile(r"\{\{\s*\(?\s*(\w+)")


def check(workflow: Workflow, project: Project) -> Iterator[Finding]:
    for name, parameter in workflow.parameters.items():
        if parameter.has_references:
            yield from check_text(
                workflow, None, ("parameters", name, "default"), parameter.default
            )
    for index, task in enumerate(workflow.tasks):
        for inner, text in task.texts():
            path, takes_secret = ("tasks", index, *inner), inner[0] in task.spec.secret_keys
            if takes_secret and len(inner) == 2 and (secret := _whole_secret(text)):
                yield from _check_secret(project, path, secret)
            elif inner[0] == "for_each":
                # Outside its loop, the task has no {{input}}.
                outside = task.model_copy(update={"for_each": None})
                yield from check_text(workflow, outside, path, text)
            else:
                yield from check_text(workflow, task, path, text)


def check_text(
    workflow: Workflow, task: Task | None, path: KeyPath, text: str
) -> Iterator[Finding]:
    """Checks a text of a task or, with no task, a parameter's default."""
    references = find_references(text)
    for reference in references:
        if problem := _reference_error(workflow, task, reference):
            yield Finding(path, *problem, offset=reference.start)
    starts = {reference.start for reference in references}
    for opening in _OPENING.finditer(text):
        hint = suggest(opening[1], ROOTS)
        if opening.start() not in starts and hint.startswith("Did you mean"):
            message = "These braces are not a reference, so they stay as text."
            hint = "Close them, and put dots between the names." if opening[1] in ROOTS else hint
            yield Finding(path, "not-a-reference", message, hint, Severity.WARNING, opening.start())


def _whole_secret(text: str) -> Reference | None:
    whole = (found for found in find_references(text) if found.end - found.start == len(text))
    return next((found for found in whole if found.path[0] == "secrets"), None)


def _check_secret(project: Project, path: KeyPath, reference: Reference) -> Iterator[Finding]:
    _, scope, key = reference.path
    platform = project.platform
    if key not in platform.secrets.get(scope, {}) and not environments_with(platform, scope, key):
        message = f'The secret "{scope}/{key}" is not in platform.yaml, so this task will fail.'
        hint = f"Add it as secrets: {{{scope}: {{{key}: {{env: VARIABLE}}}}}}."
        yield Finding(path, "unknown-secret", message, hint, Severity.WARNING)


def _reference_error(
    workflow: Workflow, task: Task | None, reference: Reference
) -> tuple[str, str, str] | None:
    root, *rest = reference.path
    if root == "secrets":
        message = (
            f"{reference} must be the whole value of a notebook's or script's parameter or env."
        )
        return "bad-reference", message, "Elsewhere, read it with dbutils.secrets.get."
    if task and root == "input" and task.for_each is None:
        return "bad-reference", f"{reference} has a value only in a loop.", "Add for_each:."
    if task and root == "tasks" and rest:
        if rest[0] not in workflow.task_by_name:
            message = f'{reference} names the task "{rest[0]}", which does not exist.'
            return "unknown-task", message, suggest(rest[0], workflow.task_by_name)
        if rest[0] not in task.upstreams and rest[0] not in workflow.ancestors(task.name):
            message = f'{reference} names "{rest[0]}", which is not an ancestor of "{task.name}".'
            return "not-an-ancestor", message, f'Add "{rest[0]}" to its depends_on.'

    shape: Any = _shape(workflow, task, rest[:1])
    for depth, member in enumerate(reference.path):
        # A parameter's name may hold dots.
        remainder = ".".join(reference.path[depth:])
        if shape == _ANY or (shape and not isinstance(shape.get(remainder, {}), dict)):
            return None
        if not shape or member not in shape:
            holder = ".".join(reference.path[:depth]) or "a parameter's default"
            hint = suggest(member, shape) if shape else f'Remove "{member}".'
            return "bad-reference", f'{reference} is not valid: {holder} has no "{member}".', hint
        shape = shape[member]
    return "bad-reference", f"{reference} is incomplete.", f"Add one of: {', '.join(shape)}."


def _shape(workflow: Workflow, task: Task | None, upstream: list[str]) -> dict[str, Any]:
    job = dict.fromkeys(("id", "name", "run_id", "repair_count"))
    job_shape: dict[str, Any] = job | {"start_time": _TIME, "trigger": _TRIGGER}
    shape = {
        "job": job_shape,
        "workflow": job_shape,
        "workspace": dict.fromkeys(("id", "url", "file_path")),
    }
    if task is None:
        return shape | dict.fromkeys(("job_id", "parent_run_id"))
    job_shape["parameters"] = dict.fromkeys(workflow.parameters, _ANY)
    return {
        **shape,
        **dict.fromkeys(OLDER_NAMES),
        "task": _TASK,
        "tasks": dict.fromkeys(upstream or task.upstreams, _UPSTREAM),
        "backfill": _TIME,
        "input": _ANY,
    }
