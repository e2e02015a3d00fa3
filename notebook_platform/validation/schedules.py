"""Finds the parameters that a schedule or a trigger gives, and that nothing would receive."""

from collections.abc import Iterator

from notebook_platform.base.errors import suggest
from notebook_platform.registry.checks.schedules import automations
from notebook_platform.registry.findings import Finding
from notebook_platform.registry.models.workflow import Workflow
from notebook_platform.registry.project import Project
from notebook_platform.validation.notebooks import parameter_names


def check(workflow: Workflow, project: Project) -> Iterator[Finding]:
    undeclared = [
        (path, name)
        for path, automation in automations(workflow)
        for name in automation.parameters
        if name not in workflow.parameters
    ]
    known = {*workflow.parameters, *parameter_names(workflow, project)} if undeclared else set()
    for path, name in undeclared:
        if name not in known:
            message = f'"{workflow.name}" has no parameter "{name}".'
            place = (*path, "parameters", name)
            yield Finding(place, "unknown-parameter", message, suggest(name, known), at_key=True)
