"""Finds checks of one output that would share a name."""

from collections.abc import Iterable

from notebook_platform.registry.findings import Finding
from notebook_platform.registry.models.workflow import Workflow
from notebook_platform.registry.project import Project


def check(workflow: Workflow, project: Project) -> Iterable[Finding]:
    for index, task in enumerate(workflow.tasks):
        for position, output in enumerate(task.outputs):
            keys = [one.key for one in output.checks]
            for at, key in enumerate(keys):
                if key in keys[:at]:
                    yield Finding(
                        ("tasks", index, "outputs", position, "checks", at),
                        "duplicate-check",
                        f'Two checks of "{output.name}" are called {key}.',
                        "Remove one, or give it another name:.",
                    )
