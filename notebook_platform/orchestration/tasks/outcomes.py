"""Turns an error into an outcome, and an outcome into a task's result."""

import json
import traceback
from collections.abc import Iterable
from dataclasses import fields, replace
from datetime import UTC, datetime

from notebook_platform.base.errors import ErrorCode, NbpError, TaskError
from notebook_platform.execution.attempt import Outcome
from notebook_platform.execution.redaction import REDACTED
from notebook_platform.execution.secrets import value_redactor_of
from notebook_platform.orchestration.context.references import HELD_SECRET
from notebook_platform.orchestration.context.task_context import TaskContext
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


def without_secrets(context: TaskContext, outcome: Outcome) -> Outcome:
    """Redacts what later tasks compute with, and marks what changed so that none reads it."""
    redactor = value_redactor_of(context.run.project)
    if not redactor.secrets:
        return outcome
    values, exit_value = redactor.data([outcome.values, outcome.exit_value])
    changed = [
        key for key, value in outcome.values.items() if _differ(values.get(key, value), value)
    ]
    if changed or exit_value != outcome.exit_value:
        context.dagster.log.info(
            f"A task value or the exit value held a secret, which now reads {REDACTED}. "
            "A later task that needs the secret can read it with dbutils.secrets.get."
        )
    # The members' own names are the platform's, and a secret may be a plain word.
    output = {member: redactor.data(value) for member, value in outcome.output.items()}
    if _differ(output, outcome.output):
        output[HELD_SECRET] = True
    return replace(
        outcome,
        values=values,
        redacted_values=[*outcome.redacted_values, *changed],
        exit_value=exit_value,
        output=output,
    )


def _differ(one: object, other: object) -> bool:
    # As text, NaN equals itself and a tuple equals its list.
    return json.dumps(one, default=str) != json.dumps(other, default=str)


def held_secret(results: Iterable[TaskResult]) -> dict[str, bool]:
    """Returns the mark for an output that is made of these results, if one of them was redacted."""
    is_marked = any(
        one.redacted_values or HELD_SECRET in one.output or REDACTED in (one.exit_value or "")
        for one in results
    )
    return {HELD_SECRET: True} if is_marked else {}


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
