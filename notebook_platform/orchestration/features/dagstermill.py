"""Connects a task's step to dagstermill: its notebook IO manager, and its API in the kernel."""

import json
from functools import cache
from typing import Any

import dagster as dg

from notebook_platform.execution.attempt import Attempt, Outcome
from notebook_platform.orchestration.context.references import resolve
from notebook_platform.orchestration.context.task_context import TaskContext
from notebook_platform.registry.project import Project

IO_MANAGER_KEY = "executed_notebooks"


class _WithoutConfig(dg.IOManagerDefinition):
    # Dagster gives a key in the Launchpad to each resource that has a schema, even an empty one.
    config_schema = None  # type: ignore[assignment]


@cache
def resources(project: Project) -> dict[str, Any]:
    """Returns the resources of an asset whose value is its executed notebook."""

    def create(context: dg.InitResourceContext) -> dg.IOManager:
        # This imports dagstermill, which loading the definitions must not wait for.
        from notebook_platform.orchestration.features.notebook_io_manager import NotebookIOManager

        return NotebookIOManager(project)

    description = "Stores and loads the tasks' executed notebooks."
    return {IO_MANAGER_KEY: _WithoutConfig(create, description=description)}


class Bridge:
    """The step's end of `runtime.integrations.dagstermill`, for one attempt."""

    def __init__(self, context: TaskContext, attempt: Attempt) -> None:
        self._context = dagster = context.dagster
        self._events: list[Any] = []
        self._retry: tuple[int, float] = (0, 0)
        config = resolve(context, [context.task.config]).value[0]
        attempt.extensions["notebook_platform.runtime.integrations.dagstermill"] = {
            "op_config": config,
            "run_id": dagster.run.run_id,
            "job_name": dagster.job_name,
            "op_name": dagster.op_def.name,
            "tags": dict(dagster.run.tags),
            "folder": str(context.folder),
        }
        attempt.handlers |= {
            "dagstermill_log": dagster.log.log,
            "dagstermill_event": self._events.append,
            "dagstermill_retry": self._ask_for_retry,
        }

    def _ask_for_retry(self, retries: int, delay: float | None) -> None:
        self._retry = (retries, delay or 0)

    def finish(self, outcome: Outcome) -> Outcome:
        """Logs the events that the notebook yielded, and adds its retry request to the outcome."""
        for packed in self._events:
            event: Any = dg.deserialize_value(json.dumps(packed))
            # A failed task has materialized nothing, whatever it said on the way.
            if outcome.error_code is None or not isinstance(event, dg.AssetMaterialization):
                self._context.log_event(event)
        outcome.retries_asked, outcome.retry_delay_asked = self._retry
        return outcome
