"""Finds different names that would become the same name in Dagster."""

from collections.abc import Iterator

from notebook_platform.registry.findings import Finding
from notebook_platform.registry.models.workflow import Workflow
from notebook_platform.registry.names import safe_name
from notebook_platform.registry.project import Project


def check(workflow: Workflow, project: Project) -> Iterator[Finding]:
    for keys in (("tasks",), ("schedules", "triggers")):
        first: dict[str, str] = {}
        for key in keys:
            for index, item in enumerate(getattr(workflow, key)):
                other = first.setdefault(safe_name(item.name), item.name)
                if other != item.name:
                    yield clash((key, index, "name"), item.name, other)


def clash(path: tuple[str | int, ...], name: str, other: str) -> Finding:
    """Returns the finding for two names that share a safe name."""
    message = f'"{name}" and "{other}" would both be "{safe_name(name)}" in Dagster.'
    return Finding(path, "duplicate-name", message, "Rename one of them.")
