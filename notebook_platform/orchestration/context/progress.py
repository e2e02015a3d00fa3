"""Lets the command that is a run's worker show the run's progress."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from notebook_platform.orchestration.context.run_context import RunContext
from notebook_platform.orchestration.state.results import TaskResult

_CELL_FILE = "cell"
_RUNNING_FOLDER = "running"
_NAMED_ITERATIONS = 3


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


@contextmanager
def iteration_noted(loop_folder: Path, number: int, folder: Path) -> Iterator[None]:
    """Lists an iteration, and the folder of its attempt, as running within the block."""
    note = loop_folder / _RUNNING_FOLDER / str(number)
    note.parent.mkdir(exist_ok=True)
    note.write_text(str(folder.relative_to(loop_folder)))
    try:
        yield
    finally:
        note.unlink(missing_ok=True)


def current_place(folder: Path) -> str:
    """Returns where an attempt is, such as `cell 3/12`, or nothing before its first cell."""
    if cell := _text_of(folder / _CELL_FILE):
        return f"cell {cell}"
    notes = sorted((folder / _RUNNING_FOLDER).glob("*"), key=lambda note: int(note.name))
    places = []
    for note in notes[:_NAMED_ITERATIONS]:
        cell = (inner := _text_of(note)) and _text_of(folder / inner / _CELL_FILE)
        places.append(f"iteration {note.name}" + (cell and f", cell {cell}"))
    more = len(notes) - len(places)
    return "; ".join(places) + (f"; and {more} more" if more else "")


def _text_of(file: Path) -> str:
    try:
        return file.read_text()
    except OSError:
        return ""
