"""The results of tasks and runs."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

from pydantic import BaseModel, Field

from notebook_platform.base.errors import ErrorCode
from notebook_platform.registry.states import RunState, TaskState


class TaskResult(BaseModel):
    state: TaskState = TaskState.PENDING
    error_code: ErrorCode | None = None
    message: str | None = None
    attempts: int = 0
    """The number of attempts in the run that decided this task."""
    started: datetime | None = None
    ended: datetime | None = None
    values: dict[str, Any] = {}
    redacted_values: list[str] = []
    """The keys of the task values that held a secret."""
    exit_value: str | None = None
    notebook: str | None = None
    outputs: dict[str, str] = {}
    read_from: dict[str, str] = {}
    """The environment of each output that it read from another, by `reads_from`."""
    tables_read: list[str] = []
    """The catalog's tables that the task read, by their whole names, and Delta tables by path."""
    tables_written: list[str] = []
    differences: list[str] = []
    """How its Python differed from that of the attempt that it repaired, or of its version."""
    cell: int | None = None
    traceback: str | None = None
    output: dict[str, Any] = {}
    links: dict[str, str] = {}
    run_id: str | None = None
    """The run that decided this task: an earlier one, for a task that a repair kept."""
    executions: int = 0
    """The number of attempts in this run and in those that it repairs."""


class RunResult(BaseModel):
    run_id: str
    workflow: str
    state: RunState
    message: str | None = None
    """Why the run ended, where no task explains it."""
    created: datetime
    started: datetime | None = None
    ended: datetime | None = None
    repairs: str | None = None
    """The id of the run that this one repairs."""
    window: str | None = None
    scratch: str | None = None
    """For a scratch run, what `--env` takes to show its data."""
    parameters: dict[str, str] = {}
    commits: dict[str, str] = {}
    """The Git commits that the run used, by connection and ref."""
    tasks: dict[str, TaskResult] = {}
    """Each task's result, by its name or, in a run of several workflows, by `workflow.task`."""
    workflows: list[str] = Field(default=[], exclude=True)

    def tasks_of(self, workflow: str, names: Iterable[str]) -> dict[str, TaskResult]:
        """Returns the results that the run has of one workflow's tasks, by their own names."""
        prefix = "" if self.workflow == workflow else f"{workflow}."
        return {name: self.tasks[prefix + name] for name in names if prefix + name in self.tasks}

    def split(self, name: str) -> tuple[str, str]:
        """Returns the workflow and the task that a key of `tasks` stands for."""
        if len(self.workflows) <= 1:
            return self.workflow, name
        workflow = max((one for one in self.workflows if name.startswith(f"{one}.")), key=len)
        return workflow, name.removeprefix(f"{workflow}.")
