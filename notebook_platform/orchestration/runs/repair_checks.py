"""Refuses a re-execution whose kept results would not fit its new ones."""

from notebook_platform.base.errors import ErrorCode, TaskError
from notebook_platform.orchestration.state import tags
from notebook_platform.orchestration.state.history import History, WorkflowRecord
from notebook_platform.registry.models.workflow import Workflow
from notebook_platform.registry.states import TaskState


def check_kept(history: History, workflow: Workflow, record: WorkflowRecord) -> None:
    if not record.not_planned:
        return
    if then := last_accepted(history.earlier, workflow.name):
        for key in ("environment", "window"):
            if (before := getattr(then, key)) != (now := getattr(record, key)):
                raise TaskError(
                    ErrorCode.INVALID_WORKFLOW,
                    f"The run's {key} was {before or 'none'}, and its repair's would be "
                    f"{now or 'none'}. Undo that change, or start a new run.",
                )
    if history.run.tags.get(tags.FROM_ASSET_FAILURE) == "true":
        planned = set(record.tasks) - set(record.not_planned)
        for name in sorted(workflow.with_descendants(planned) - planned):
            kept = history.before(workflow.name, name)
            if kept and kept.state is TaskState.SUCCESS:
                raise TaskError(
                    ErrorCode.INVALID_WORKFLOW,
                    f'"From asset failure" would keep "{name}", though a task before it runs '
                    'again. Re-execute the earlier run "From failure", or use `nbp repair`.',
                )


def last_accepted(history: History | None, workflow: str) -> WorkflowRecord | None:
    """Returns the latest record of a run that was not refused: this run or one that it repairs."""
    # A run that was refused has no environment on record.
    while history:
        if (record := history.workflows.get(workflow)) and record.environment:
            return record
        history = history.earlier
    return None
