"""Validates translated workflows, and chooses file names that replace none of the user's."""

import re
import tempfile
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from notebook_platform.importers.connections import Connections
from notebook_platform.importers.report import Kind, Notes, Refusal
from notebook_platform.importers.yaml_writer import workflow_text
from notebook_platform.registry.loader import WorkflowFile, load_file
from notebook_platform.registry.models.platform import Platform
from notebook_platform.registry.names import safe_name
from notebook_platform.registry.project import Project

_OPTIONAL_KEYS = ("schedules", "triggers", "alerts", "tags")


@dataclass
class WorkflowDraft:
    title: str
    data: dict[str, Any]
    notes: Notes

    @property
    def name(self) -> str:
        return str(self.data["name"])

    @property
    def text(self) -> str:
        return workflow_text(self.title, self.data, self.notes)


@dataclass(frozen=True)
class _PlannedProject(Project):
    """The project as it will be once platform.yaml has its new Git connections."""

    planned: Platform = field(default_factory=Platform)

    @property
    def platform(self) -> Platform:
        return self.planned


def load_draft(draft: WorkflowDraft, connections: Connections) -> WorkflowFile:
    """Loads a draft as the registry will, dropping invalid schedules, triggers, alerts or tags."""
    loaded = _load(draft.data, connections)
    for key in _OPTIONAL_KEYS:
        if loaded.errors and key in draft.data:
            rest = {name: value for name, value in draft.data.items() if name != key}
            without = _load(rest, connections)
            remaining = {error.message for error in without.errors}
            if causes := [error for error in loaded.errors if error.message not in remaining]:
                draft.data, loaded = rest, without
                reasons = " ".join(f"{error.message} {error.hint}".strip() for error in causes)
                draft.notes.add(Kind.LEFT_OUT, f"The {key}: {reasons}")
    if loaded.errors:
        reasons = " ".join(dict.fromkeys(f"{e.message} {e.hint}".strip() for e in loaded.errors))
        raise Refusal(f"Its workflow would not be valid. {reasons}")
    return loaded


def _load(data: dict[str, Any], connections: Connections) -> WorkflowFile:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "draft.yaml")
        file.write_text(workflow_text("Draft", data, ()), "utf-8", errors="backslashreplace")
        root, platform = connections.project.root, connections.planned_platform()
        return load_file(_PlannedProject(root, Path(folder), platform), file)


def new_file(project: Project, name: str, taken: Collection[Path]) -> Path:
    """Returns a workflow's file, whose name differs from those taken even if case is ignored."""
    is_plain = re.fullmatch(r"\w[\w.-]{0,79}", name, re.ASCII)
    stem = name if is_plain else safe_name(name)
    while any(file.name.casefold() == f"{stem}.yaml".casefold() for file in taken):
        stem += "_job"
    return project.workflows_folder / f"{stem}.yaml"
