"""Finds the repository and ref of a task's file, and the folder where a run checks it out."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from notebook_platform.base.errors import ErrorCode, NbpError, TaskError
from notebook_platform.registry.models.sources import CodePath, GitConnection
from notebook_platform.registry.names import safe_name
from notebook_platform.registry.project import Project
from notebook_platform.sources.git_cache import caches_folder
from notebook_platform.sources.git_fetch import Checkout, Fetch
from notebook_platform.sources.git_remote import Remote
from notebook_platform.sources.permissions import RunAs


@dataclass(frozen=True)
class Origin:
    key: str
    """A name for the registry's connection and ref, whichever version is pinned."""
    connection: str | None
    """The Git connection, or `None` for a repository that holds the project's own files."""
    settings: GitConnection
    checkout: Checkout
    mirror: Path | None = None
    """For the project's own files: the folder that stands for the project's root."""

    @property
    def label(self) -> str:
        if self.connection is None:
            return "the project's repository"
        return f'the Git connection "{self.connection}"'

    def commit(self) -> str:
        """Returns the commit of a fetch that is over, or raises its error."""
        if commit := self.checkout.commit():
            return commit
        cause = f"nothing can be written to {self.checkout.record.parent}. Check that disk's space."
        raise TaskError(ErrorCode.GIT_ERROR, f"Cannot fetch {self.label}: {cause}")

    def at(self, ref: str) -> "Origin":
        return replace(self, checkout=replace(self.checkout, ref=ref))


def connection_origin(project: Project, code: CodePath, folder: Path) -> Origin:
    settings = project.platform.git.get(code.git or "")
    if code.git is None or settings is None:
        message = f'The Git connection "{code.git}" is not in platform.yaml. Add it under git:.'
        raise TaskError(ErrorCode.GIT_ERROR, message)
    key = ".".join(safe_name(part) for part in (code.git, code.ref) if part)
    ref = code.ref or (f"refs/heads/{settings.branch}" if settings.branch else None)
    return Origin(key, code.git, settings, Checkout(ref, folder / key, folder / f"{key}.record"))


def local_key(project: Project, repository: Path) -> str:
    inside = repository != project.root and repository.is_relative_to(project.root)
    # No connection's key starts with an underscore.
    return "_" + (safe_name(str(repository.relative_to(project.root))) if inside else "project")


def local_origin(project: Project, repository: Path, folder: Path) -> Origin:
    """Returns the origin for a repository that holds the project, or that lies in it."""
    key = local_key(project, repository)
    if project.root.is_relative_to(repository):
        destination, mirror = folder / key, folder / key / project.root.relative_to(repository)
    else:
        destination, mirror = folder / key / repository.relative_to(project.root), folder / key
    checkout = Checkout(None, destination, folder / f"{key}.record")
    return Origin(key, None, GitConnection(url=str(repository)), checkout, mirror)


def start_fetches(
    project: Project, origins: Iterable[Origin], run_as: RunAs | None
) -> Iterator[Fetch]:
    """Starts one fetch for each repository, so that all its refs are read at the same moment."""
    groups: dict[tuple[str | None, str], dict[str, Origin]] = {}
    for origin in origins:
        groups.setdefault((origin.connection, origin.settings.url), {})[origin.key] = origin
    for group in groups.values():
        first = next(iter(group.values()))
        checkouts = [origin.checkout for origin in group.values()]
        try:
            remote = _remote(project, first, run_as)
        except NbpError as error:
            failure = TaskError(ErrorCode.GIT_ERROR, f"Cannot fetch {first.label}. {error}")
            for checkout in checkouts:
                checkout.fail(failure)
        else:
            caches = caches_folder(project)
            yield Fetch(first.label, remote, caches, checkouts, first.settings.timeout)


def _remote(project: Project, origin: Origin, run_as: RunAs | None) -> Remote:
    remote = Remote.parse(origin.settings.url, project.root)
    if run_as is None or origin.connection is None:
        return remote
    credential = run_as.account.git.get(origin.connection)
    if credential is None:
        return replace(remote, isolated=True)
    if credential.token:
        token = credential.token.reveal(project.root).strip()
        if not token or not token.isprintable():
            raise NbpError(f'The token of the account "{run_as.name}" is empty or not one line.')
        return Remote(remote.url, credential.username, token, isolated=True)
    key, hosts = (
        name and str(project.root / Path(name).expanduser())
        for name in (credential.ssh_key, credential.known_hosts)
    )
    for file in filter(None, (key, hosts)):
        if not os.access(file, os.R_OK):
            raise NbpError(f'Cannot read {file}, which the account "{run_as.name}" names.')
    return Remote(remote.url, ssh_key=key, known_hosts=hosts, isolated=True)


def discard_checkouts(folder: Path) -> None:
    """Deletes what was checked out, which Git can give again, and keeps what tasks wrote there."""
    for record in folder.glob("*.record"):
        checked_out = record.stat().st_ctime_ns
        kept = []
        for parent, folders, files in os.walk(record.with_suffix("")):
            kept.append(Path(parent))
            for name in {".git", "__pycache__"} & set(folders):
                folders.remove(name)
                shutil.rmtree(Path(parent, name), ignore_errors=True)
            for file in (Path(parent, name) for name in files + folders):
                with suppress(OSError):
                    if file.lstat().st_ctime_ns <= checked_out:
                        file.unlink()
        for parent_folder in reversed(kept):
            with suppress(OSError):
                parent_folder.rmdir()
