"""Fetches the files that a repository keeps in Git LFS, and finds those that are not fetched."""

import re
from collections.abc import Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path

from notebook_platform.base.errors import ErrorCode, TaskError
from notebook_platform.base.lfs import POINTER_CAUSE, is_pointer
from notebook_platform.sources.git_command import git, settings, try_git
from notebook_platform.sources.source import enclosing_checkout

LEAVE_POINTERS = settings(
    {"filter.lfs.process": "", "filter.lfs.smudge": "", "filter.lfs.required": "false"}
)
"""Makes a checkout the same whether or not the user has set up Git LFS."""
_FILTER = settings(
    {"filter.lfs.clean": "git-lfs clean -- %f", "filter.lfs.process": "git-lfs filter-process"}
)
_FILE_NAME = re.compile(r"[\w./*?-]*[\w*?]\.\w+|[\w./-]+/\*+")


def fetch_large_files(repository: Path, storage: Path | None, shown_from: Path) -> None:
    """Replaces each pointer in a checkout with its file, or raises with the names of the rest."""
    if not (pointers := _pointers(repository, git(repository, "ls-files", "-z"))):
        return
    cause = "Install git-lfs, or put it on the PATH."
    if try_git(repository, "lfs", "version"):
        cause = "Push the files with `git lfs push --all`."
        # git-lfs would add its hooks to a folder that the user's other repositories share.
        hooks = Path(git(repository, "rev-parse", "--absolute-git-dir"), "hooks")
        own = settings({"core.hooksPath": hooks, "lfs.storage": storage or "lfs"})
        try:
            # The empty lists outrank any that tell a clone to leave some files out.
            git(repository, *_FILTER, *own, "lfs", "pull", "--include=", "--exclude=", "origin")
        except TaskError as error:
            cause = error.message
    if left := [str(path.relative_to(shown_from)) for path in pointers if is_pointer(path)]:
        names = ", ".join(left[:5]) + (f" and {len(left) - 5} more" if left[5:] else "")
        raise TaskError(ErrorCode.GIT_ERROR, f"Cannot fetch {names} from Git LFS. {cause}")


def unfetched_files(folder: Path) -> list[Path]:
    """Returns the pointers in the user's own clone that holds a folder."""
    repository = enclosing_checkout(folder / "any")
    if repository is None or not any(map(_asks_for_lfs, {repository, folder})):
        return []
    # Named outright, the repository may be another user's, and so none of its programs is run.
    options = ("--git-dir=.git", *settings({"core.fsmonitor": "false"}))
    listed = try_git(repository, *options, "ls-files", "-z", "--recurse-submodules")
    return _pointers(repository, listed or "")


def refuse_named_pointers(pointers: Iterable[Path], code: str) -> None:
    """Raises for a pointer that the code names, by itself or by a pattern."""
    if re.search(r"\blfs\W+(pull|checkout)\b", code):
        return
    patterns = {re.sub(r"^[./]*/", "", name) for name in _FILE_NAME.findall(code)}
    for path in pointers:
        if any(fnmatchcase(str(path), f"*/{pattern}") for pattern in patterns):
            raise pointer_error(path)


def pointer_error(path: Path) -> TaskError:
    return TaskError(ErrorCode.GIT_ERROR, f"Cannot read {path}: {POINTER_CAUSE}.")


def _asks_for_lfs(folder: Path) -> bool:
    with suppress(OSError):
        return b"filter=lfs" in (folder / ".gitattributes").read_bytes()
    return False


def _pointers(repository: Path, listed: str) -> list[Path]:
    paths = (repository / name for name in listed.split("\0") if name)
    return [path for path in paths if is_pointer(path) and not path.is_symlink()]
