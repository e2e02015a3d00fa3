"""How features follow a run from inside its worker."""

from notebook_platform.orchestration.context.run_context import RunContext
from notebook_platform.orchestration.state.results import RunResult, TaskResult
from notebook_platform.registry.models.workflow import Task


class RunObserver:
    """The executor calls these from its one thread, so none may block for long.

    The run worker forks its steps. An observer therefore starts no thread, and does not rely on a
    file lock being released while a step that inherited it lives.
    """

    def __init__(self, run_context: RunContext) -> None:
        self.run_context = run_context

    def hold_run(self) -> str | None:
        """Why the run must still wait, if it must. Asked until every observer says `None`."""
        return None

    def run_started(self) -> None:
        """The run has left the queue. A `TaskError` here fails every task."""

    def hold_task(self, task: Task) -> str | None:
        """Why a task that is ready must still wait. `None` means that its attempt starts now.

        A `TaskError` fails the task without a retry.
        """
        return None

    def attempt_started(self, task: Task, number: int) -> None:
        """The attempt's worker has been launched."""

    def attempt_ended(self, task: Task) -> None:
        """All the attempt's processes are gone."""

    def task_ended(self, task: Task, result: TaskResult) -> None:
        """The task has its final state, whether or not it ran."""

    def tasks_ended(self) -> None:
        """Every task has. The run goes on if it holds other workflows' too."""

    def tick(self) -> None:
        """Called about once a second, also while the run waits in the queue."""

    def run_ended(self, result: RunResult) -> None:
        """The run has its final state.

        If the worker was killed, another process calls this on a fresh observer, so it can come
        twice for one run.
        """
