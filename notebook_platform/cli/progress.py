"""Shows a run's progress by task and cell, on standard error."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from notebook_platform.cli.results import detail, elapsed
from notebook_platform.cli.shared import STATE_COLOURS
from notebook_platform.service.progress import Progress, RunContext, current_place, current_progress
from notebook_platform.service.runs import SHORT_ID, RunResult, TaskResult

_LINE_SECONDS = 1
"""Without a terminal, a task's cell is printed at most this often."""


@dataclass
class _Running:
    folder: Path
    started: datetime = field(default_factory=lambda: datetime.now(UTC))
    printed_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    printed_place: str = ""


class _Terminal(Console):
    def on_broken_pipe(self) -> None:
        # Losing the reader of its progress is no reason to abort a run.
        self.quiet = True


class _Display(Progress):
    def __init__(self, live: Live) -> None:
        self._live = live
        self._running: dict[str, _Running] = {}
        self._width = 0

    def run_created(self, run_context: RunContext) -> None:
        self._width = min(40, max(map(len, run_context.workflow.task_by_name)))
        window = f" for {run_context.partition_key}" if run_context.partition_key else ""
        title = f"Run {run_context.run_id[:SHORT_ID]} of {run_context.workflow.name}{window}"
        self._print(Text(f"{title} (scratch)" if run_context.scratch else title, "bold"))

    def waiting(self, task: str | None, reason: str) -> None:
        self._print(self._line(task or "", "QUEUED", "", reason))

    def attempt_started(self, task: str, number: int, folder: Path) -> None:
        self._running[task] = _Running(folder)

    def attempt_failed(self, task: str, result: TaskResult) -> None:
        self._running.pop(task, None)
        self._print(
            self._line(task, "RETRYING", "", f"attempt {result.attempts}: {detail(result)}")
        )

    def task_ended(self, task: str, result: TaskResult) -> None:
        self._running.pop(task, None)
        took = elapsed(result.started, result.ended)
        self._print(self._line(task, result.state, took, detail(result)))

    def refresh(self) -> None:
        now, lines = datetime.now(UTC), []
        for task, running in self._running.items():
            place = current_place(running.folder)
            line = self._line(task, "RUNNING", elapsed(running.started, now), place)
            lines.append(line)
            is_due = (now - running.printed_at).total_seconds() >= _LINE_SECONDS
            is_new = place not in ("", running.printed_place)
            if is_due and is_new and not self._live.console.is_terminal:
                running.printed_at, running.printed_place = now, place
                self._print(line)
        if self._live.console.is_terminal:
            with suppress(OSError):
                self._live.update(Group(*lines), refresh=True)

    def _line(self, task: str, state: str, took: str, note: str) -> Text:
        colour = STATE_COLOURS.get(state, "dim")
        line = Text.assemble(
            f"  {task:<{self._width}}  ", (f"{state:<8}", colour), f" {took:>6}  {note}"
        )
        line.rstrip()
        return line

    def _print(self, line: Text) -> None:
        with suppress(OSError):
            self._live.console.print(line, soft_wrap=True)


def follow(start: Callable[[], RunResult]) -> RunResult:
    """Shows the run that `start` executes in this process."""
    # The run worker forks, so the display has no thread and leaves the streams alone.
    options = {"auto_refresh": False, "redirect_stdout": False, "redirect_stderr": False}
    live = Live(console=_Terminal(stderr=True), transient=True, **options)  # type: ignore[arg-type]
    token = current_progress.set(_Display(live))
    try:
        if live.console.is_terminal:
            live.start()
        return start()
    finally:
        live.stop()
        current_progress.reset(token)
