"""Runs a `script` task."""

from notebook_platform.execution.attempt import Outcome
from notebook_platform.orchestration.context.task_context import TaskContext
from notebook_platform.orchestration.tasks.process import run_process
from notebook_platform.orchestration.tasks.runner import TaskRunner


class ScriptRunner(TaskRunner):
    asset_kind = "python"

    def run(self, context: TaskContext) -> Outcome:
        return run_process(context)
