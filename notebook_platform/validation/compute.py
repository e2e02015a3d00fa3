"""Checks that each task fits its quota, and that `spark:` leaves its size to `compute:`."""

from collections.abc import Iterator

from notebook_platform.base.errors import ErrorCode, TaskError
from notebook_platform.compute.quota import excess
from notebook_platform.compute.resolver import WrongResource, specify
from notebook_platform.compute.spark_settings import SIZING_KEYS
from notebook_platform.registry.findings import Finding, KeyPath, Severity
from notebook_platform.registry.models.workflow import Workflow
from notebook_platform.registry.project import Project


def check(workflow: Workflow, project: Project) -> Iterator[Finding]:
    if project.platform_file.errors:
        return
    for index, task in enumerate(workflow.tasks):
        path: KeyPath = ("tasks", index, "compute") if task.compute else ("compute",)
        try:
            spec = specify(project, workflow, task)
        except WrongResource as error:
            yield Finding(path, "bad-value", error.message)
            continue
        except TaskError as error:
            # The registry's own check reports a wrong resource.
            if error.code is ErrorCode.INVALID_NOTEBOOK:
                yield Finding(("tasks", index, task.spec.key), "bad-value", error.message)
            continue
        if spec is None or task.disabled:
            continue
        if spec.resource.kind == "ray" and task.python:
            message = (
                f'python: has no effect on "{spec.resource_name}", whose own Python runs the job.'
            )
            hint = "Remove it, and list the packages under requirements:."
            yield Finding(("tasks", index, "python"), "misplaced-key", message, hint, at_key=True)
        if problem := excess(spec):
            message = f'{ErrorCode.QUOTA_EXCEEDED}: task "{task.name}" {problem[0]}'
            yield Finding(path, "quota-exceeded", message, problem[1])
        for key in (key for key in task.spark if key in SIZING_KEYS):
            message = f"{key} has no effect, because compute: decides it."
            hint = "Remove it, and set the size under compute:."
            path = ("tasks", index, "spark", key)
            yield Finding(path, "unused-setting", message, hint, Severity.WARNING, at_key=True)
