"""Composes an alert's plain text, which Apprise escapes for each kind of destination."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

Tone = Literal["info", "success", "warning", "failure"]
Fact = tuple[str, object]

MAX_TITLE = 200
MAX_FACT = 600
MAX_FAILURES = 5

# Terminal colours, control characters, and halves of characters that no encoding can carry.
_NOT_TEXT = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x08\x0e-\x1f\x7f\ud800-\udfff]")


@dataclass(frozen=True)
class Message:
    title: str
    body: str
    tone: Tone


@dataclass(frozen=True)
class Failure:
    task: str
    error_code: str | None
    message: str | None
    cell: int | None = None
    attempts: int = 1

    def facts(self) -> list[Fact]:
        error = ": ".join(filter(None, (self.error_code, self.message)))
        attempts = self.attempts if self.attempts > 1 else None
        return [("Task", self.task), ("Cell", self.cell), ("Error", error), ("Attempts", attempts)]


def compose(
    title: str, tone: Tone, link: str, facts: Iterable[Fact], failures: Sequence[Failure] = ()
) -> Message:
    """Returns an alert's title and body."""
    # The link comes first, since chat services cut a long message short.
    paragraphs = [f"{_line(title, MAX_FACT)}\n{link}"]
    paragraphs += [_paragraph(failure.facts()) for failure in failures[:MAX_FAILURES]]
    if (more := len(failures) - MAX_FAILURES) > 0:
        paragraphs.append(f"Failed tasks not shown: {more}")
    paragraphs.append(_paragraph(facts))
    return Message(_line(title, MAX_TITLE), "\n\n".join(paragraphs), tone)


def _paragraph(facts: Iterable[Fact]) -> str:
    return "\n".join(f"{name}: {_line(str(value), MAX_FACT)}" for name, value in facts if value)


def _line(text: str, limit: int) -> str:
    """Returns text as one line, so that it can start neither a header nor a fact of its own."""
    line = " ".join(_NOT_TEXT.sub("", text).split())
    return line if len(line) <= limit else f"{line[: limit - 3]}..."
