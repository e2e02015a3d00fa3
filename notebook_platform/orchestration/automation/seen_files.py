"""Remembers the files that a trigger has dealt with, and tells a new file from one of those."""

import hashlib
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from notebook_platform.ingest.file_listing import MAX_FILES, File, WatchedPath
from notebook_platform.registry.project import Project

_KEPT_SECONDS = 30 * 86400
# Archives and file systems cut times to these, in nanoseconds.
_PRECISIONS = (100, 10**3, 10**6, 10**9)
_BLOCKS, _BLOCK_SIZE = 16, 256 * 1024
_READING_SECONDS = 10


class Seen(NamedTuple):
    size: int
    modified: int
    arrived: float | None
    """It is `None` for a file that went out of sight together with its folder."""
    content: str = ""
    """A digest of a file that is in the project, and so is copied with it."""
    gone: float | None = None
    """Since when it has not been listed."""


class SeenFiles:
    def __init__(
        self, watched: WatchedPath, project: Project, copied: float, ignores_overwrites: bool
    ) -> None:
        """`copied` is when the project was found to be a copy whose files have new times."""
        self._watched, self._project_folder = watched, f"{project.root}/"
        self._copied, self._ignores_overwrites = copied, ignores_overwrites
        self._by_path: dict[str, Seen] = {}
        # Reading is spread over several evaluations, each of which has a minute at most.
        self._deadline = time.monotonic() + _READING_SECONDS

    def restore(self, stored: Mapping[str, list[Any]], earlier: WatchedPath) -> None:
        """Takes what was stored under a path, which may since have been edited."""
        for name, entry in stored.items():
            if earlier == self._watched or self._watched.matches(earlier.root + name):
                self._by_path[earlier.root + name] = Seen(*entry)

    def stored(self) -> dict[str, list[Any]]:
        return {self._watched.name_of(path): list(one) for path, one in self._by_path.items()}

    def add(self, file: File) -> None:
        old = self._by_path.get(file.path)
        is_same = old and old.size == file.size and is_same_time(old.modified, file.modified)
        content = old.content if old and is_same else ""
        if file.path.startswith(self._project_folder) and not self._ignores_overwrites:
            content = content or self._read(file)
        self._by_path[file.path] = Seen(file.size, file.modified, file.arrived, content)

    def take_listing(self, files: list[File], now: float) -> list[File]:
        """Returns the files that are new, and notes what has become of the others."""
        new = []
        for file in files:
            if is_new := self._is_new(file):
                self._by_path.pop(file.path, None)
                new.append(file)
            elif is_new is not None:
                self.add(file)
        self._note_absent({file.path for file in files}, now)
        return new

    def _is_new(self, file: File) -> bool | None:
        """Returns whether a file is an arrival, or `None` if there is no time left to find out."""
        old = self._by_path.get(file.path)
        if old is None:
            return True
        if old.gone is None and self._ignores_overwrites:
            return False
        if old.size != file.size:
            return True
        if is_same_time(old.modified, file.modified):
            # An unmounted folder's files come back untouched. A deleted one was delivered again.
            return old.gone is not None and old.arrived not in (None, file.arrived)
        if not (old.content and file.arrived <= self._copied):
            return True
        content = self._read(file)
        return content != old.content if content else None

    def _note_absent(self, listed: set[str], now: float) -> None:
        """Marks the files that are not listed, and forgets those that have long been gone."""
        gone = {}
        for path in self._by_path.keys() - listed:
            if (old := self._by_path[path]).gone is None:
                arrived = old.arrived if os.access(Path(path).parent, os.X_OK) else None
                self._by_path[path] = old._replace(gone=now, arrived=arrived)
            gone[path] = old.gone or now
        for index, path in enumerate(sorted(gone, key=gone.__getitem__, reverse=True)):
            # With nothing in sight the share may be unmounted, and that may last any time.
            if index >= MAX_FILES or (listed and now - gone[path] > _KEPT_SECONDS):
                del self._by_path[path]

    def _read(self, file: File) -> str:
        """Returns a digest of a file, or of parts of a large one. It is empty if time is up."""
        if time.monotonic() > self._deadline:
            return ""
        found = hashlib.sha256()
        # A file that cannot be read is told from another by its size alone.
        with suppress(OSError), Path(file.path).open("rb") as opened:
            step = max(_BLOCK_SIZE, (file.size - _BLOCK_SIZE) // (_BLOCKS - 1))
            for start in range(0, file.size, step):
                found.update(os.pread(opened.fileno(), _BLOCK_SIZE, start))
        return found.hexdigest()[:16]


def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="surrogateescape")).hexdigest()[:16]


def is_same_time(old: int, new: int) -> bool:
    """Returns whether a modification time is an earlier one, perhaps with fewer digits."""
    return old == new or any(new % unit == 0 and abs(old - new) < unit for unit in _PRECISIONS)
