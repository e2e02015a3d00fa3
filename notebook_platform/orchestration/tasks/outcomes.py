"""Turns an error into an outcome, and an outcome into a task's result."""

import traceback
from dataclasses import fields
from datetime import UTC, datetime

from notebook_platform.base.errors import ErrorCode, NbpError, TaskError
from notebook_platform.execution.attempt import Outcome
from notebook_platform.orchestration.state.results import TaskResult
from notebook_platform.registry.models.workflow import Task
from notebook_platform.registry.states import TaskState


def outcome_of(error: BaseException) -> Outcome:
    # Dagster wraps what an IO manager or a resource raises.
    cause: BaseException | None = error
    while cause and not isinstance(cause, NbpError):
        cause = cause.__cause__
    if isinstance(cause, TaskError):
        return Outcome(cause.code, cause.message)
    if cause:
        return Outcome(ErrorCode.INVALID_WORKFLOW, str(cause))
    details = "".join(traceback.format_exception(error))
    return Outcome(ErrorCode.INTERNAL_ERROR, f"{type(error).__name__}: {error}", details)


def result_of(outcome: Outcome, run_id: str, attempts: int, executions: int) -> TaskResult:
    shared = {
        field.name: getattr(outcome, field.name)
        for field in fields(outcome)
        if field.name in TaskResult.model_fields
    }
    states = {None: TaskState.SUCCESS, ErrorCode.CANCELED: TaskState.CANCELED}
    return TaskResult(
        **shared | {"notebook": str(outcome.notebook) if outcome.notebook else None},
        state=states.get(outcome.error_code, TaskState.FAILED),
        outputs=outcome.published,
        ended=datetime.now(UTC),
        run_id=run_id,
        attempts=attempts,
        executions=executions,
    )


def result_line(task: Task, result: TaskResult) -> str:
    if result.error_code is None:
        return f"{task.name} succeeded" + (f": {result.message}" if result.message else ".")
    return f"{task.name}: {result.state} ({result.error_code}): {result.message}"
