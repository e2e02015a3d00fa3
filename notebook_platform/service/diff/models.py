"""The differences between two runs. Each dictionary of changes holds only the names that differ."""

from datetime import datetime
from typing import Any, Generic, Literal

from notebook_platform.orchestration.state.provenance import PublishedOutput, ReadInput
from notebook_platform.registry.states import RunState, TaskState
from notebook_platform.service.base import ServiceModel, T


class Change(ServiceModel, Generic[T]):
    """A value in the first run and in the second. `None` stands for a run that has none."""

    before: T | None
    after: T | None


class CellDiff(ServiceModel):
    change: Literal["changed", "added", "removed"]
    before: int | None = None
    """The cell's number in the first run's file, from 1."""
    after: int | None = None
    diff: str
    """The lines of a unified diff."""


class FileDiff(ServiceModel):
    file: Change[str]
    """The file's path in each run that used it."""
    cells: list[CellDiff] = []
    diff: str | None = None
    """The unified diff of a file that has no cells, or of what a notebook has beside them."""
    note: str | None = None
    """Why what changed cannot be shown."""


class IterationDiff(ServiceModel):
    item: Any
    state: Change[TaskState]
    seconds: Change[float]
    parameters: dict[str, Change[str]] = {}


class TaskDiff(ServiceModel):
    state: Change[TaskState]
    attempts: Change[int]
    seconds: Change[float]
    error: Change[str]
    code: list[FileDiff] = []
    parameters: dict[str, Change[str]] = {}
    """The task's own, and a script's `arguments`. Those of the run are not repeated."""
    python: dict[str, Change[str]] = {}
    """The interpreter's `version`, `origin` and `executable`."""
    packages: dict[str, Change[str]] = {}
    inputs: dict[str, Change[ReadInput]] = {}
    tables: dict[str, Change[int]] = {}
    """The version of each Delta table that it read."""
    outputs: dict[str, Change[PublishedOutput]] = {}
    results: dict[str, Change[Any]] = {}
    """Its task values as `values.KEY`, its `exit_value`, a query's `row_count`, an `outcome`."""
    iterations: list[IterationDiff] = []
    called: "RunDiff | None" = None
    """The differences between the runs that a workflow task started."""
    unknown: list[str] = []
    """Says what could not be compared, and why."""


class ComparedRun(ServiceModel):
    run_id: str
    workflow: str
    state: RunState
    created: datetime
    seconds: float | None


class RunDiff(ServiceModel):
    before: ComparedRun
    after: ComparedRun
    settings: dict[str, Change[str]]
    """The `window`, `environment`, `version`, `account`, `trigger`, `scratch` and `compute`."""
    parameters: dict[str, Change[str]]
    commits: dict[str, Change[str]]
    workflow_files: list[FileDiff]
    tasks: dict[str, TaskDiff]
    """Every task of either run, whether or not it differs."""
