"""Shows the progress of a run on a server, on standard error."""

import click

from notebook_platform.cli.results import detail, elapsed
from notebook_platform.registry.states import TaskState
from notebook_platform.service.runs import SHORT_ID, Run


class RemoteProgress:
    """Prints a line whenever a task's state or attempt has changed since the last look."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._shown: dict[str, tuple[TaskState, int]] | None = None

    def show(self, run: Run) -> None:
        if self._shown is None:
            window = f" for {run.window}" if run.window else ""
            click.echo(
                f"Run {run.run_id[:SHORT_ID]} of {run.workflow}{window}: {self._url}", err=True
            )
            self._shown = {}
        width = max(map(len, run.tasks), default=0)
        for name, task in run.tasks.items():
            if (now := (task.state, task.attempts)) != self._shown.get(
                name, (TaskState.PENDING, 0)
            ):
                self._shown[name] = now
                took = elapsed(task.started, task.ended) if task.state.is_final else ""
                line = f"  {name:<{width}}  {task.state:<8} {took:>6}  {detail(task)}"
                click.echo(line.rstrip(), err=True)
