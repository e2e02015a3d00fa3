"""Keeps one bare repository for each remote, which all runs share and bring up to date."""

import hashlib
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from notebook_platform.base.errors import ErrorCode, TaskError, suggest
from notebook_platform.base.locks import locked, try_lock

if TYPE_CHECKING:
    from notebook_platform.registry.project import Project

_DEFAULT_BRANCH = "refs/nbp/default"
_LOCAL_DAMAGE = re.compile(r"corrupt|bad object|is empty|not a git repository|unable to read")


def caches_folder(project: "Project") -> Path:
    return project.cache / "git"


def stale_caches(project: "Project", unused_since: datetime) -> list[Path]:
    caches = (path for path in caches_folder(project).glob("*") if path.is_dir())
    return sorted(path for path in caches if path.stat().st_mtime < unused_since.timestamp())


def remove_cache(path: Path) -> bool:
    """Deletes a cache, unless a fetch is using it. Checkouts do not depend on it."""
    with path.with_suffix(".lock").open("a") as lock:
        if is_free := try_lock(lock):
            shutil.rmtree(path)
        return is_free


def current_commit(checkout: Path) -> str | None:
    return try_git(checkout, "--git-dir=.git", "rev-parse", "--verify", "--quiet", "HEAD")


@contextmanager
def locked_cache(folder: Path, url: str) -> Iterator["GitCache"]:
    path = folder / hashlib.sha256(url.encode()).hexdigest()[:20]
    with locked(path.with_suffix(".lock")):
        yield GitCache(path, url)


class GitCache:
    """The bare copy of one remote. Git takes its credentials from this process's environment."""

    def __init__(self, path: Path, url: str) -> None:
        self._path = path
        self._url = url

    def update(self, *, with_default_branch: bool) -> None:
        """Makes the branches and tags the same as the remote's, or raises."""
        refspecs = ["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"]
        refspecs += [f"+HEAD:{_DEFAULT_BRANCH}"] if with_default_branch else []
        if self._path.exists():
            # This process holds the cache, so these were left by a git that was killed.
            for pattern in ("*.lock", "refs/**/*.lock"):
                for lock in self._path.glob(pattern):
                    lock.unlink()
            try:
                self._fetch("--prune", "--", self._url, *refspecs)
            except TaskError as error:
                if not _LOCAL_DAMAGE.search(error.message):
                    raise
                shutil.rmtree(self._path)
            else:
                self._path.touch()
                return
        _git(self._path.parent, "init", "--quiet", "--bare", "--template=", str(self._path))
        self._fetch("--", self._url, *refspecs)

    def resolve(self, ref: str | None) -> str:
        """Returns the commit of a branch, a tag or a commit's id. `None` is the default branch."""
        if ref in (None, "HEAD"):
            return self._commit(_DEFAULT_BRANCH) or ""
        branch, tag = (self._commit(f"refs/{kind}/{ref}") for kind in ("heads", "tags"))
        if branch and tag and branch != tag:
            message = (
                f'"{ref}" is both a branch and a tag. Write refs/heads/{ref} or refs/tags/{ref}.'
            )
            raise TaskError(ErrorCode.GIT_ERROR, message)
        if commit := branch or tag or self._other_commit(ref):
            return commit
        names = self._run("for-each-ref", "--format=%(refname:strip=2)", "refs/heads", "refs/tags")
        shown = ref.removeprefix("refs/heads/")
        message = f'There is no branch, tag or commit "{shown}". {suggest(shown, names.split())}'
        raise TaskError(ErrorCode.GIT_ERROR, message)

    def check_out(self, commit: str, destination: Path) -> None:
        """Clones the cache at a commit. The clone's objects are hard links where possible."""
        destination.parent.mkdir(parents=True, exist_ok=True)
        options = ("--quiet", "--no-checkout", "--template=", "--origin=origin")
        _git(destination.parent, "clone", *options, "--", str(self._path), str(destination))
        # Submodules with relative addresses, and Git LFS, start from this.
        _git(destination, "remote", "set-url", "origin", self._url)
        _git(destination, "checkout", "--quiet", "--detach", commit)
        if (destination / ".gitmodules").exists():
            _git(destination, "submodule", "--quiet", "update", "--init", "--recursive")

    def _other_commit(self, ref: str) -> str | None:
        is_id = re.fullmatch(r"[0-9a-fA-F]{4,64}", ref)
        is_fetched = is_id or ref.startswith(("refs/heads/", "refs/tags/"))
        if is_fetched and (commit := self._commit(ref)):
            return commit
        if is_id or ref.startswith("refs/"):
            # Such as a pull request's commit, which is on no branch.
            with suppress(TaskError):
                self._fetch("--", self._url, f"+{ref}:refs/nbp/asked")
                return self._commit("refs/nbp/asked")
        return None

    def _commit(self, name: str) -> str | None:
        with suppress(TaskError):
            return self._run("rev-parse", "--verify", "--quiet", f"{name}^{{commit}}")
        return None

    def _fetch(self, *arguments: str) -> None:
        # Without --update-shallow, git leaves a shallow remote's refs as they were, and succeeds.
        options = ("--quiet", "--no-tags", "--no-recurse-submodules", "--update-shallow")
        self._run("fetch", *options, *arguments)

    def _run(self, *arguments: str) -> str:
        # Named outright, or git would take a damaged cache for a folder in the user's repository.
        return _git(self._path, f"--git-dir={self._path}", *arguments)


def try_git(folder: Path, *arguments: str) -> str | None:
    """Returns what a git command prints, or `None` if it fails."""
    with suppress(TaskError):
        return _git(folder, *arguments)
    return None


def _git(folder: Path, *arguments: str) -> str:
    try:
        from git import Git
    except ImportError:
        message = "The git program is not installed. Install it, or put it on the PATH."
        raise TaskError(ErrorCode.GIT_ERROR, message) from None

    status, output, errors = Git(folder).execute(
        ["git", *arguments],
        with_extended_output=True,
        with_exceptions=False,
        as_process=False,
        stdout_as_string=True,
    )
    if status:
        said = " ".join(re.sub(r"(?m)^(fatal|error): ", "", errors).split())
        raise TaskError(ErrorCode.GIT_ERROR, said[:1000] or f"git exited with status {status}.")
    return output
