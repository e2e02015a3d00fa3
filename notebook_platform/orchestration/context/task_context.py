"""The facts about one attempt of one task, as its runner gets them."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

import dagster as dg

from notebook_platform.compute.grants import Grant
from notebook_platform.orchestration.context.run_context import RunContext
from notebook_platform.orchestration.state.results import TaskResult
from notebook_platform.outputs.reader import Tables
from notebook_platform.registry.models.workflow import Task


@dataclass(frozen=True)
class TaskContext:
    dagster: dg.AssetExecutionContext
    run: RunContext
    task: Task
    attempt: int
    """Counts from 1 in each run."""
    started: datetime
    folder: Path
    upstream: Mapping[str, TaskResult]
    """The results of the task's ancestors."""
    previous: TaskResult | None
    """This task's last attempt, in this run or in one that it repairs."""
    cancel: threading.Event
    """Set when the step is told to stop. Whatever waits must watch it."""
    grant: Grant | None = None
    """The task's CU and GPUs, if it has `compute:`."""
    earlier_executions: int = 0
    """Attempts in the runs that this one repairs."""
    iteration: int | None = None
    """Counts from 1 in a loop."""
    item_key: str | None = None
    """Names a loop's item, wherever in the list it stands."""
    references: dict[str, Any] = field(default_factory=dict)
    """Further reference roots, such as a loop's `input` or a window's `backfill`."""
    system_parameters: dict[str, str] = field(default_factory=dict)
    """`location`, `fromDate` and the like."""
    built_on: dict[str, str] = field(default_factory=dict)
    """A digest of what the attempt has read of each of its own outputs, by the output's key."""
    tables: Tables | None = None
    """The outputs as a past attempt saw them, in place of their current versions."""

    @property
    def executions(self) -> int:
        return self.earlier_executions + self.attempt
