"""The `workflow` task type."""

from notebook_platform.registry.models.base import Name
from notebook_platform.registry.task_types.spec import TaskSpec


class WorkflowSpec(TaskSpec[str]):
    """Another workflow to run and wait for. It gets this task's `parameters`."""

    key = "workflow"
    model = Name
    # With compute, it would hold quota that the child's own tasks need.
    accepts = frozenset(("parameters", "env"))

    @property
    def called_workflow(self) -> str:
        return self.value
