"""Reads a `uv.lock` and the files that go with it, as a run pinned them."""

import hashlib
import os
import platform
import re
import sys
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from notebook_platform.base.errors import ErrorCode, TaskError
from notebook_platform.sources.python_project import (
    PYPROJECT,
    PYTHON_VERSION,
    Pinned,
    as_it_is,
    files_of_lock,
    local_packages,
)
from notebook_platform.sources.snapshots import project_files

LARGE_FILE = 1_000_000
_NAME = re.compile(rb'\[\[package\]\]\r?\nname = "([^"]+)"')
_COMPILES = re.compile(rb"ext.modules|cythonize|rust.extensions|maturin|scikit.build|mesonpy")
_COMPILED_SUFFIXES = {".c", ".cc", ".cpp", ".cxx", ".h", ".hpp", ".pyx", ".pxd", ".rs", ".f90"}
_BUILT_FOLDERS = ("build", "dist", "target")


@dataclass(frozen=True)
class LockedProject:
    lock: Path
    start: Path
    """The folder that the lock was found from, which may lie in a member of its workspace."""
    label: str
    pinned: Pinned = as_it_is

    @property
    def home(self) -> Path:
        return self.lock.parent

    @cached_property
    def files(self) -> dict[Path, bytes]:
        """The lock and the files that go with it, read once so that an edit cannot split them."""
        try:
            names = files_of_lock(self.lock, self.member, self.pinned)
            return {name: self.pinned(name).read_bytes() for name in names}
        except OSError as error:
            raise self.mistake(f"cannot be read: {error.strerror}: {error.filename}") from None

    @cached_property
    def packages(self) -> dict[Path, str]:
        return local_packages(self.lock, self.files[self.lock])

    @cached_property
    def member(self) -> Path:
        """The folder in which `uv sync` is run."""
        known = local_packages(self.lock, self.pinned(self.lock).read_bytes())
        inside = (one for one in (self.start, *self.start.parents) if one.is_relative_to(self.home))
        return next((folder for folder in inside if folder in known), self.home)

    @property
    def names(self) -> set[str]:
        """The normalized names of the locked packages, for every platform, extra and group."""
        return {name.decode() for name in _NAME.findall(self.files[self.lock])}

    @property
    def python_request(self) -> str | None:
        """The version that `.python-version` asks for."""
        for folder in (self.member, self.home):
            for line in self.files.get(folder / PYTHON_VERSION, b"").splitlines():
                if (request := line.decode(errors="replace").strip()) and request[0] != "#":
                    return request
        return None

    def identity(self) -> list[Any]:
        """Returns what decides the environment. It is the same for every checkout of a commit."""
        files = {self.relative(name): _digest(content) for name, content in self.files.items()}
        built = {self.relative(file): _mark(file) for file in sorted(self._built_files())}
        # A pod may have another Python or another C library than the machine that synced first.
        machine = [sys.version, sys.base_prefix, sys.platform, platform.machine(), _c_library()]
        return ["lock", machine, self.relative(self.member), files, built]

    def _built_files(self) -> Iterator[Path]:
        """Yields the files whose content a sync copies or compiles into the environment."""
        for folder, kind in self.packages.items():
            settings = (text for name, text in self.files.items() if name.parent == folder)
            compiles = any(_COMPILES.search(text) for text in settings if text != self._content)
            if kind == "directory" or (kind == "editable" and compiles):
                for file in source_files(folder):
                    if kind == "directory" or file.suffix.lower() in _COMPILED_SUFFIXES:
                        yield file

    @property
    def _content(self) -> bytes:
        return self.files[self.lock]

    def relative(self, path: Path) -> str:
        return os.path.relpath(path, self.home)

    @cached_property
    def parsed(self) -> dict[str, Any]:
        return self._toml(self.lock)

    def pyproject(self, folder: Path) -> dict[str, Any]:
        return self._toml(folder / PYPROJECT)

    def _toml(self, file: Path) -> dict[str, Any]:
        try:
            return tomllib.loads(self.files.get(file, b"").decode("utf-8-sig"))
        except ValueError as error:
            raise self.mistake(
                f"cannot be used, since {self.relative(file)} is not valid TOML: {error}. "
                "Correct it, and run `uv lock`"
            ) from None

    def mistake(self, text: str) -> TaskError:
        return TaskError(ErrorCode.ENVIRONMENT_ERROR, f"{self.label} {text}.")


def source_files(folder: Path) -> Iterator[Path]:
    """Yields a package folder's files, without its environments and what builds have left."""
    for file in project_files(folder):
        parts = file.relative_to(folder).parts[:-1]
        if not (parts and parts[0] in _BUILT_FOLDERS) and ".egg-info" not in "/".join(parts):
            yield file


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _mark(file: Path) -> str:
    try:
        status = file.stat()
        is_small = status.st_size <= LARGE_FILE and file.is_file()
        return _digest(file.read_bytes()) if is_small else f"{status.st_size} {status.st_mtime_ns}"
    except OSError:
        return ""


def _c_library() -> str | None:
    try:
        return os.confstr("CS_GNU_LIBC_VERSION")
    except (ValueError, OSError):
        return None
