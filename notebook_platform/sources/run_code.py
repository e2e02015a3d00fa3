"""Pins one run's code in the run's folder, where every process of the run finds it."""

import os
import shutil
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from notebook_platform.base.atomic import write_file
from notebook_platform.base.errors import ErrorCode, TaskError
from notebook_platform.base.files import entries_in
from notebook_platform.notebooks.formats.reader import find_notebook
from notebook_platform.registry.models.sources import CodePath, check_git_ref
from notebook_platform.registry.models.workflow import Task, Workflow
from notebook_platform.registry.project import Project
from notebook_platform.registry.task_types.spec import CodeFormat
from notebook_platform.runtime.code_writes import CodeWrites
from notebook_platform.sources.git_fetch import Fetch
from notebook_platform.sources.mirror import Mirror
from notebook_platform.sources.package_files import package_file
from notebook_platform.sources.permissions import RunAs
from notebook_platform.sources.repositories import (
    Origin,
    connection_origin,
    discard_checkouts,
    local_origin,
    start_fetches,
)
from notebook_platform.sources.snapshots import Snapshot, find_snapshot, list_snapshots
from notebook_platform.sources.source import Source, enclosing_checkout, mirrored

_PINNED = ".pinned"


@dataclass
class RunCode:
    project: Project
    workflow: Workflow
    folder: Path
    run_as: RunAs | None = None
    version: str | None = None
    """A snapshot's number, or else a Git tag or commit."""
    earlier_commits: Mapping[str, str] = field(default_factory=dict)
    """The commits of the run that this one repairs, by origin, since a tag may have moved."""
    journals: Path | None = None
    """Where the run that called this one notes what tasks write."""

    @property
    def writes(self) -> CodeWrites:
        return CodeWrites(self.journals or journals_folder(self.folder), self.version)

    @cached_property
    def snapshot(self) -> Snapshot | None:
        if found := find_snapshot(self.project, self.workflow.name, self.version or ""):
            # This refuses a snapshot of a newer format, whose files may be laid out differently.
            found.manifest()
        return found

    @cached_property
    def origins(self) -> dict[str, Origin]:
        """The run's Git origins by key. An invalid one is left out, and its task reports it."""
        found = {}
        for code, _ in self._files:
            with suppress(TaskError):
                if origin := self.origin_of(code):
                    found[origin.key] = origin
        return found

    @cached_property
    def own_files(self) -> list[tuple[Path, CodeFormat]]:
        """The tasks' files that are in the project and exist now."""
        paths = (
            (self.project.resolve(code.path), kind) for code, kind in self._files if not code.git
        )
        found = ((find_file(path, kind), kind) for path, kind in paths)
        return [(path, kind) for path, kind in found if path]

    @property
    def own_root(self) -> Path:
        """The folder that holds a version's own files as the project's root does."""
        if self.snapshot:
            return self.snapshot.files
        mirrors = (origin.mirror for origin in self.origins.values() if origin.checkout.is_ready)
        return next(filter(None, mirrors), self.project.root)

    @property
    def is_pinned(self) -> bool:
        """Whether an earlier worker of this run has pinned the code, which then stands."""
        return (self.folder / _PINNED).exists()

    def pin(self) -> list[Fetch]:
        """Copies the project's own code, and starts to fetch the rest."""
        if self.version is None and not self.is_pinned:
            Mirror(self.project, self.mirror).add(self.own_files)
        write_file(self.folder / _PINNED, "")
        return list(start_fetches(self.project, self.origins.values(), self.run_as))

    def needs_fetch(self, code: CodePath, *, after_failure: bool) -> bool:
        origin = self.origin_of(code)
        if origin is None or origin.checkout.is_ready:
            return False
        return after_failure or not origin.checkout.record.exists()

    def fetch_again(self, code: CodePath, cancel: threading.Event) -> None:
        """Fetches those refs of a file's repository for which the run has no commit yet."""
        origin = self.origin_of(code)
        assert origin
        same_repository = [one for one in self.origins.values() if one.settings == origin.settings]
        for fetch in list(start_fetches(self.project, [*same_repository, origin], self.run_as)):
            fetch.wait(cancel)
        if cancel.is_set():
            raise TaskError(ErrorCode.CANCELED, f"Canceled while fetching {origin.label}.")

    def source(self, code: CodePath, kind: CodeFormat) -> Source:
        origin = self.origin_of(code)
        if origin and origin.connection:
            return self._git_source(code, kind, origin)
        if origin:
            origin.commit()
        mirror = origin.mirror if origin else self.snapshot and self.snapshot.files
        root, path = self.project.root, self.project.resolve(code.path)
        copy = find_file(place := mirrored(root, mirror or self.mirror, path), kind)
        found = copy and (path / copy.name if copy.parent == place else path.with_name(copy.name))
        if not (copy and found) or self.writes.supersedes(found, copy):
            # An earlier task may have made the file, but a pinned version never runs today's code.
            found = find_file(path, kind)
            found = None if mirror and found and not self.writes.has_written(found) else found
        source = Source(root, found or path, mirror or self.mirror, self.writes)
        self.check_allowed(source, None)
        if found is None:
            remedy = "Correct the path, which starts at the project's root."
            if mirror:
                remedy = f"Version {self.version} does not have it. Pin a newer version."
            message = f"{code.path}: File Does Not Exist at Path. {remedy}"
            raise TaskError(ErrorCode.FILE_DOES_NOT_EXIST, message)
        # The task's working folder may have been renamed since the code was pinned.
        found.parent.mkdir(parents=True, exist_ok=True)
        return source

    def check_allowed(self, source: Source, connection: str | None) -> None:
        """Raises for a file that leaves its repository, or that the account may not run."""
        if connection is not None:
            root, file = source.root.resolve(), source.path.resolve()
            if not file.is_relative_to(root) or ".git" in file.relative_to(root).parts:
                shown = os.path.relpath(source.path, source.root)
                message = f'Invalid Git path: {shown} leaves the repository of "{connection}".'
                raise TaskError(ErrorCode.INVALID_GIT_PATH, f"{message} Name a file inside it.")
        if self.run_as:
            self.run_as.check_path(self.project, source, connection)

    def settle_writes(self, task: str) -> list[str]:
        """Closes an ended attempt's journals, and returns the files that its programs changed."""
        journals = [journal for journal in self.writes.journals(task) if journal.spans()]
        for journal in journals:
            journal.programs_ended()
        changed = []
        # Noted now, a later edit of such a file cannot bring back the copy from before.
        for name, copy in entries_in(self.mirror, missing_ok=True) if journals else ():
            live = self.project.root / name
            if live.exists() and self.writes.supersedes(live, Path(copy)):
                changed += [] if self.writes.has_written(live) else [name]
                journals[0].wrote(live)
        return changed

    def discard(self) -> None:
        (self.folder / _PINNED).unlink(missing_ok=True)
        shutil.rmtree(journals_folder(self.folder), ignore_errors=True)
        shutil.rmtree(self.mirror, ignore_errors=True)
        discard_checkouts(self._checkouts)

    @property
    def mirror(self) -> Path:
        return self.folder / "project"

    @property
    def _checkouts(self) -> Path:
        return self.folder / "git"

    @cached_property
    def _files(self) -> list[tuple[CodePath, CodeFormat]]:
        specs = (task.spec for task in self.workflow.tasks if not task.disabled)
        return list(dict.fromkeys((one.code, one.code_format) for one in specs if one.code))

    def origin_of(self, code: CodePath) -> Origin | None:
        if code.git is None and (self.version is None or self.snapshot):
            return None
        if code.git is None:
            origin = self._own_origin(code)
        else:
            origin = connection_origin(self.project, code, self._checkouts)
        if self.version is None:
            return origin
        if self.snapshot is None:
            try:
                return origin.at(
                    self.earlier_commits.get(origin.key) or check_git_ref(self.version)
                )
            except ValueError as error:
                raise TaskError(ErrorCode.GIT_ERROR, f"The version {error}") from None
        if commit := self.snapshot.manifest().commits.get(origin.key):
            return origin.at(commit)
        message = f"Invalid Git path: version {self.version} does not have {code}."
        raise TaskError(ErrorCode.INVALID_GIT_PATH, f"{message} Publish and pin a newer version.")

    def _own_origin(self, code: CodePath) -> Origin:
        path = self.project.resolve(code.path)
        repository = enclosing_checkout(path) if path.is_relative_to(self.project.root) else None
        if repository:
            return local_origin(self.project, repository, self._checkouts)
        numbers = [str(one.number) for one in list_snapshots(self.project, self.workflow.name)]
        raise TaskError(
            ErrorCode.FILE_DOES_NOT_EXIST,
            f'{code.path}: File Does Not Exist at Path in version "{self.version}", which is not a '
            f"published snapshot ({', '.join(numbers[-10:]) or 'there is none'}), and the file is "
            "in no Git repository. Make a snapshot with `nbp publish`, and pin its number.",
        )

    def _git_source(self, code: CodePath, kind: CodeFormat, origin: Origin) -> Source:
        commit, root = origin.commit(), origin.checkout.folder
        path = Path(os.path.normpath(root / code.path.replace("\\", "/").lstrip("/")))
        is_inside = path.is_relative_to(root) and (path != root or kind == "package")
        found = find_file(path, kind) if is_inside else None
        source = Source(root, found or path)
        self.check_allowed(source, origin.connection)
        if found is None:
            raise TaskError(
                ErrorCode.INVALID_GIT_PATH,
                f"Invalid Git path: {code.path} is not a file in {origin.label} at commit "
                f"{commit[:12]}. Correct the path or the ref, or push the file.",
            )
        return source


def journals_folder(code_folder: Path) -> Path:
    """Returns the folder of a run's journals, which all the workflows in that run share."""
    return code_folder.with_name(".writes")


def find_file(path: Path, kind: CodeFormat) -> Path | None:
    with suppress(OSError):
        if kind == "package":
            return package_file(path)
        return find_notebook(path) if kind == "notebook" else path if path.is_file() else None
    return None


def local_notebook(project: Project, task: Task) -> Path | None:
    """Returns the file of a task that runs a notebook of the project, if that exists."""
    code = task.spec.code
    is_local = code and not code.git and task.spec.code_format == "notebook"
    return find_file(project.resolve(code.path), "notebook") if code and is_local else None
