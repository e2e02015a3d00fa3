"""Lets the command that is a run's worker show the run's progress."""

from contextvars import ContextVar
from pathlib import Path

from notebook_platform.orchestration.context.run_context import RunContext
from notebook_platform.orchestration.state.results import TaskResult

_CELL_FILE = "cell"


class Progress:
    """Receives a run's progress from its executor. This base class shows nothing."""

    def run_created(self, run_context: RunContext) -> None: ...

    def waiting(self, task: str | None, reason: str) -> None: ...

    def attempt_started(self, task: str, number: int, folder: Path) -> None: ...

    def attempt_failed(self, task: str, result: TaskResult) -> None:
        """Receives an attempt's failure when another attempt will follow."""

    def task_ended(self, task: str, result: TaskResult) -> None: ...

    def refresh(self) -> None: ...


current_progress: ContextVar[Progress | None] = ContextVar("progress", default=None)


def note_cell(folder: Path, number: int, total: int) -> None:
    (folder / _CELL_FILE).write_text(f"{number}/{total}")


def current_cell(folder: Path) -> str:
    """Returns the running cell, such as `3/12`, or nothing before the first cell."""
    try:
        return (folder / _CELL_FILE).read_text()
    except OSError:
        return ""
