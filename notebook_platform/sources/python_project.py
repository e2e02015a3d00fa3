"""Reads a repository's Python set-up: its virtualenv, its lock and the folders of its packages."""

import ast
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from notebook_platform.sources.source import enclosing_checkout

VENV, LOCK, PYPROJECT, PYTHON_VERSION = ".venv", "uv.lock", "pyproject.toml", ".python-version"
_BUILD_FILES = (PYPROJECT, "setup.py", "setup.cfg")
# uv writes each source on a line of its own. Parsing a whole lock would take a tenth of a second.
_LOCAL_SOURCE = re.compile(rb'\nsource = \{ (editable|directory|virtual) = "([^"\n]*)" \}')
_FINDER_TABLE = re.compile(r"^(?:MAPPING|NAMESPACES)\b.*?= (\{.*\})$", re.MULTILINE)
_DECLARED_FOLDER = re.compile(
    r"^\s*(?:where|package[-_]dir|packages|sources|module-root|python-source)\s*=(.*)", re.MULTILINE
)

Pinned = Callable[[Path], Path]
"""Gives the file that holds a file's content for a run."""


def as_it_is(path: Path) -> Path:
    return path


def python_folders(root: Path) -> list[Path]:
    """Returns a project's folder, and then the Python projects around it in its repository."""
    top = enclosing_checkout(root / "_")
    above = (folder for folder in root.parents if top and folder.is_relative_to(top))
    return [root, *(folder for folder in above if (folder / PYPROJECT).is_file())]


def code_tree(root: Path) -> Path:
    """Returns the outermost folder whose modules count as the project's own."""
    top = python_folders(root)[-1]
    # The examples lie in the platform's own repository.
    return root if top == Path(__file__).parents[2] else top


def local_packages(lock: Path, content: bytes) -> dict[Path, str]:
    """Returns the lock's packages that are folders, as `editable`, `directory` or `virtual`."""
    return {
        Path(os.path.normpath(lock.parent / os.fsdecode(path))): kind.decode()
        for kind, path in _LOCAL_SOURCE.findall(content)
    }


def files_of_lock(lock: Path, root: Path, pinned: Pinned = as_it_is) -> list[Path]:
    """Returns the files that decide what syncing a lock installs for the project at `root`."""
    copy = pinned(lock)
    folders = [lock.parent, *local_packages(lock, copy.read_bytes())]
    names = [folder / name for folder in folders for name in _BUILD_FILES]
    names += [folder / PYTHON_VERSION for folder in (root, lock.parent)]
    # A file that a version does not have is no part of its lock.
    found = (name for name in names if copy == lock or pinned(name) != name)
    return [lock, *dict.fromkeys(name for name in found if pinned(name).is_file())]


def lock_files(root: Path) -> list[Path]:
    """Returns the project's lock and the files that go with it, or nothing if it has none."""
    with suppress(OSError):
        for folder in python_folders(root):
            if (folder / LOCK).is_file():
                return files_of_lock(folder / LOCK, root)
    return []


def package_folders(root: Path) -> set[Path]:
    """Returns the folders from which the project's packages may be imported once installed.

    No environment need exist yet, so this names more folders than any one uses.
    """
    homes = {*python_folders(root), *(file.parent for file in lock_files(root))}
    found = set(homes)
    for home in homes:
        found.add(home / "src")
        found.update(_declared_folders(home))
        for packages in home.glob(f"{VENV}/lib/*/site-packages"):
            found.update(editable_folders(packages))
    return {folder for folder in found if os.path.isdir(folder)}  # noqa: PTH112


def _declared_folders(home: Path) -> Iterator[Path]:
    for name in _BUILD_FILES:
        with suppress(OSError):
            for value in _DECLARED_FOLDER.findall((home / name).read_text(errors="replace")):
                for word in re.findall(r"\w[\w./-]*", value):
                    yield from (home / word, (home / word).parent)


def editable_folders(packages: Path) -> list[Path]:
    """Returns the import folders of the editable installs in a site-packages folder."""
    found: list[Path] = []
    try:
        names = sorted(os.listdir(packages))  # noqa: PTH208
    except OSError:
        return found
    for name in names:
        with suppress(OSError, ValueError, SyntaxError):
            if name.endswith(".pth"):
                lines = (packages / name).read_text("utf-8").splitlines()
                found += [Path(line.rstrip()) for line in lines if line.startswith("/")]
            elif name.startswith("__editable__") and name.endswith("_finder.py"):
                found += _mapped_folders((packages / name).read_text("utf-8"))
    return list(dict.fromkeys(found))


def _mapped_folders(finder: str) -> Iterator[Path]:
    """Yields the folders above the packages that one of setuptools' finders maps."""
    for table in _FINDER_TABLE.findall(finder):
        for name, paths in ast.literal_eval(table).items():
            for path in [paths] if isinstance(paths, str) else paths:
                yield Path(path).parents[name.count(".")]
