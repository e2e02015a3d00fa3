"""Evaluates `after:` triggers, by applying a run condition to other workflows' results."""

from datetime import UTC, datetime
from typing import Final

import dagster as dg

from notebook_platform.base.errors import ErrorCode
from notebook_platform.orchestration.automation.evaluation import (
    MAX_EVENTS,
    SensorEvaluation,
    TriggerEvent,
    period_of,
    window_group,
)
from notebook_platform.orchestration.context.run_config import settings_of
from notebook_platform.orchestration.state import tags
from notebook_platform.orchestration.state.history import History
from notebook_platform.orchestration.state.ownership import is_own
from notebook_platform.orchestration.state.scratch_runs import is_scratch
from notebook_platform.outputs.environments import default_environment
from notebook_platform.registry.names import safe_name
from notebook_platform.registry.states import TaskState
from notebook_platform.registry.trigger_rounds import Round, UpstreamResult
from notebook_platform.registry.upstreams import find_upstream, readings

_RUN_ENDS: Final = (
    dg.DagsterEventType.RUN_SUCCESS,
    dg.DagsterEventType.RUN_FAILURE,
    dg.DagsterEventType.RUN_CANCELED,
)
_PAGE = 500
_MAX_RECENT = 20
_LATE_SECONDS = 60
"""PostgreSQL may show an event after one with a higher id, so positions stay this far behind."""


def watch_runs(evaluation: SensorEvaluation) -> None:
    trigger, cursor = evaluation.trigger, evaluation.cursor
    jobs = {safe_name(name) for written in trigger.after for name, _ in readings(written)}
    unfinished, cursor.unfinished = cursor.unfinished, []
    for run_id in unfinished:
        _read_run(evaluation, run_id, evaluation.now)
    read = set(cursor.read)
    for record in _ended_runs(evaluation):
        if len(evaluation.events) + len(evaluation.exclusions) >= MAX_EVENTS:
            break
        event = record.event_log_entry.get_dagster_event()
        # Dagster's own job runs what is materialized from the asset graph, for any workflow.
        is_watched = event.job_name in jobs or event.job_name.startswith("__")
        if is_watched and record.storage_id not in read:
            read.add(record.storage_id)
            _read_run(evaluation, record.run_id, datetime.fromtimestamp(record.timestamp, UTC))
        if record.timestamp < evaluation.now.timestamp() - _LATE_SECONDS:
            cursor.positions[event.event_type_value] = record.storage_id
            read.discard(record.storage_id)
    cursor.read = sorted(read)[-len(_RUN_ENDS) * _PAGE :]
    missing = cursor.rounds.missing(trigger.run_if, trigger.after)
    evaluation.status = f"Waiting for {', '.join(missing)}."


def _read_run(evaluation: SensorEvaluation, run_id: str, ended: datetime) -> None:
    cursor, run = evaluation.cursor, evaluation.instance.get_run_by_id(run_id)
    if run is None or run_id in cursor.recent or run_id in cursor.unfinished:
        return
    if not run.is_finished:
        # Dagster stores the event first, and the run's worker may die before it stores the status.
        cursor.unfinished.append(run_id)
    elif states := _states(evaluation, run, ended):
        cursor.recent = [*cursor.recent, run_id][-_MAX_RECENT:]
        _decide(evaluation, run, states, ended)


