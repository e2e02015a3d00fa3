"""Describes a file to run, and the project or Git checkout that holds it."""

import filecmp
import os
from dataclasses import dataclass
from pathlib import Path

from notebook_platform.runtime.code_writes import CodeWrites

GIT_FOLDER = "GitFolder"
_OUTSIDE = ".outside"


def mirrored(root: Path, mirror: Path, path: Path) -> Path:
    """Returns where a mirror of `root` keeps its copy of a file, which may lie outside `root`."""
    if path.is_relative_to(root):
        return mirror / path.relative_to(root)
    # The mirror of a Git tag is a part of a whole checkout, which has the rest of the repository.
    for top, copy in zip(root.parents, mirror.parents, strict=False):
        if root.relative_to(top) != mirror.relative_to(copy):
            break
        if path.is_relative_to(top) and os.path.exists(copy / ".git"):  # noqa: PTH110
            return copy / path.relative_to(top)
    return mirror / _OUTSIDE / path.relative_to(path.anchor)


def enclosing_checkout(path: Path) -> Path | None:
    # Path.exists raises for a name that is too long, and in a folder that is closed.
    return next((folder for folder in path.parents if os.path.exists(folder / ".git")), None)  # noqa: PTH110


@dataclass(frozen=True)
class Source:
    root: Path
    """The project or the Git checkout. It is importable, and absolute `%run` paths start here."""
    path: Path
    """The file, inside `root`. Its folder is the task's working folder."""
    pinned: Path | None = None
    """A mirror of `root` that holds its code as it was when the run began."""
    writes: CodeWrites | None = None
    """What the run's tasks have generated since, which outranks the mirror."""

    @property
    def label(self) -> str:
        """The path as messages show it."""
        inside = self.path.is_relative_to(self.root)
        return str(self.path.relative_to(self.root) if inside else self.path)

    @property
    def git_folder(self) -> Path | None:
        """The checkout under `/GitFolder` that holds the file, if one does."""
        if not self.path.is_relative_to(self.root / GIT_FOLDER):
            return None
        checkout = enclosing_checkout(self.path)
        return checkout if checkout and checkout.is_relative_to(self.root / GIT_FOLDER) else None

    @property
    def import_folders(self) -> tuple[Path, ...]:
        """The folders to import from: the file's own, its Git folder and the root."""
        return tuple(dict.fromkeys(filter(None, (self.path.parent, self.git_folder, self.root))))

    @property
    def has_changed(self) -> bool:
        try:
            return not filecmp.cmp(self.path, self.as_pinned(self.path))
        except OSError:
            return True

    def as_pinned(self, path: Path) -> Path:
        """Returns a file's pinned copy, which no edit during the run reaches, or else the file."""
        if self.pinned and (copy := mirrored(self.root, self.pinned, path)).is_file():
            return path if self.writes and self.writes.supersedes(path, copy) else copy
        return path
