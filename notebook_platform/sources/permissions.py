"""Checks the files and the compute that a `run_as` account may use."""

import os
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from notebook_platform.base.errors import ErrorCode, TaskError
from notebook_platform.registry.models.sources import Account
from notebook_platform.registry.project import Project
from notebook_platform.sources.source import Source


@dataclass(frozen=True)
class RunAs:
    name: str
    account: Account

    def check_path(self, project: Project, source: Source, connection: str | None) -> None:
        """Raises `PermissionDenied` for a file that is under none of the account's paths."""
        if self.account.paths is None:
            return
        # A link in an allowed folder must not open the way to a file elsewhere.
        # Path.resolve would raise for links that form a loop.
        file = Path(os.path.realpath(source.path))
        for allowed in self.account.paths:
            prefix, has_prefix, path = allowed.partition(":")
            if has_prefix and prefix in project.platform.git:
                pattern = source.root / path.replace("\\", "/").lstrip("/")
                applies = prefix == connection
            else:
                pattern, applies = project.resolve(allowed), connection is None
            if applies and _covers(Path(os.path.realpath(pattern)), file):
                return
        shown = source.label if connection is None else f"{connection}:{source.label}"
        raise self._denied(f"run {shown}", "paths")

    def check_compute(self, resource: str) -> None:
        if self.account.compute is not None and resource not in self.account.compute:
            raise self._denied(f'use the compute resource "{resource}"', "compute")

    def _denied(self, action: str, limit: str) -> TaskError:
        return TaskError(
            ErrorCode.PERMISSION_DENIED,
            f'The account "{self.name}" may not {action}. '
            f"To allow it, add it to the account's {limit} in platform.yaml.",
        )


def _covers(pattern: Path, file: Path) -> bool:
    """Returns whether a pattern names the file, with or without extension, or a folder above it."""
    return any(_starts_with(path.parts, pattern.parts) for path in (file, file.parent / file.stem))


def _starts_with(parts: tuple[str, ...], pattern: tuple[str, ...]) -> bool:
    if not pattern:
        return True
    if pattern[0] == "**":
        return any(_starts_with(parts[skipped:], pattern[1:]) for skipped in range(len(parts)))
    # A folder's name may itself hold brackets, which a pattern would read as a set.
    matches = bool(parts) and (parts[0] == pattern[0] or fnmatchcase(parts[0], pattern[0]))
    return matches and _starts_with(parts[1:], pattern[1:])
