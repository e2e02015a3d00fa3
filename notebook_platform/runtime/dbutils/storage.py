"""Maps DBFS and volume paths into the project's storage."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*):(?=/)")


def task_folders(system_parameters: Mapping[str, str]) -> tuple[Path, ...]:
    """Returns the local folders that a task is given to write and to read."""
    return tuple(
        Path(value)
        for name, value in system_parameters.items()
        if name.partition("_")[0] in ("location", "input") and value.startswith("/")
    )


@dataclass(frozen=True)
class Storage:
    files_root: Path
    """`dbfs:/` stands for this folder."""
    local_folders: tuple[Path, ...] = ()
    """A bare path in one of these means itself, so that `location` works as it is given."""
    workspace: Path | None = None
    """`file:/Workspace` and `/Workspace` stand for this folder."""

    def resolve(self, path: "str | os.PathLike[str]") -> Path:
        """Returns the local file, or raises `ValueError` for a path that leaves the storage."""
        return self.locate(path)[0]

    def locate(self, path: "str | os.PathLike[str]") -> tuple[Path, str]:
        """Returns the local file, and its address as a listing shows it."""
        text = os.fspath(path)
        if not text.strip():
            raise ValueError("The path is empty. Write dbfs:/ for the root of the storage.")
        found = _SCHEME.match(text)
        scheme, rest = (found[1].lower(), text[found.end() :]) if found else (None, text)
        if scheme not in (None, "dbfs", "file"):
            raise ValueError(
                f"dbutils.fs does not support {scheme}: paths, such as {text}. "
                "Use a dbfs:/ or /Volumes/ path, or read it with fsspec or Spark."
            )
        absolute = Path("/", rest.lstrip("/"))
        top, below = absolute.parts[1:2], absolute.parts[2:]
        if scheme != "dbfs" and top == ("Workspace",) and self.workspace:
            local = _inside(self.workspace, below, text)
            return local, f"file:{local}"
        # Databricks mounts these in the driver's own file system.
        is_mounted = top in (("dbfs",), ("Volumes",))
        plain = Path(os.path.normpath(absolute))
        is_given = not scheme and any(map(plain.is_relative_to, self.local_folders))
        if is_given or (scheme == "file" and not is_mounted):
            return plain, f"file:{plain}"
        parts = below if top == ("dbfs",) and scheme != "dbfs" else absolute.parts[1:]
        local = _inside(self.files_root, parts, text)
        return local, f"dbfs:{Path('/') / local.relative_to(self.files_root)}"


def _inside(root: Path, parts: tuple[str, ...], given: str) -> Path:
    local = Path(os.path.normpath(root.joinpath(*parts)))
    if not local.is_relative_to(root) or not local.resolve().is_relative_to(root.resolve()):
        raise ValueError(f"{given} leads out of the project's storage. Remove the .. or the link.")
    return local