def _decide(
    evaluation: SensorEvaluation, run: dg.DagsterRun, states: dict[str, TaskState], ended: datetime
) -> None:
    """Adds a run's results to the trigger's round, and records the event or the exclusion."""
    trigger, window = evaluation.trigger, run.tags.get(tags.PARTITION)
    upstreams = {name: find_upstream(name, evaluation.workflow_named) for name in trigger.after}
    periods = {name: period_of(one.workflow) if one else None for name, one in upstreams.items()}
    results: Round = {
        name: UpstreamResult(
            state=state,
            source=run.root_run_id or run.run_id,
            window=window if periods[name] == period_of(evaluation.workflow) else None,
        )
        for name, state in states.items()
    }
    group = window_group(window, periods.values())
    decision, used = evaluation.cursor.rounds.add(trigger.run_if, trigger.after, group, results)
    if decision.state is TaskState.RUNNING:
        details = {"after": {"run_id": run.run_id, "reason": decision.reason}}
        windows = (result.window for result in (*results.values(), *used.values()))
        window = next(filter(None, windows), None)
        summary = f"the run {run.run_id[:8]} of {run.tags.get(tags.WORKFLOW, run.job_name)}"
        evaluation.events.append(TriggerEvent(run.run_id, summary, ended, details, window))
    elif decision.state is not TaskState.PENDING:
        reason = f"{decision.error_code}: {decision.reason} (run {run.run_id[:8]})."
        evaluation.exclusions[run.run_id] = (ended, reason)


def _ended_runs(evaluation: SensorEvaluation) -> list[dg.EventLogRecord]:
    """Returns the unread events that ended runs, oldest first."""
    found: list[dg.EventLogRecord] = []
    horizon = float("inf")
    for kind in _RUN_ENDS:
        position = evaluation.cursor.positions.get(kind.value)
        unread = dg.RunStatusChangeRecordsFilter(
            kind,
            after_storage_id=position,
            after_timestamp=None if position else evaluation.cursor.since.timestamp(),
        )
        page = evaluation.instance.fetch_run_status_changes(unread, _PAGE, ascending=True)
        found.extend(page.records)
        if page.has_more:
            horizon = min(horizon, page.records[-1].storage_id)
    found.sort(key=lambda one: one.storage_id)
    return [one for one in found if one.storage_id <= horizon]


def _states(
    evaluation: SensorEvaluation, run: dg.DagsterRun, ended: datetime
) -> dict[str, TaskState]:
    """Returns the state that a run gives each of the trigger's upstreams that it ran."""
    if tags.ALONE in run.tags or is_scratch(run) or not is_own(evaluation.project, run):
        return {}
    history = History(evaluation.instance, run)
    states = {}
    for written in evaluation.trigger.run_if.states or evaluation.trigger.after:
        for workflow, task in readings(written):
            state = _state(history, workflow, task)
            is_watched = ended >= evaluation.cursor.sources[workflow]
            if state and is_watched and _is_same_environment(evaluation, run, workflow):
                states[written] = state
                break
    return states


def _state(history: History, workflow: str, task: str | None) -> TaskState | None:
    run, record = history.run, history.workflows.get(workflow)
    is_only_checks = run.asset_check_selection and not run.asset_selection
    if record is None and (run.job_name != safe_name(workflow) or is_only_checks):
        return None
    ending = {
        dg.DagsterRunStatus.SUCCESS: TaskState.SUCCESS,
        dg.DagsterRunStatus.CANCELED: TaskState.CANCELED,
    }.get(run.status, TaskState.FAILED)
    if record is None:
        # It ended before it began, as in the queue.
        return ending
    results = history.result(run.status).tasks_of(workflow, record.tasks)
    if task is None:
        # A run of chosen tasks is not a result of the workflow.
        if any(result.error_code is ErrorCode.NOT_SELECTED for result in results.values()):
            return None
        has_failure = any(result.state.is_failure for result in results.values())
        if len(history.workflows) > 1 and not has_failure:
            return TaskState.SUCCESS
        return TaskState.FAILED if has_failure and ending is TaskState.SUCCESS else ending
    if task not in results:
        was_broken = any(one.error_code is ErrorCode.INVALID_WORKFLOW for one in results.values())
        return TaskState.FAILED if was_broken else None
    return None if task in record.not_planned else results[task].state


def _is_same_environment(evaluation: SensorEvaluation, run: dg.DagsterRun, workflow: str) -> bool:
    """Returns whether a run is in the trigger's environment: dev must never start prod."""
    theirs = settings_of(run, workflow).get("environment")
    default = default_environment(evaluation.project.platform)
    return (theirs or default) == evaluation.environment.name
