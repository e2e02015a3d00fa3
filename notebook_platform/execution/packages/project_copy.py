"""Copies a locked project for uv to sync, since building a package writes into its folder."""

import os
import re
import shutil
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from notebook_platform.execution.packages.locked_project import (
    LARGE_FILE,
    LockedProject,
    source_files,
)
from notebook_platform.sources.git_command import try_git
from notebook_platform.sources.python_project import PYPROJECT, VENV
from notebook_platform.sources.source import enclosing_checkout

_READS_GIT = re.compile(rb"scm|vcs|versioning|versioneer|versioningit|pbr")
_LOCKED_PATH = re.compile(rb'\nsource = \{ (?:registry|path) = "([^":\n]*)" \}')
_SETTINGS = "uv.toml"


class ProjectCopy:
    """Lays each file out at its whole path under a folder, so that relative paths still hold."""

    def __init__(self, locked: LockedProject, folder: Path) -> None:
        self._locked = locked
        self._folder = folder
        self.files: set[Path] = set()
        """The copies that were made, to tell them from what a build then writes."""

    def of(self, path: Path) -> Path:
        return self._folder / path.relative_to(path.anchor)

    def fill(self) -> None:
        locked = self._locked
        settings = (text for name, text in locked.files.items() if name != locked.lock)
        clone = self._clone() if any(map(_READS_GIT.search, settings)) else None
        for name, content in locked.files.items():
            self._make_room(name).write_bytes(content)
        self._add(locked.home / _SETTINGS)
        for folder, kind in locked.packages.items():
            if kind != "virtual" and any(name.parent == folder for name in locked.files):
                for file in (*_package_files(folder), *self._only_pinned(folder)):
                    if not _is_of_registry(file.relative_to(folder)):
                        self._add(file)
        for path in self._wheel_places():
            self._link(path)
        if clone:
            try_git(clone, "reset", "--quiet")

    def _clone(self) -> Path | None:
        """Gives the copy the repository's history, from which a build takes its version."""
        if top := enclosing_checkout(self._locked.lock):
            clone = self._make_room(top)
            options = ("--quiet", "--shared", "--no-checkout")
            if try_git(top, "clone", *options, str(top), str(clone)) is not None:
                return clone
        return None

    def _only_pinned(self, folder: Path) -> Iterator[Path]:
        """Yields a package's files as a version has them. The project may have lost some since."""
        kept = self._locked.pinned(folder / PYPROJECT).parent
        return (folder / file.relative_to(kept) for file in source_files(kept) if kept != folder)

    def _wheel_places(self) -> Iterator[Path]:
        """Yields the local wheels and folders of wheels that the lock or uv's settings name."""
        locked = self._locked
        names = list(map(os.fsdecode, _LOCKED_PATH.findall(locked.files[locked.lock])))
        tables: list[Any] = [locked.pyproject(locked.home).get("tool", {}).get("uv", {})]
        with suppress(OSError, ValueError):
            tables.append(tomllib.loads((locked.home / _SETTINGS).read_text("utf-8")))
        for table in tables:
            with suppress(TypeError, KeyError):
                names += [*table.get("find-links", []), *(i["url"] for i in table.get("index", []))]
        return (Path(os.path.normpath(locked.home / name)) for name in map(str, names))

    def _add(self, file: Path) -> None:
        content = self._locked.pinned(file)
        if self.of(file) in self.files:
            return
        # Whatever cannot be read here cannot be read by a build either, which then says so.
        with suppress(OSError):
            if not content.is_file() or content.stat().st_size > LARGE_FILE:
                self._link(file)
            else:
                shutil.copy(content, self._make_room(file))

    def _link(self, path: Path) -> None:
        if not os.path.exists(path):  # noqa: PTH110
            return
        if not os.path.lexists(self.of(path)):
            self._make_room(path).symlink_to(path)
        elif self.of(path).is_dir() and not self.of(path).is_symlink():
            for wheel in (*path.glob("*.whl"), *path.glob("*.tar.gz")):
                self._link(wheel)

    def _make_room(self, path: Path) -> Path:
        self.of(path).parent.mkdir(parents=True, exist_ok=True)
        self.files.add(self.of(path))
        return self.of(path)


def _is_of_registry(file: Path) -> bool:
    # setuptools would take workflows/ for a second package, and refuse to choose.
    return file.parts[0] == "workflows" and file.suffix in (".yaml", ".yml", ".ipynb")


def _package_files(folder: Path) -> Iterator[Path]:
    # Git's list leaves out ignored folders, which may hold millions of data files.
    options = ("-z", "--cached", "--others", "--exclude-standard", "-x", ".nbp", "-x", VENV)
    listed = try_git(folder, "ls-files", *options) if folder.is_dir() else None
    names = (listed or "").split("\0")
    if not {PYPROJECT, "setup.py"} & set(names):
        yield from source_files(folder)
        return
    for path in (folder / name for name in names if name and ".egg-info/" not in name):
        is_submodule = path.is_dir() and not path.is_symlink()
        yield from source_files(path) if is_submodule else [path]
