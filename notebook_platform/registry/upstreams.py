"""Finds the workflow or the task that a name in a trigger's `after` refers to."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from notebook_platform.registry.models.workflow import Workflow


@dataclass(frozen=True)
class Upstream:
    workflow: Workflow
    task: str | None


def readings(name: str) -> Iterator[tuple[str, str | None]]:
    """Yields each way to split a name into a workflow and a task, since both may hold dots."""
    yield name, None
    for index in reversed(range(len(name))):
        if name[index] == ".":
            yield name[:index], name[index + 1 :]


def find_upstream(name: str, lookup: Callable[[str], Workflow | None]) -> Upstream | None:
    for workflow_name, task in readings(name):
        workflow = lookup(workflow_name)
        if workflow and (task is None or task in workflow.task_by_name):
            return Upstream(workflow, task)
    return None
