"""Runs the git program."""

import re
from contextlib import suppress
from pathlib import Path

from notebook_platform.base.errors import ErrorCode, TaskError


def git(folder: Path, *arguments: str) -> str:
    """Returns what a git command prints, or raises `TaskError` with its complaint."""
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


def try_git(folder: Path, *arguments: str) -> str | None:
    """Returns what a git command prints, or `None` if it fails."""
    with suppress(TaskError):
        return git(folder, *arguments)
    return None


def settings(values: dict[str, object]) -> list[str]:
    """Returns the options that give a git command, and those that it starts, these settings."""
    return [word for name, value in values.items() for word in ("-c", f"{name}={value}")]
