"""The record of a loop's iterations, kept in the run's event log as each one ends.

A task's own result is written only when the task ends, so it would not survive a killed worker.
"""

import json
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import dagster as dg

from notebook_platform.dagster_compat.runs import report_for_step
from notebook_platform.orchestration.context.task_context import TaskContext
from notebook_platform.orchestration.features.loop_outputs import KeptFiles
from notebook_platform.orchestration.state.attempt_records import record_metadata
from notebook_platform.orchestration.state.history import ITERATION_RECORD, link_metadata
from notebook_platform.orchestration.state.records import as_record, from_record
from notebook_platform.orchestration.state.results import TaskResult
from notebook_platform.orchestration.tasks.partial_results import may_resume, upstream_fingerprint
from notebook_platform.registry.names import step_key
from notebook_platform.registry.scalars import json_data
from notebook_platform.registry.values import to_text

_Kind = dg.DagsterEventType


class Iteration(NamedTuple):
    result: TaskResult
    files: KeptFiles | None = None
    """What it wrote, if it succeeded in a task with outputs."""


def item_keys(items: Sequence[Any]) -> list[str]:
    """Returns a key for each item, by which a repair finds it in a list that was edited."""
    seen: Counter[str] = Counter()
    keys = []
    for item in items:
        text = json.dumps(json_data(item), sort_keys=True)
        seen[text] += 1
        keys.append(f"{text}#{seen[text]}")
    return keys


def label(index: int, item: Any) -> str:
    text = " ".join(to_text(item).split())
    return f"iteration {index + 1} ({text if len(text) <= 60 else text[:57] + '...'})"


def record(context: TaskContext, key: str, message: str, iteration: Iteration) -> None:
    run_context, run, (result, files) = context.run, context.dagster.run, iteration
    data = result.model_dump(mode="json", exclude_defaults=True)
    stored = {"key": key, "basis": upstream_fingerprint(context), "result": data}
    if files:
        stored["files"] = files.model_dump()
    metadata = link_metadata(result, run) | record_metadata(context.folder)
    metadata[ITERATION_RECORD] = as_record(stored)
    step = step_key(run_context.workflow.name, context.task.name)
    report_for_step(run_context.instance, run, step, message, metadata)


def earlier_results(context: TaskContext) -> dict[str, Iteration]:
    """Returns each iteration's latest result since the loop last began from nothing, by key."""
    found: dict[str, Iteration] = {}
    if not may_resume(context):
        return found
    run, fingerprint = context.run, upstream_fingerprint(context)
    step = step_key(run.workflow.name, context.task.name)
    kinds = {_Kind.ENGINE_EVENT, _Kind.STEP_SUCCESS}
    for run_id in (run.run_id, *run.earlier_run_ids):
        for entry in reversed(run.instance.all_logs(run_id, of_type=kinds)):
            event = entry.get_dagster_event()
            if event.step_key != step:
                continue
            if event.is_step_success:
                return found
            if metadata := event.engine_event_data.metadata.get(ITERATION_RECORD):
                stored = from_record(metadata, run_id)
                if stored["basis"] != fingerprint:
                    return found
                result = TaskResult.model_validate(stored["result"])
                files = KeptFiles.model_validate(stored["files"]) if "files" in stored else None
                found.setdefault(stored["key"], Iteration(result, files))
    return found
