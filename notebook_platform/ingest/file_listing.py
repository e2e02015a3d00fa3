"""Lists the files that the path of a trigger or an ingestion matches, on a disk or in a bucket."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple, Self

from notebook_platform.base.errors import NbpError
from notebook_platform.outputs.environments import ActiveEnvironment
from notebook_platform.runtime.dbutils.storage import Storage

MAX_FILES = 100_000
_UNFINISHED = re.compile(
    r"(^|/)(\.|~\$|_temporary/)|(\.(tmp|part|partial|crdownload|filepart)|~)$", re.I
)
_DBFS = re.compile(r"dbfs:/|/(dbfs|Volumes)(/|$)")


class File(NamedTuple):
    path: str
    """Its absolute path or its URL."""
    size: int
    modified: int
    """When it was written, in nanoseconds. A copy may keep that."""
    arrived: float
    """When it came to this place, or last changed."""


class WatchedPath(NamedTuple):
    folder: str
    """The folder before the first wildcard, as it is written."""
    root: str
    """That folder as a URL or an absolute path."""
    pattern: str

    @classmethod
    def of(cls, path: str, environment: ActiveEnvironment, *, is_literal: bool = False) -> Self:
        fixed = path if is_literal else re.split(r"[*?\[]", path)[0]
        folder = path if fixed == path else fixed.rpartition("/")[0]
        pattern = path[len(folder) :].lstrip("/")
        folder = folder or ("/" if path.startswith("/") else ".")
        if _DBFS.match(folder):
            return cls(folder, str(Storage(environment.files_root).resolve(folder)), pattern)
        if "://" in (root := folder.removeprefix("file://")):
            return cls(folder, root.rstrip("/"), pattern)
        return cls(folder, str(environment.project.resolve(str(Path(root).expanduser()))), pattern)

    def matches(self, path: str) -> bool:
        """Returns whether a file would be listed, without looking at the folder."""
        if path == self.root:
            return not self.pattern
        inside = path.removeprefix(self.root.rstrip("/") + "/")
        parts = (self.pattern or "**").split("/")
        return inside != path and self._is_finished(path) and _fits(inside.split("/"), parts)

    def files(self, environment: ActiveEnvironment) -> list[File]:
        if "://" in self.root:
            from notebook_platform.outputs.buckets import open_bucket

            every = _remote_files(open_bucket(environment, self.root), self.root, self.pattern)
        else:
            every = _local_files(self.root, self.pattern)
        found = []
        for file in every:
            if self._is_finished(file.path):
                found.append(file)
            if len(found) > MAX_FILES:
                raise NbpError(
                    f"{self.folder} holds more than {MAX_FILES:,} files that match. "
                    "Move old ones away, or narrow the path."
                )
        return found

    def name_of(self, path: str) -> str:
        """Returns the part of a file's path that stays the same when the folder is moved."""
        return path[len(self.root) :]

    def details(self, names: list[str]) -> dict[str, Any]:
        """Returns a batch's facts, with each path in the form that a notebook opens."""
        is_dbfs = _DBFS.match(self.folder)
        root, start = (self.folder, self.folder.rstrip("/")) if is_dbfs else (self.root, self.root)
        return {"location": root, "files": [start + name for name in names], "count": len(names)}

    def _is_finished(self, path: str) -> bool:
        is_asked_for = bool(_UNFINISHED.search(self.pattern))
        return is_asked_for or not _UNFINISHED.search(self.name_of(path))


def _fits(names: Sequence[str], parts: Sequence[str]) -> bool:
    if not names or not parts:
        return not names and not parts
    if parts[0] == "**":
        return len(parts) == 1 or any(_fits(names[at:], parts[1:]) for at in range(len(names)))
    return fnmatchcase(names[0], parts[0]) and _fits(names[1:], parts[1:])


def _local_files(root: str, pattern: str) -> Iterator[File]:
    start = Path(root)
    if start.is_dir() and not os.access(start, os.R_OK | os.X_OK):
        raise NbpError(f"The folder {root} cannot be read. Check its permissions.")
    if pattern:
        files: Iterator[Path] = start.glob(f"{pattern}/*" if pattern.endswith("**") else pattern)
    else:
        files = start.rglob("*") if start.is_dir() else iter([start])
    for file in files:
        with suppress(FileNotFoundError):
            if file.is_file():
                status = file.stat()
                yield File(str(file), status.st_size, status.st_mtime_ns, status.st_ctime)


def _remote_files(start: Any, root: str, pattern: str) -> Iterator[File]:
    folder = start.path.rstrip("/")
    if pattern:
        infos = start.fs.glob(f"{folder}/{pattern}", detail=True)
    else:
        infos = start.fs.find(start.path, detail=True)
    # For the path of one file, adlfs gives a list of names whatever it is asked for.
    if isinstance(infos, list):
        infos = {name: start.fs.info(name) for name in infos}
    for name, info in infos.items():
        # Consoles and Hadoop make a folder as an empty object, which is listed as a file.
        is_marker = not info.get("size") and name.endswith(("/", "_$folder$"))
        if info["type"] == "file" and not is_marker:
            # S3, Google Cloud Storage and Azure each have their own name for it.
            modified = info.get("LastModified") or info.get("mtime") or info["last_modified"]
            arrived = modified.timestamp()
            yield File(root + name[len(folder) :], info["size"], int(arrived * 1e9), arrived)
