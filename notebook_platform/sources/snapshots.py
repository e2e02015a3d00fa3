"""Stores numbered snapshots of a workflow's code, which a schedule can pin."""

import filecmp
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from pydantic import BaseModel

from notebook_platform.base.atomic import DRAFT, draft_of
from notebook_platform.base.errors import NbpError
from notebook_platform.base.records import FORMAT, load_record
from notebook_platform.registry.names import safe_name
from notebook_platform.registry.project import Project

_MANIFEST = "manifest.json"
_FILES = "files"
_WORKFLOWS = "workflows"
_GENERATED_FOLDERS = ("node_modules", "site-packages", "__pycache__")
_VIRTUALENV_MARKERS = {"pyvenv.cfg", "conda-meta"}


class Manifest(BaseModel):
    format: int = FORMAT
    published: datetime
    message: str | None = None
    commits: dict[str, str] = {}
    """The commit of each Git connection and ref when the snapshot was published."""


@dataclass(frozen=True)
class Snapshot:
    folder: Path

    @property
    def number(self) -> int:
        return int(self.folder.name)

    @property
    def files(self) -> Path:
        """A mirror of the project's code."""
        return self.folder / _FILES

    @property
    def workflows(self) -> Path:
        """A folder for the file of each workflow that it serves. An older release stored none."""
        return self.folder / _WORKFLOWS

    def manifest(self) -> Manifest:
        file = self.folder / _MANIFEST
        return Manifest.model_validate(load_record(file.read_bytes(), file, NbpError))


def _versions_folder(project: Project, workflow: str) -> Path:
    return project.state / "versions" / safe_name(workflow)


def commit_folder(project: Project, workflow: str, commit: str) -> Path:
    """Returns the folder for what a version in Git has beside its commit."""
    return _versions_folder(project, workflow) / "commits" / commit


def list_snapshots(project: Project, workflow: str) -> list[Snapshot]:
    folders = _versions_folder(project, workflow).glob("[0-9]*")
    found = (Snapshot(folder) for folder in folders if folder.name.isdecimal())
    return sorted(found, key=lambda snapshot: snapshot.number)


def find_snapshot(project: Project, workflow: str, version: str) -> Snapshot | None:
    """Returns a snapshot: `3` is the workflow's third, and `daily:3` the third of `daily`."""
    owner, _, number = version.rpartition(":")
    folder = _versions_folder(project, owner or workflow) / number
    # Path.is_dir raises for a name that is too long.
    return Snapshot(folder) if number.isdecimal() and os.path.isdir(folder) else None  # noqa: PTH112


def version_for_callee(project: Project, caller: str, version: str) -> str:
    """Returns the caller's version in a form that means the same code in any workflow."""
    is_own_snapshot = version.isdecimal() and find_snapshot(project, caller, version)
    return f"{caller}:{version}" if is_own_snapshot else version


class SnapshotDraft:
    """A snapshot being made. No run sees it before `publish`, and none sees half of it."""

    def __init__(self, project: Project, workflow: str) -> None:
        self._project = project
        self._workflow = workflow
        self._versions_folder = _versions_folder(project, workflow)
        self._versions_folder.mkdir(parents=True, exist_ok=True)
        self.scratch = tempfile.TemporaryDirectory(prefix=DRAFT, dir=self._versions_folder)
        self._folder = Path(self.scratch.name) / "snapshot"
        self.files = self._folder / _FILES
        self.workflows = self._folder / _WORKFLOWS
        self.files.mkdir(parents=True)

    def publish(self, commits: Mapping[str, str], message: str | None) -> Snapshot:
        manifest = Manifest(published=datetime.now(UTC), message=message, commits=dict(commits))
        (self._folder / _MANIFEST).write_text(manifest.model_dump_json(indent=2), "utf-8")
        earlier = list_snapshots(self._project, self._workflow)
        if earlier:
            self._link_unchanged_files(earlier[-1])
        number = earlier[-1].number + 1 if earlier else 1
        while True:
            try:
                return Snapshot(self._folder.rename(self._versions_folder / str(number)))
            except OSError:
                # Someone else published at the same moment, and took this number.
                if not (self._versions_folder / str(number)).exists():
                    raise
                number += 1

    def _link_unchanged_files(self, earlier: Snapshot) -> None:
        for file in [path for path in self.files.rglob("*") if path.is_file()]:
            old = earlier.files / file.relative_to(self.files)
            if old.is_file() and filecmp.cmp(file, old, shallow=False):
                with suppress(OSError), draft_of(file) as link:
                    link.hardlink_to(old)


def project_files(root: Path) -> Iterator[Path]:
    """Yields the project's files that lie outside hidden folders and virtualenvs."""
    for folder, folders, files in os.walk(root):
        if Path(folder) != root and _VIRTUALENV_MARKERS & {*files, *folders}:
            folders.clear()
            continue
        folders[:] = [name for name in folders if name[0] != "." and name not in _GENERATED_FOLDERS]
        yield from (Path(folder, name) for name in files)
