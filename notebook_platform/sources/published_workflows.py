"""Finds a workflow's file as a version has it: in a snapshot, or at a commit of the project."""

import tarfile
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from notebook_platform.base.atomic import draft_folder, write_file
from notebook_platform.base.errors import NbpError
from notebook_platform.registry import last_valid
from notebook_platform.registry.loader import WorkflowFile, load_workflow, workflow_file
from notebook_platform.registry.models.sources import check_git_ref
from notebook_platform.registry.models.workflow import Workflow
from notebook_platform.registry.names import safe_name
from notebook_platform.registry.project import Project
from notebook_platform.registry.published import LIVE_COPY
from notebook_platform.registry.windows import zone_of
from notebook_platform.sources.git_command import try_git
from notebook_platform.sources.repositories import local_key
from notebook_platform.sources.snapshots import find_snapshot
from notebook_platform.sources.source import enclosing_checkout


@dataclass(frozen=True)
class PublishedFile:
    name: str
    """The workflow's name."""
    file_name: str
    content: bytes
    commits: Mapping[str, str] = field(default_factory=dict)
    """The commit that it comes from, by its repository's key, if the version is one of Git."""

    def write(self, project: Project, workflows: Path) -> None:
        """Puts it into a folder of workflows, with the live file beside it."""
        live = ""
        with suppress(NbpError):
            live = last_valid.standing_text(project, workflow_file(project, self.name))
        with draft_folder(workflows / safe_name(self.name)) as folder:
            write_file(folder / self.file_name, self.content)
            write_file(folder / LIVE_COPY, live)

    def load(self, project: Project) -> WorkflowFile:
        with tempfile.TemporaryDirectory() as folder:
            self.write(project, Path(folder))
            return workflow_file(Project(project.root, Path(folder)), self.name)


@dataclass(frozen=True)
class PinnedVersion:
    name: str
    """A snapshot's number, or else a Git tag or commit."""
    commits: Mapping[str, str] = field(default_factory=dict)
    """What a run that this one repairs, or its caller, found it to mean, since tags move."""

    def file_of(self, project: Project, workflow: str) -> PublishedFile | None:
        """Returns a workflow's file, or `None` if this version has only code."""
        if snapshot := find_snapshot(project, workflow, self.name):
            files = (snapshot.workflows / safe_name(workflow)).glob("*")
            return next(
                (PublishedFile(workflow, one.name, one.read_bytes()) for one in files), None
            )
        return self._in_git(project, workflow)

    def _in_git(self, project: Project, workflow: str) -> PublishedFile | None:
        live = Project(project.root).workflows_folder
        if (repository := enclosing_checkout(live)) is None:
            return None
        key = local_key(project, repository)
        try:
            ref = self.commits.get(key) or check_git_ref(self.name)
        except ValueError:
            return None
        asked = ("rev-parse", "--verify", "--quiet", f"{ref}^{{commit}}")
        if not (commit := try_git(repository, "--git-dir=.git", *asked)):
            return None
        with tempfile.TemporaryDirectory() as scratch:
            archive, folder = Path(scratch, "workflows.tar"), Path(scratch, "workflows")
            tree = f"{commit}:{live.relative_to(repository)}"
            if try_git(repository, "--git-dir=.git", "archive", "-o", str(archive), tree) is None:
                return None
            _extract(archive, folder)
            with suppress(NbpError):
                file = workflow_file(Project(project.root, folder), workflow).file
                return PublishedFile(workflow, file.name, file.read_bytes(), {key: commit})
        return None


def workflow_at(project: Project, name: str, version: PinnedVersion | None) -> Workflow:
    """Returns a workflow as a version has it or, if that has no file of it, as it is now."""
    project = Project(project.root)
    published = version.file_of(project, name) if version else None
    return published.load(project).require() if published else load_workflow(project, name)


def _extract(archive: Path, folder: Path) -> None:
    with tarfile.open(archive) as members:
        for member in members:
            is_plain = member.isfile() and ".." not in Path(member.name).parts
            if is_plain and (content := members.extractfile(member)):
                write_file(folder / member.name, content.read())


def obstacle(live: Workflow, published: Workflow, *, is_partial: bool) -> str | None:
    """Returns why a run that Dagster made from the live workflow cannot run the published one."""
    if _windows(live) != _windows(published):
        return (
            "has other windows than the workflow has now, from which the scheduler takes a run's "
            "window. Publish and pin a newer version."
        )
    if is_partial and _graph(live) != _graph(published):
        return (
            "has other tasks, edges or outputs than the workflow has now, from which this run's "
            "tasks were selected. Launch the whole job, or use `nbp repair`."
        )
    return None


def _windows(workflow: Workflow) -> object:
    if (window := workflow.window) is None:
        return None
    return window.every, zone_of(workflow).key, window.every == "week" and window.start.weekday()


def _graph(workflow: Workflow) -> object:
    return {
        task.name: (set(task.upstreams), {one.key: one.checks for one in task.outputs})
        for task in workflow.tasks
    }
