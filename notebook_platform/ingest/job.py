"""What an ingestion's process is told to do, and what it answers."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from notebook_platform.ingest.binding import Clause
from notebook_platform.ingest.file_listing import WatchedPath
from notebook_platform.outputs.commit_rules import OutputState
from notebook_platform.outputs.environments import ActiveEnvironment
from notebook_platform.outputs.manifest import Checkpoint
from notebook_platform.registry.models.ingest import Ingest
from notebook_platform.registry.models.outputs import Output


@dataclass(frozen=True)
class Job:
    settings: Ingest
    """The task's key, with the references in its connection and its table filled in."""
    output: Output
    environment: ActiveEnvironment
    location: Path
    scratch: Path
    state: OutputState | None
    """What the new rows will be added to. There is none for a whole copy or a first one."""
    variables: dict[str, str] = field(default_factory=dict, repr=False)
    """The environment variables that platform.yaml names, which a task does not inherit."""
    url: str = field(default="", repr=False)
    query: Clause | None = None
    where: Clause | None = None
    zone: str = "UTC"
    has_one_source: bool = True
    """Whether the connection and the table are the same in every run and iteration."""
    paths: tuple[WatchedPath, ...] = ()
    arrivals: dict[str, Any] = field(default_factory=dict)
    """The `location` and the `files` of the file trigger that started the run."""

    @property
    def checkpoints(self) -> Iterator[Checkpoint]:
        """Yields those that the output holds, oldest first."""
        writes = sorted(self.state.writes if self.state else (), key=lambda one: one.sequence)
        return (checkpoint for write in writes for checkpoint in write.checkpoints)


@dataclass(frozen=True)
class Copied:
    values: dict[str, int]
    """The task's values, such as `rows`."""
    checkpoint: Checkpoint | None = None
    """The progress to publish with the rows, unless there is none."""


def digest(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]
