"""Checks that tasks name compute resources that exist."""

from collections.abc import Iterator

from notebook_platform.base.errors import suggest
from notebook_platform.registry.findings import Finding, KeyPath, Severity
from notebook_platform.registry.models.compute import Compute
from notebook_platform.registry.models.workflow import Workflow
from notebook_platform.registry.project import Project


def check(workflow: Workflow, project: Project) -> Iterator[Finding]:
    if workflow.compute:
        yield from _check_resource(("compute",), workflow.compute, project, inherits=False)
    for index, task in enumerate(workflow.tasks):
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
