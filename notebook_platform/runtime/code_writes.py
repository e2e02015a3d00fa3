"""Records what a run's tasks write, to tell generated code from a person's edit.

A Python process notes each file of code that it writes. What other programs write cannot be seen,
so the times during which they ran are noted instead.
"""

import json
import math
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from notebook_platform.base.errors import ErrorCode, TaskError

CODE_SUFFIXES = frozenset({".ipynb", ".py", ".ipy", ".sql", ".r", ".scala", ".md", ".qmd", ".rmd"})


@dataclass(frozen=True)
class Journal:
    """One process's notes. Each has a file of its own, since appends over NFS are not atomic."""

    file: Path

    def wrote(self, path: str | Path) -> None:
        # The path may be a link that is written through, or one that is replaced.
        for name in {str(path), os.path.realpath(path)}:
            self._add("wrote", name)

    def programs_began(self) -> None:
        self._add("began", self._now())

    def programs_ended(self) -> None:
        self._add("ended", self._now())

    def _now(self) -> int:
        # The clock that stamps files lags this machine's, or is a file server's.
        self.file.parent.mkdir(parents=True, exist_ok=True)
        self.file.touch()
        return self.file.stat().st_mtime_ns

    def _add(self, kind: str, value: object) -> None:
        self.file.parent.mkdir(parents=True, exist_ok=True)
        with self.file.open("a", encoding="utf-8") as notes:
            notes.write(f"\n{json.dumps([kind, value])}")

    def notes(self) -> Iterator[Any]:
        for line in self.file.read_bytes().splitlines():
            # The process may have been killed in the middle of a line.
            with suppress(ValueError):
                yield json.loads(line)

    def spans(self) -> list[tuple[int, float]]:
        """Returns when other programs ran. A span that is not over has no end."""
        found: list[tuple[int, float]] = []
        for kind, time in self.notes():
            is_open = bool(found) and found[-1][1] == math.inf
            if kind == "began" and not is_open:
                found.append((time, math.inf))
            elif kind == "ended" and is_open:
                found[-1] = (found[-1][0], time)
        return found


@dataclass(frozen=True)
class CodeWrites:
    """The journals of a run, and of the runs that it calls."""

    folder: Path
    version: str | None = None
    """The version that the run has pinned, which must not run what may be a person's edit."""

    def new_journal(self, task: str) -> Journal:
        return Journal(self.folder / task / os.urandom(8).hex())

    def journals(self, task: str = "*") -> list[Journal]:
        return list(map(Journal, self.folder.glob(f"{task}/*")))

    def supersedes(self, live: Path, copy: Path) -> bool:
        """Returns whether a task has, or may have, changed a file since its copy was made."""
        if not _differs(live, copy):
            return False
        if self.has_written(live):
            return True
        spans = (span for journal in self.journals() for span in journal.spans())
        changed = _change_time(live)
        is_unsure = any(began <= changed <= ended for began, ended in spans)
        if is_unsure and self.version:
            raise TaskError(
                ErrorCode.INVALID_NOTEBOOK,
                f"{live} changed while a task ran another program, and differs from version "
                f"{self.version}. If that program generates it, leave the file out of the version. "
                "If it was edited, repair the run.",
            )
        return is_unsure

    def has_written(self, live: Path) -> bool:
        """Returns whether a task is known to have written a file, or moved a folder above it."""
        real = Path(os.path.realpath(live))
        names = set(map(str, (live, *live.parents, real, *real.parents)))
        notes = (note for journal in self.journals() for note in journal.notes())
        return any(kind == "wrote" and value in names for kind, value in notes)


def _differs(live: Path, copy: Path) -> bool:
    try:
        # On NFS, only opening a file shows another machine's write at once.
        with live.open("rb") as file:
            now, then = os.fstat(file.fileno()), copy.stat()
            is_untouched = (now.st_size, now.st_mtime_ns) == (then.st_size, then.st_mtime_ns)
            return not is_untouched and file.read() != copy.read_bytes()
    except OSError:
        return True


def _change_time(path: Path) -> int:
    """Returns when a file last changed. For one that is gone, its folder tells."""
    for place in (path, *path.parents):
        with suppress(OSError):
            return max(place.stat().st_ctime_ns, place.lstat().st_ctime_ns)
    return 0
