"""The base class of the features that follow a run from inside its worker."""

from notebook_platform.orchestration.context.run_context import RunContext
from notebook_platform.orchestration.state.results import RunResult, TaskResult
from notebook_platform.registry.models.workflow import Task


class RunObserver:
    """Receives a run's events from the executor's one thread, so no method may block for long.

    The run worker forks its steps. An observer therefore starts no thread, and does not rely on a
    file lock being released while a step that inherited it lives.
    """

    def __init__(self, run_context: RunContext) -> None:
        self.run_context = run_context

    def hold_run(self) -> str | None:
        """Returns why the run must still wait. It is asked until every observer returns `None`."""
        return None

    def run_started(self) -> None:
        """Called when the run leaves the queue. A `TaskError` here fails every task."""

    def hold_task(self, task: Task) -> str | None:
        """Returns why a ready task must still wait, or `None` to start its attempt now.

        A `TaskError` fails the task without a retry.
        """
        return None

    def attempt_started(self, task: Task, number: int) -> None:
        """Called when the attempt's worker has been launched."""

    def attempt_ended(self, task: Task) -> None:
        """Called when all the attempt's processes are gone."""

    def task_ended(self, task: Task, result: TaskResult) -> None:
        """Called when the task has its final state, whether or not it ran."""

    def tasks_ended(self) -> None:
        """Called when all this workflow's tasks have ended. The run may hold others."""

    def tick(self) -> None:
        """Called about once a second, also while the run waits in the queue."""

    def run_ended(self, result: RunResult) -> None:
        """Called when the run has its final state.

        If the worker was killed, another process calls this on a fresh observer, so it can come
        twice for one run.
        """
