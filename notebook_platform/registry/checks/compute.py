"""Checks that tasks name compute resources that exist, and leave the choice of GPUs to them."""

from collections.abc import Iterator

from notebook_platform.base.errors import suggest
from notebook_platform.registry.findings import Finding, KeyPath, Severity
from notebook_platform.registry.models.compute import (
    GPU_ORDER,
    GPU_ORDER_VARIABLE,
    GPU_VARIABLE,
    Compute,
    has_gpu_quota,
)
from notebook_platform.registry.models.workflow import Task, Workflow
from notebook_platform.registry.project import Project

_HARMLESS_VALUES = {GPU_VARIABLE: ("", "-1"), GPU_ORDER_VARIABLE: (GPU_ORDER,)}


def check(workflow: Workflow, project: Project) -> Iterator[Finding]:
    if workflow.compute:
        yield from _check_resource(("compute",), workflow.compute, project, inherits=False)
    for index, task in enumerate(workflow.tasks):
        if "env" in task.spec.accepts:
            yield from _check_env(("tasks", index, "env"), task, project)
        if task.compute is None:
            continue
        path: KeyPath = ("tasks", index, "compute")
        if "compute" in task.spec.accepts:
            inherits = workflow.compute is not None
            yield from _check_resource(path, task.compute, project, inherits=inherits)
        else:
            message = f"A {task.spec.key} task uses no compute, so this has no effect."
            hint = "Remove it. A child workflow sets its own."
            yield Finding(path, "unused-compute", message, hint, Severity.WARNING, at_key=True)


def _check_env(path: KeyPath, task: Task, project: Project) -> Iterator[Finding]:
    for name, harmless in _HARMLESS_VALUES.items():
        if name not in task.env or task.env[name] in harmless or project.platform_file.errors:
            continue
        if has_gpu_quota(project.platform.compute):
            message = f"{name} would choose GPUs around the quota in platform.yaml."
            hint = "Remove it, and ask for GPUs with compute: {gpu: 1}."
            yield Finding((*path, name), "bad-value", message, hint, at_key=True)


def _check_resource(
    path: KeyPath, compute: Compute, project: Project, *, inherits: bool
) -> Iterator[Finding]:
    if project.platform_file.errors:
        return
    known = project.platform.compute
    if compute.resource is None:
        if len(known) > 1 and not inherits:
            message = "platform.yaml has several compute resources, and this names none."
            hint = f"Add resource: with one of: {', '.join(known)}."
            yield Finding(path, "missing-key", message, hint)
    elif compute.resource not in known:
        message = f'Compute "{compute.resource}" is not in platform.yaml.'
        hint = f"{suggest(compute.resource, known)} Or add it under compute: there."
        yield Finding((*path, "resource"), "unknown-compute", message, hint)
