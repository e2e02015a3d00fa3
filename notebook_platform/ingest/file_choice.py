"""Decides which of the files that are there a run takes."""

import hashlib
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from notebook_platform.base.errors import ErrorCode, TaskError
from notebook_platform.ingest.errors import ingest_error
from notebook_platform.ingest.file_listing import File, WatchedPath
from notebook_platform.ingest.job import Job
from notebook_platform.outputs.manifest import TakenFile


@dataclass(frozen=True)
class Listed:
    label: str
    """Its name in the output, which stays the same when the project is moved."""
    inner: str
    """Its path below the folder that the task names."""
    file: File


def listing(job: Job) -> list[Listed]:
    """Returns the files that the task's paths match, oldest first."""
    found = {one.label: one for path in job.paths for one in _listed(job, path)}
    files = sorted(found.values(), key=lambda one: (one.file.modified, one.label))
    if not job.arrivals:
        return files
    # Files that came after the trigger's may still be growing, and start a run of their own.
    watched = WatchedPath.of(job.arrivals["location"], job.environment, is_literal=True)
    named = {
        WatchedPath.of(one, job.environment, is_literal=True).root for one in job.arrivals["files"]
    }
    last = max((one.file.arrived for one in files if one.file.path in named), default=None)
    return [
        one
        for one in files
        if last is None or one.file.arrived <= last or not watched.matches(one.file.path)
    ]


def _listed(job: Job, path: WatchedPath) -> Iterator[Listed]:
    if "://" not in path.root and not os.path.exists(path.root):  # noqa: PTH110
        raise TaskError(
            ErrorCode.FILE_DOES_NOT_EXIST,
            f"{path.folder}: File Does Not Exist at Path. Correct files:, whose paths start at "
            "the project's root.",
        )
    places = {f"{job.environment.files_root}/": "dbfs:/", f"{job.environment.project.root}/": ""}
    for file in path.files(job.environment):
        inner = path.name_of(file.path).lstrip("/")
        # As in Spark, these are markers and logs.
        is_marker = any(part.startswith("_") and "=" not in part for part in inner.split("/"))
        if not is_marker or any(part.startswith("_") for part in path.pattern.split("/")):
            start = next((one for one in places if file.path.startswith(one)), "")
            yield Listed(places.get(start, "") + file.path.removeprefix(start), inner, file)


def fingerprint(file: File, content: Path) -> TakenFile:
    with content.open("rb") as stream:
        digest = hashlib.file_digest(stream, "sha256").hexdigest()[:32]
    return TakenFile(file.size, file.modified, digest)


class Ledger:
    """The files that an output has taken."""

    def __init__(self, job: Job, taken: Mapping[str, TakenFile], listed: list[Listed]) -> None:
        self._job, self._taken = job, dict(taken)
        present = {one.label: (one.file.size, one.file.modified) for one in listed}
        self._gone = {one: label for label, one in taken.items() if present.get(label) != one[:2]}
        self.renewed: dict[str, TakenFile] = {}
        """The files that were taken before, and have since got another time or name."""

    def is_new(self, listed: Listed, read: Callable[[], TakenFile]) -> bool:
        """Returns whether to take a file. `read` is called only if its content matters."""
        known, file = self._taken.get(listed.label), listed.file
        if known and (known.size, known.modified) == (file.size, file.modified):
            return False
        policy = self._job.settings.changed_files
        if known and policy == "ignore":
            return False
        # A file that was moved keeps its time, and one that was delivered again does not.
        if (found := read()) in self._gone or (known and known.digest == found.digest):
            # Its old name is free, as for the next log after a rotation.
            self._taken.pop(self._gone.pop(found, ""), None)
            self.renewed[listed.label] = found
            return False
        if known and (policy or ("take" if self._job.output.key_columns else "fail")) == "fail":
            raise ingest_error(
                f'{listed.label} has changed since "{self._job.output.name}" took its rows, so '
                "taking it again could double them. Run with --afresh to take every file anew, or "
                "set changed_files: to take or ignore."
            )
        return True
