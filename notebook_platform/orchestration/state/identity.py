"""Keeps in `.nbp` what identifies a project wherever its folder is moved."""

import os
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import dagster as dg
from pydantic import BaseModel

from notebook_platform.base.atomic import write_file
from notebook_platform.base.errors import NbpError
from notebook_platform.base.locks import locked
from notebook_platform.base.records import dump_record, load_record
from notebook_platform.orchestration.state import tags
from notebook_platform.registry.project import Project

_SAMPLED_RUNS = 500
_FILE, _LOCK = "identity.json", "identity.lock"


class Identity(BaseModel):
    id: str
    """A random name, which a copy of the project has too."""
    roots: list[str]
    """The folders that the project has been in."""


def state_folder(root: str | Path) -> Path:
    """Returns a project's `.nbp` without making it, since the project may have gone from there."""
    return Path(root, ".nbp")


def identity_of(root: str | Path) -> Identity | None:
    file = state_folder(root) / _FILE
    try:
        return Identity.model_validate(load_record(file.read_bytes(), file, NbpError))
    except (FileNotFoundError, NotADirectoryError):
        return None


def note_identity(project: Project, instance: dg.DagsterInstance) -> Identity:
    """Returns the project's identity, which it makes on first use and updates after a move."""
    found = identity_of(project.root)
    if found and str(project.root) in found.roots:
        return found
    with locked(project.state / _LOCK):
        found = identity_of(project.root) or Identity(
            id=uuid.uuid4().hex, roots=_roots_of_runs(project, instance)
        )
        found.roots = list(dict.fromkeys([*found.roots, str(project.root)]))
        write_file(project.state / _FILE, dump_record(found.model_dump()), durable=True)
    return found


def _roots_of_runs(project: Project, instance: dg.DagsterInstance) -> list[str]:
    ids = [folder.name for folder in project.runs.glob("*")][:_SAMPLED_RUNS]
    runs = instance.get_runs(dg.RunsFilter(run_ids=ids)) if ids else []
    return [root for run in runs if (root := run.tags.get(tags.PROJECT))]


def witness_time(project: Project) -> int:
    """Returns the time of a file that nothing writes. It changes in a copy that keeps no times."""
    try:
        return (project.state / _LOCK).stat().st_mtime_ns
    except FileNotFoundError:
        return 0


def former_roots(project: Project) -> list[str]:
    found = identity_of(project.root)
    return [root for root in (found.roots if found else ()) if root != str(project.root)]


def rebased(data: Any, former: Iterable[str], root: str | Path) -> Any:
    """Returns JSON data in which each path inside a former root leads into the present one."""
    # One root may be inside another, so the longest that fits is the one that was meant.
    roots = sorted({*former, str(root)}, key=len, reverse=True)

    def rebase(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: rebase(item) for key, item in value.items()}
        if isinstance(value, list):
            return [rebase(item) for item in value]
        if type(value) is str:
            for old in roots:
                if value == old or value.startswith(old + os.sep):
                    return f"{root}{value.removeprefix(old)}"
        return value

    return rebase(data) if len(roots) > 1 else data
