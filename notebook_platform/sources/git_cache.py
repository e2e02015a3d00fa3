"""Keeps one bare repository for each remote, which all runs share and bring up to date."""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from notebook_platform.base.atomic import discard
from notebook_platform.base.errors import ErrorCode, TaskError, suggest
from notebook_platform.base.locks import locked, try_lock
from notebook_platform.sources.git_command import git, settings, try_git
from notebook_platform.sources.git_remote import is_local
from notebook_platform.sources.large_files import LEAVE_POINTERS, fetch_large_files

if TYPE_CHECKING:
    from notebook_platform.registry.project import Project

_DEFAULT_BRANCH = "refs/nbp/default"
_LEFTOVERS = (
    *("*.lock", "refs/**/*.lock", "objects/**/*.lock", "packed-refs.new"),
    *("objects/*/tmp_*", "objects/pack/*.keep", "lfs/tmp/*", "lfs/incomplete/*"),
)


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
            path.with_suffix(".config").unlink(missing_ok=True)
        return is_free


def current_commit(checkout: Path) -> str | None:
    return try_git(checkout, "--git-dir=.git", "rev-parse", "--verify", "--quiet", "HEAD")


@contextmanager
def locked_cache(folder: Path, url: str) -> Iterator["GitCache"]:
    path = folder / hashlib.sha256(url.encode()).hexdigest()[:20]
    with locked(path.with_suffix(".lock")):
        _trust_any_owner(path.with_suffix(".config"))
        yield GitCache(path, url)


def _trust_any_owner(file: Path) -> None:
    """Lets this process's git use repositories that seem to be another user's.

    A volume may map owners, and git only meets its own folders and the project's remotes here. The
    setting must be in a file, since git drops other kinds when it opens a local remote.
    """
    folder = os.environ.get("XDG_CONFIG_HOME") or "~/.config"
    named = os.environ.get("GIT_CONFIG_GLOBAL")
    usual = [f"{folder}/git/config", "~/.gitconfig"] if named is None else [named]
    paths = (Path(os.path.expanduser(name)).absolute() for name in usual)  # noqa: PTH111
    readable = (path for path in paths if os.access(path, os.R_OK) and path.is_file())
    lines = [f"path = {json.dumps(str(path), ensure_ascii=False)}" for path in readable]
    file.write_bytes(os.fsencode("\n".join(["[include]", *lines, "[safe]", "directory = *", ""])))
    os.environ["GIT_CONFIG_GLOBAL"] = str(file)


class GitCache:
    """The bare copy of one remote. Git takes its credentials from this process's environment."""

    def __init__(self, path: Path, url: str) -> None:
        self._path = path
        self._url = url
        self._refspecs = ["+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*"]
        self._is_new = False

    def update(self, *, with_default_branch: bool) -> None:
        """Makes the branches and tags the same as the remote's, or raises."""
        self._refspecs += [f"+HEAD:{_DEFAULT_BRANCH}"] if with_default_branch else []
        # This process holds the cache, so these were left by a git that was killed.
        for leftover in [path for pattern in _LEFTOVERS for path in self._path.glob(pattern)]:
            discard(leftover)
        shutil.rmtree(self._draft, ignore_errors=True)
        if self._path.exists():
            with suppress(TaskError):
                self._fetch("--prune", "--", self._url, *self._refspecs)
                self._path.touch()
                return
        self._replace()

    @property
    def _draft(self) -> Path:
        return self._path.with_suffix(".draft")

    def _replace(self) -> None:
        """Fetches everything afresh. If that fails, as the remote is away, the old cache stays."""
        # Git reports damage in too many ways to tell it from other faults by the message.
        draft = GitCache(self._draft, self._url)
        try:
            draft._create("sha1")
            if re.match(r"\w{64}\t", draft._run("ls-remote", "--", self._url)):
                draft._create("sha256")
            draft._fetch("--", self._url, *self._refspecs)
            shutil.rmtree(self._path, ignore_errors=True)
            self._draft.rename(self._path)
            self._is_new = True
        finally:
            shutil.rmtree(self._draft, ignore_errors=True)

    def _create(self, algorithm: str) -> None:
        shutil.rmtree(self._path, ignore_errors=True)
        options = ("--quiet", "--bare", "--template=", f"--object-format={algorithm}")
        git(self._path.parent, "init", *options, str(self._path))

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

    def check_out(self, ref: str | None, destination: Path) -> str:
        """Makes a whole checkout of a ref, and returns its commit."""
        commit = self.resolve(ref)
        try:
            self._clone(commit, destination)
        except TaskError:
            # A fetch does not read the files that the cache has, and so misses damage to them.
            if self._is_new:
                raise
            self._replace()
            self._clone(commit := self.resolve(ref), destination)
        self._complete(destination, destination)
        return commit

    def _clone(self, commit: str, destination: Path) -> None:
        """Clones the cache at a commit. The clone's objects are hard links where possible."""
        shutil.rmtree(destination, ignore_errors=True)
        destination.parent.mkdir(parents=True, exist_ok=True)
        options = ("--quiet", "--no-checkout", "--template=", "--origin=origin")
        git(destination.parent, "clone", *options, "--", str(self._path), str(destination))
        # Submodules with relative addresses, and Git LFS, start from this.
        git(destination, "remote", "set-url", "origin", self._url)
        # Without --force, git succeeds though it could not write some of the files.
        git(destination, *LEAVE_POINTERS, "checkout", "--quiet", "--force", "--detach", commit)

    def _complete(self, repository: Path, top: Path) -> None:
        """Adds a checkout's large files and submodules, and theirs."""
        is_here = is_local(git(repository, "remote", "get-url", "origin"))
        # git-lfs would take the cache's store for that of a local remote too.
        fetch_large_files(repository, None if is_here else self._path / "lfs", top)
        if not (repository / ".gitmodules").exists():
            return
        # A repository on a server must not be able to name this machine's folders.
        options = [*LEAVE_POINTERS, *settings({"protocol.file.allow": "always"} if is_here else {})]
        git(repository, *options, "submodule", "--quiet", "update", "--init", "--force")
        listed = git(repository, "submodule", "--quiet", "foreach", r'printf "%s\0" "$sm_path"')
        for name in filter(None, listed.split("\0")):
            self._complete(repository / name, top)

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
        return git(self._path, f"--git-dir={self._path}", *arguments)
