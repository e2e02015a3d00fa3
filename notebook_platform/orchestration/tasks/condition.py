"""Runs a `condition` task."""

from notebook_platform.base.errors import ErrorCode, TaskError
from notebook_platform.execution.attempt import Outcome
from notebook_platform.orchestration.context.references import render
from notebook_platform.orchestration.context.task_context import TaskContext
from notebook_platform.orchestration.tasks.runner import TaskRunner
from notebook_platform.registry.comparisons import compare
from notebook_platform.registry.task_types.condition import ConditionSpec
from notebook_platform.registry.values import to_text


class ConditionRunner(TaskRunner):
    asset_kind = "condition"

    def run(self, context: TaskContext) -> Outcome:
        condition = ConditionSpec.of(context.task)
        left, right = render(context, condition.left), render(context, condition.right)
        try:
            outcome = compare(left, condition.op, right)
        except ValueError as error:
            raise TaskError(
                ErrorCode.INVALID_PARAMETER,
                f"{condition} compares numbers, and {error}. Give it a number, or use EQUAL_TO.",
            ) from None
        compared = f"{left[:200]!r} {condition.op.symbol} {right[:200]!r}"
        context.dagster.log.info(f"{compared} is {to_text(outcome)}.")
        return Outcome(output={"outcome": outcome})
