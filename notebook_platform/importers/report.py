"""The report of an import: the jobs that were imported or refused, and the notes on them."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum


class Refusal(Exception):
    """One job cannot be imported. The message gives the cause and the remedy."""


class Kind(StrEnum):
    CARRIED = "carried over"
    CHANGED = "changed"
    LEFT_OUT = "left out"
    WILL_NOT_RUN = "will not run here"
    TO_DO = "to do"


@dataclass(frozen=True)
class Note:
    kind: Kind
    text: str
    tasks: tuple[str, ...] = ()
    """The tasks that the note is about, or none if it is about the whole job."""

    def __str__(self) -> str:
        if not self.tasks:
            return f"{self.kind}: {self.text}"
        subject = "task" if len(self.tasks) == 1 else "tasks"
        return f"{self.kind}: {self.text} ({subject} {', '.join(self.tasks)})"


@dataclass
class Notes:
    """Collects notes, and merges those that are the same for several tasks."""

    _tasks: dict[tuple[Kind, str], dict[str, None]] = field(default_factory=dict)

    def add(self, kind: Kind, text: str, task: str | None = None) -> None:
        tasks = self._tasks.setdefault((kind, text), {})
        if task is not None:
            tasks[task] = None

    def __iter__(self) -> Iterator[Note]:
        notes = (Note(kind, text, tuple(tasks)) for (kind, text), tasks in self._tasks.items())
        return iter(sorted(notes, key=lambda note: list(Kind).index(note.kind)))


@dataclass(frozen=True)
class Imported:
    name: str
    file: str
    """The workflow's file, relative to the project's root."""
    notes: Notes


@dataclass
class Report:
    imported: list[Imported] = field(default_factory=list)
    refused: list[tuple[str, str]] = field(default_factory=list)
    """Each job that was not imported, with the reason."""
    notes: Notes = field(default_factory=Notes)
    """The notes that concern no single job."""
