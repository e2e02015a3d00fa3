"""Finds `expect` checks that are not one SQL condition."""

from collections.abc import Iterable

from notebook_platform.outputs.checks import syntax_error
from notebook_platform.registry.findings import Finding
from notebook_platform.registry.models.workflow import Workflow
from notebook_platform.registry.project import Project


def check(workflow: Workflow, project: Project) -> Iterable[Finding]:
    for index, task in enumerate(workflow.tasks):
        for position, output in enumerate(task.outputs):
            for at, one in enumerate(output.checks):
                if one.expect and (message := syntax_error(one.expect)):
                    path = ("tasks", index, "outputs", position, "checks", at, "expect")
                    yield Finding(path, "invalid-check", message)
