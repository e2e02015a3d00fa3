"""Gives a path its one meaning, for Spark, `dbutils.fs` and Python's own file functions."""

import os
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from notebook_platform.base.lazy_copies import make_copy

DBFS, LOCAL = "dbfs", "local"
MOUNTS = ("dbfs", "Volumes")
"""Databricks mounts these in the driver's own file system."""
_DBFS_FOLDERS = ("mnt", "FileStore", "databricks-datasets")
_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*):(?=/)")


def task_folders(system_parameters: Mapping[str, str]) -> tuple[Path, ...]:
    """Returns the local folders that a task is given to write and to read."""
    return tuple(
        Path(value)
        for name, value in system_parameters.items()
        if name.partition("_")[0] in ("location", "input") and value.startswith("/")
    )


def split_scheme(text: str) -> tuple[str | None, str]:
    """Returns a path's scheme in lower case, if it has one, and the rest."""
    found = _SCHEME.match(text)
    return (found[1].lower(), text[found.end() :]) if found else (None, text)


@dataclass(frozen=True)
class Storage:
    files_root: Path
    """`dbfs:/` stands for this folder."""
    local_folders: tuple[Path, ...] = ()
    """A bare path in one of these means itself, so that `location` works as it is given."""
    workspace: Path | None = None
    """`file:/Workspace` and `/Workspace` stand for this folder."""
    bare_paths: Callable[[], str] = lambda: DBFS
    """Returns `DBFS` or `LOCAL`, always the same. It is called only where the answer matters."""
    layer: Path | None = None
    """The folder of a scratch layer, outside which `dbutils.fs` changes nothing."""

    def address(self, path: "str | os.PathLike[str]") -> str:
        """Returns what a path means, whatever exists: a `dbfs:` or a `file:` address.

        A path with another scheme, and a bare one that is this machine's, come back as they are.
        """
        text = os.fspath(path)
        scheme, rest = split_scheme(text)
        if scheme not in (None, "dbfs", "file"):
            return text
        if scheme == "dbfs":
            return _in_dbfs(rest, text)
        if scheme and rest.startswith("//localhost/"):
            rest = rest.removeprefix("//localhost")
        if not rest.startswith("/"):
            return _in_dbfs(rest, text) if self.bare_paths() == DBFS else text
        given, plain = Path("/", rest.lstrip("/")), _normal(rest)
        top, below = "".join(given.parts[1:2]), "/".join(given.parts[2:])
        if plain.is_relative_to(self.files_root):
            return _in_dbfs(str(plain.relative_to(self.files_root)), text)
        if any(map(plain.is_relative_to, self.local_folders)):
            return f"file:{plain}"
        if top == "Workspace" and self.workspace:
            return f"file:{self.workspace / _inward(below, text)}"
        if self.is_mounted(given):
            return _in_dbfs(below if top == "dbfs" else rest, text)
        # On Databricks, the working folder and `${workspace.file_path}` are in /Workspace.
        if scheme or (self.workspace and plain.is_relative_to(self.workspace)):
            return f"file:{plain}"
        is_dbfs = top in _DBFS_FOLDERS or self.bare_paths() == DBFS
        return _in_dbfs(rest, text) if is_dbfs else text

    def is_mounted(self, path: Path) -> bool:
        """Returns whether an absolute path is in the storage's `/dbfs` or `/Volumes`."""
        top = "".join(path.parts[1:2])
        if top not in MOUNTS or path.parts[:3] in self.own_disks:
            return False
        # There, /Volumes holds the machine's disks.
        return top == "dbfs" or sys.platform != "darwin" or self.bare_paths() == DBFS

    def is_redirected(self, path: Path) -> bool:
        """Returns whether an absolute path is in a mount, `/Workspace` included."""
        return self.is_mounted(path) or (path.parts[1:2] == ("Workspace",) and bool(self.mounts[1]))

    @property
    def mounts(self) -> tuple[str, str]:
        """The folders behind `/dbfs` and `/Workspace`. A project in the latter has no second."""
        has_one = self.workspace and self.workspace.parts[1:2] != ("Workspace",)
        return str(self.files_root), str(self.workspace) if has_one else ""

    @property
    def own_disks(self) -> set[tuple[str, ...]]:
        """The parts of each folder, such as `/Volumes/Work`, that the task itself runs from."""
        own = (self.files_root, *self.local_folders, Path(sys.prefix), Path(sys.base_prefix))
        return {path.parts[:3] for path in own if "".join(path.parts[1:2]) in MOUNTS}

    def resolve(self, path: "str | os.PathLike[str]") -> Path:
        """Returns the local file, or raises `ValueError` for a path that leaves the storage."""
        return self.locate(path)[0]

    def locate(self, path: "str | os.PathLike[str]") -> tuple[Path, str]:
        """Returns the local file that `dbutils.fs` takes a path for, and its address."""
        text = os.fspath(path)
        if not text.strip():
            raise ValueError("The path is empty. Write dbfs:/ for the root of the storage.")
        scheme = split_scheme(address := self.address(text))[0]
        if scheme is None:
            raise ValueError(
                f"{text} could be in DBFS or on this machine. This workflow's bare paths are "
                "local, and dbutils.fs touches no local file without file:. Write "
                f"dbfs:/{text.lstrip('/')} or file:{Path(text).absolute()}, or put `paths: dbfs` "
                "in the workflow."
            )
        if scheme not in ("dbfs", "file"):
            raise ValueError(
                f"dbutils.fs does not support {scheme}: paths, such as {text}. "
                "Use a dbfs:/ or /Volumes/ path, or read it with fsspec or Spark."
            )
        local = self.file_of(address)
        root = self.files_root if scheme == "dbfs" else None
        if Path(split_scheme(text)[1]).parts[1:2] == ("Workspace",):
            root = root or self.workspace
        if root and not local.resolve().is_relative_to(root.resolve()):
            raise _way_out(text)
        return local, address

    def file_of(self, address: str) -> Path:
        """Returns the local file behind what `address` gave."""
        scheme, rest = split_scheme(address)
        return self.ready_root() / rest.lstrip("/") if scheme == "dbfs" else Path(rest)

    def ready_root(self) -> Path:
        """Returns `files_root`, which in a scratch layer is filled when it is first used."""
        make_copy(self.files_root)
        return self.files_root


def _normal(rest: str) -> Path:
    return Path(os.path.normpath("/" + rest.lstrip("/")))


def _in_dbfs(rest: str, given: str) -> str:
    return f"dbfs:{'/' / _inward(rest, given)}"


def _inward(rest: str, given: str) -> Path:
    relative = Path(os.path.normpath(rest.lstrip("/")))
    if relative.parts[:1] == ("..",):
        raise _way_out(given)
    return relative


def _way_out(given: str) -> ValueError:
    return ValueError(f"{given} leads out of the project's storage. Remove the .. or the link.")
