"""Finds the files of a package's source folder, and fingerprints them."""

import hashlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

LARGE_FILE = 1_000_000
"""A source folder may be a whole project, with its data. Larger files are not read."""
_PROJECT_FILES = ("pyproject.toml", "setup.py")
_NOT_SOURCE = re.compile(r"\..*|__pycache__|node_modules|.*\.egg-info")


def package_file(path: Path) -> Path | None:
    """Returns a wheel itself, or the file that makes a folder a package."""
    return next(filter(Path.is_file, (path, *(path / name for name in _PROJECT_FILES))), None)


def package_of(file: Path) -> Path:
    """Returns the wheel or the folder for what `package_file` gave."""
    return file.parent if file.name in _PROJECT_FILES else file


def source_files(package: Path) -> Iterator[Path]:
    if package.is_file():
        yield package
    for parent, folders, names in os.walk(package, followlinks=True):
        folders[:] = sorted(name for name in folders if _is_source(Path(parent, name), package))
        yield from filter(Path.is_file, (Path(parent, name) for name in sorted(names)))


def _is_source(folder: Path, package: Path) -> bool:
    # A link to a folder above it would never end.
    if folder.is_symlink() and any(
        one.resolve().is_relative_to(folder.resolve()) for one in folder.parents
    ):
        return False
    built = folder.parent == package and folder.name in ("build", "dist")
    return not (built or _NOT_SOURCE.fullmatch(folder.name) or (folder / "pyvenv.cfg").exists())


def fingerprint(path: Path) -> str:
    if path.is_file():
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    digest = hashlib.sha256()
    for inner in source_files(path):
        status = inner.stat()
        large = status.st_size > LARGE_FILE
        mark = (status.st_size, status.st_mtime_ns) if large else fingerprint(inner)
        digest.update(os.fsencode(f"{inner.relative_to(path)}\0{mark}\0"))
    return digest.hexdigest()
