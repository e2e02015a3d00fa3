"""The state that the steps of a job's translation share."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from notebook_platform.importers.connections import Connections
from notebook_platform.importers.databricks.code_paths import Locator
from notebook_platform.importers.databricks.export import Job
from notebook_platform.importers.databricks.fields import Fields
from notebook_platform.importers.report import Kind, Notes, Refusal
from notebook_platform.registry.project import Project


@dataclass(frozen=True)
class ImportContext:
    """The project and the look-ups that all jobs of an import share."""

    project: Project
    locator: Locator
    connections: Connections
    workflow_names: Mapping[str, str]
    """The workflow for each id, key and name by which a job may be called."""
    packages: Mapping[Path, list[Path]]


@dataclass
class Translation:
    job: Job
    settings: Fields
    context: ImportContext
    notes: Notes = field(default_factory=Notes)
    parameters: dict[str, str] = field(default_factory=dict)
    """The job's parameters, with their defaults."""
    task_parameters: dict[str, str] = field(default_factory=dict)
    """The job's parameters whose default has a value only inside a task."""
    loop_names: dict[str, str] = field(default_factory=dict)
    """The name of each loop, by the key of its inner task."""
    ml_tasks: set[str | None] = field(default_factory=set)
    """The tasks whose runtime has, or may have, the machine learning packages."""
    initial_catalogs: set[str] = field(default_factory=set)
    """The default catalogs that the clusters set."""
    libraries: dict[str, tuple[str, list[str]]] = field(default_factory=dict)
    """The shared cluster of each task that has one, and what the task installs there."""
    task: str | None = None
    """The name of the task that is being translated."""

    def note(self, kind: Kind, text: str) -> None:
        self.notes.add(kind, text, self.task)

    @contextmanager
    def optional_part(self, what: str) -> Iterator[None]:
        """Turns a `Refusal` into a note, for a part that the job's results do not depend on."""
        try:
            yield
        except Refusal as refusal:
            self.note(Kind.LEFT_OUT, f"{what}: {refusal}")
