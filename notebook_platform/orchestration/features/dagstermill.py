"""Gives dagstermill's API in the kernel the task's config, and records its logs and events."""

import json
from typing import Any

import dagster as dg

from notebook_platform.execution.attempt import Attempt, Outcome
from notebook_platform.orchestration.context.references import resolve
from notebook_platform.orchestration.context.task_context import TaskContext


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
