"""What the parts of a job's translation share."""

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
class Surroundings:
    """What is the same for all jobs of an import."""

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
    around: Surroundings
    notes: Notes = field(default_factory=Notes)
    parameters: dict[str, str] = field(default_factory=dict)
    """The job's, with their defaults."""
    task_parameters: dict[str, str] = field(default_factory=dict)
    """Those of the job's whose default has a value only inside a task."""
    loop_names: dict[str, str] = field(default_factory=dict)
    """For the key of each loop's inner task, that of its loop."""
    task: str | None = None
    """The one being translated."""

    def note(self, kind: Kind, text: str) -> None:
        self.notes.add(kind, text, self.task)

    @contextmanager
    def dispensable(self, what: str) -> Iterator[None]:
        """For a part that the job's results do not depend on: a fault drops only that part."""
        try:
            yield
        except Refusal as refusal:
            self.note(Kind.LEFT_OUT, f"{what}: {refusal}")
