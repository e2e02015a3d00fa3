"""Runs a `wheel` task."""

from notebook_platform.base.errors import ErrorCode, TaskError
from notebook_platform.execution.attempt import Outcome
from notebook_platform.execution.packages.task_package import local_package
from notebook_platform.orchestration.context.task_context import TaskContext
from notebook_platform.orchestration.features.pinned_code import run_code_of
from notebook_platform.orchestration.tasks.process import prepared_attempt, run_prepared
from notebook_platform.orchestration.tasks.runner import TaskRunner
from notebook_platform.registry.task_types.wheel import WheelSpec


class WheelRunner(TaskRunner):
    asset_kind = "python"

    def run(self, context: TaskContext) -> Outcome:
        attempt, code = prepared_attempt(context), run_code_of(context.run)
        if not context.task.spec.code and (folder := local_package(attempt)):
            attempt.may_run(folder)
            if code.version:
                name = WheelSpec.of(context.task).package
                raise TaskError(
                    ErrorCode.INVALID_WORKFLOW,
                    f"Version {code.version} does not hold the folder {name}, since that reads as "
                    f"a requirement. Write package: ./{name}, and publish again.",
                )
        return run_prepared(context, attempt)
