"""The facts about a run that are fixed when it starts."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

import dagster as dg

from notebook_platform.base.errors import ErrorCode, NbpError, TaskError
from notebook_platform.orchestration.state import tags
from notebook_platform.orchestration.state.scratch_runs import layer_of
from notebook_platform.outputs.environments import ActiveEnvironment, find_environment
from notebook_platform.outputs.scratch import of_run
from notebook_platform.registry import windows
from notebook_platform.registry.models.workflow import Task, Workflow
from notebook_platform.registry.names import step_key
from notebook_platform.registry.project import Project
from notebook_platform.registry.values import Argument


@dataclass(frozen=True)
class RunContext:
    """Describes one workflow in one run. Every process of the run derives the same values."""

    instance: dg.DagsterInstance
    project: Project
    workflow: Workflow
    run_id: str
    earlier_run_ids: tuple[str, ...]
    """The runs that this one repairs, latest first."""
    tags: Mapping[str, str]
    settings: Mapping[str, Any]
    """This workflow's run config: `parameters`, `environment`, `compute`."""
    created: datetime
    first_created: datetime
    """When the first of `earlier_run_ids` was created, or else this run."""
    trigger_time: datetime
    """When the run was due, in the zone of its formulas. A repair keeps it."""
    parameters: Mapping[str, Argument]

    @property
    def root_run_id(self) -> str:
        """The id of the first run, which its repairs share."""
        return self.earlier_run_ids[-1] if self.earlier_run_ids else self.run_id

    @property
    def partition_key(self) -> str | None:
        return self.tags.get(tags.PARTITION)

    @property
    def is_afresh(self) -> bool:
        """Whether its ingestions forget their progress."""
        return self.tags.get(tags.AFRESH, "").lower() == "true"

    @cached_property
    def scratch(self) -> str | None:
        """The id of the layer that takes a scratch run's writes."""
        run = self.instance.get_run_by_id(self.run_id)
        if run is None:
            raise TaskError(ErrorCode.CANCELED, f"The run {self.run_id} has been deleted.")
        return layer_of(self.instance, run)

    @property
    def folder(self) -> Path:
        return self.project.run_folder(self.run_id)

    @property
    def url(self) -> str:
        return f"{self.project.platform.url.rstrip('/')}/runs/{self.run_id}"

    @property
    def environment(self) -> ActiveEnvironment:
        """The environment whose data the run reads and writes. It raises `TaskError`."""
        try:
            found = find_environment(self.project, self.settings.get("environment"))
            return of_run(found, self.scratch) if self.scratch else found
        except NbpError as error:
            raise TaskError(ErrorCode.INVALID_PARAMETER, str(error)) from None

    @property
    def window(self) -> windows.Span | None:
        """The window that the run processes, if its workflow has any. It raises `TaskError`."""
        workflow = self.workflow
        if workflow.window is None:
            return None
        first, last = (
            self.tags.get(f"dagster/asset_partition_range_{end}") for end in ("start", "end")
        )
        try:
            if first != last:
                raise NbpError(
                    f"A run processes one window, and this one was given {first} to {last}. "
                    "Use `nbp backfill`, or a backfill in the web UI."
                )
            key = self.partition_key or first or windows.default_key(workflow, self.trigger_time)
            return windows.window_of_key(workflow, str(key))
        except NbpError as error:
            raise TaskError(ErrorCode.INVALID_PARAMETER, str(error)) from None

    def planned_tasks(self) -> list[Task]:
        """Returns the tasks that this run executes. A repair, or a selection, leaves some out."""
        run, workflow = self.instance.get_run_by_id(self.run_id), self.workflow
        keys = set(run.step_keys_to_execute or ()) if run else set()
        return [t for t in workflow.tasks if not keys or step_key(workflow.name, t.name) in keys]


def waiting_callers(run: RunContext) -> list[dg.DagsterRun]:
    """Returns the runs that called this one, directly or not, nearest first."""
    found: dict[str, dg.DagsterRun] = {}
    caller_id = tags.waiting_caller(run.run_id, run.tags)
    while (
        caller_id and caller_id not in found and (caller := run.instance.get_run_by_id(caller_id))
    ):
        found[caller_id] = caller
        caller_id = tags.waiting_caller(caller_id, caller.tags)
    return list(found.values())
