"""Reads what a run's history holds of one attempt."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import dagster as dg

from notebook_platform.base.errors import NbpError
from notebook_platform.execution.redaction import REDACTED
from notebook_platform.interactive.debugging.choice import Place, choose_attempt, other_failures
from notebook_platform.orchestration.context.pinned_workflow import (
    pinned_folder,
    pinned_run_context,
)
from notebook_platform.orchestration.context.run_context import RunContext
from notebook_platform.orchestration.state.attempt_records import read_records
from notebook_platform.orchestration.state.history import ITERATION_RECORD, TASK_RECORD, History
from notebook_platform.orchestration.state.provenance import AttemptRecord, PythonEnvironment
from notebook_platform.orchestration.state.records import from_record
from notebook_platform.orchestration.state.results import TaskResult
from notebook_platform.registry.models.workflow import Task
from notebook_platform.registry.names import step_key
from notebook_platform.registry.project import Project
from notebook_platform.registry.values import Argument, type_of, typed_argument, untyped_argument

_INSTEAD = "`nbp run --scratch` runs the task again, and publishes nothing."


@dataclass(frozen=True)
class PastAttempt:
    place: Place
    run: RunContext
    history: History
    task: Task
    record: AttemptRecord
    result: TaskResult
    """How this attempt ended, which need not be how its task did."""
    python: PythonEnvironment | None
    other_failures: str | None


def read_attempt(project: Project, instance: dg.DagsterInstance, place: Place) -> PastAttempt:
    """Returns an attempt's records, or refuses one that no notebook can stand for."""
    stored, short = instance.get_run_by_id(place.run), place.run[:8]
    if stored is None:
        raise NbpError(f"There is no run {place.run}. `nbp runs` lists them.")
    if not pinned_folder(project, place.run).is_dir():
        raise NbpError(f"`nbp clean` has deleted the code of the run {short}. {_INSTEAD}")
    run = pinned_run_context(project, instance, stored, place.workflow)
    history, task = History(instance, stored), run.workflow.task_by_name[place.task]
    records = read_records(project, instance, place.run)
    own = records.attempts[step_key(place.workflow, place.task)]
    record = choose_attempt(place.task, own, place.iteration, place.attempt)
    result = _result(history, place, record)
    _check_kind(task, result)
    if record.file is None:
        if record.is_recorded or not record.ended:
            cause = f"never got as far as its code: {result.message or 'it is still starting'}"
        else:
            cause = "left no record of what it ran with, as an earlier release's attempts do not"
        raise NbpError(f"{place} {cause.rstrip('.')}. {_INSTEAD}")
    python = records.pythons.get(record.python or "")
    return PastAttempt(
        place, run, history, task, record, result, python, other_failures(own, record)
    )


def _check_kind(task: Task, result: TaskResult) -> None:
    if task.spec.code_format in ("notebook", "script"):
        return
    child = result.output.get("run_id")
    remedy = f"Debug the run that it called: `nbp debug {str(child)[:8]}`." if child else _INSTEAD
    raise NbpError(
        f'"{task.name}" is a {task.spec.key} task, and only a notebook or a script in Python can '
        f"be debugged. {remedy}"
    )


def _result(history: History, place: Place, record: AttemptRecord) -> TaskResult:
    step, kind = step_key(place.workflow, place.task), dg.DagsterEventType.ENGINE_EVENT
    label = ITERATION_RECORD if place.iteration else TASK_RECORD
    for entry in reversed(history.instance.all_logs(place.run, of_type=kind)):
        event = entry.get_dagster_event()
        if event.step_key == step and (found := event.engine_event_data.metadata.get(label)):
            stored = from_record(found, place.run)
            result = TaskResult.model_validate(stored.get("result", stored))
            if (result.attempts, stored.get("key")) == (record.attempt, record.item_key):
                return result
    return TaskResult(state=record.state, attempts=record.attempt)


def as_recorded(now: Mapping[str, Argument], then: Mapping[str, str]) -> dict[str, Argument]:
    """Returns arguments with the recorded texts, where working them out again gave others."""
    arguments = {name: one for name, one in now.items() if name in then}
    for name, text in then.items():
        one = now.get(name)
        if one is None:
            arguments[name] = untyped_argument(text)
        # A secret is resolved again, and so is a text from which the record left one out.
        elif text != one.text and not one.secret and REDACTED not in text:
            try:
                value = typed_argument(text, type_of(one.value)).value
                arguments[name] = replace(one, text=text, value=value)
            except ValueError:
                arguments[name] = untyped_argument(text, own=one.own)
    return arguments
