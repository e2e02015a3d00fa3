"""Builds a Dagster sensor for each trigger in the registry."""

import traceback
from datetime import UTC, datetime
from math import ceil

import dagster as dg

from notebook_platform.base.errors import NbpError
from notebook_platform.dagster_compat.instigators import is_preview, served_as
from notebook_platform.orchestration.automation.cursors import current_cursor, type_of
from notebook_platform.orchestration.automation.evaluation import (
    SensorEvaluation,
    TriggerEvent,
)
from notebook_platform.orchestration.automation.requests import (
    dagster_name,
    latest_or_loaded,
    preview_of,
    run_request,
)
from notebook_platform.orchestration.automation.trigger_store import TriggerStore
from notebook_platform.orchestration.state.locations import location_of
from notebook_platform.registry.models.schedules import Trigger
from notebook_platform.registry.models.workflow import Workflow
from notebook_platform.registry.names import safe_name
from notebook_platform.registry.project import Project
from notebook_platform.registry.windows import closed_window, window_key


def build_sensors(project: Project, workflow: Workflow) -> list[dg.SensorDefinition]:
    return [_define(project, workflow, trigger) for trigger in workflow.triggers]


def _define(project: Project, workflow: Workflow, trigger: Trigger) -> dg.SensorDefinition:
    name = dagster_name(workflow.name, trigger.name)

    def evaluate(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        instance, is_real = context.instance, not is_preview(context)
        location = location_of(project, instance, served_as(context), records=is_real)
        state = TriggerStore(instance, location.key_prefix, name)
        text, turned_on = context.cursor, context.last_sensor_start_time
        if not is_real:
            real_text, turned_on = location.instigators(instance, name).sensor_progress(name)
            text = text or real_text
            # Committing the preview in the web UI would otherwise set a cursor that is stale.
            context.update_cursor(None)
        cursor = current_cursor(project, trigger, text, turned_on, state if is_real else None)
        now = datetime.now(UTC)
        evaluation = SensorEvaluation(project, instance, workflow, trigger, state, cursor, now)
        return _tick(evaluation) if is_real else _preview(evaluation)

    status = dg.DefaultSensorStatus
    return dg.sensor(
        name=name,
        job_name=safe_name(workflow.name),
        minimum_interval_seconds=ceil(trigger.poll),
        default_status=status.STOPPED if trigger.paused else status.RUNNING,
        description=" ".join(filter(None, [f"{trigger.in_words()}.", trigger.description])),
    )(evaluate)


def _tick(evaluation: SensorEvaluation) -> dg.SensorResult:
    before = evaluation.cursor.model_dump_json()
    requests = _evaluate(evaluation)
    if requests is None:
        return dg.SensorResult(skip_reason=evaluation.status, cursor=before)
    evaluation.state.save(evaluation.unsaved)
    if evaluation.exclusions:
        evaluation.state.add_exclusions(evaluation.exclusions)
    skip_reason = None if requests else evaluation.status
    return dg.SensorResult(requests, skip_reason, cursor=evaluation.cursor.model_dump_json())


def _preview(evaluation: SensorEvaluation) -> dg.SensorResult:
    requests = _evaluate(evaluation) or []
    summaries = {event.key: event.summary for event in evaluation.events}
    told = preview_of({summaries[str(one.run_key)]: one for one in requests})
    return dg.SensorResult(skip_reason=told if requests else evaluation.status)


def _evaluate(evaluation: SensorEvaluation) -> list[dg.RunRequest] | None:
    """Returns the runs that are due, or `None` if the events must stay unread."""
    _watch_without_leaks(evaluation)
    requests = []
    if evaluation.events:
        workflow = latest_or_loaded(evaluation.project, evaluation.workflow)
        if hold := _reason_to_hold(evaluation, workflow):
            evaluation.status = hold
            return None
        asked = (_request(evaluation, workflow, event) for event in evaluation.events)
        requests = [request for request in asked if request is not None]
    reasons = " ".join(f"Excluded. {reason}" for _, reason in evaluation.exclusions.values())
    evaluation.status = reasons or evaluation.status
    return requests


def _watch_without_leaks(evaluation: SensorEvaluation) -> None:
    """Watches, and raises no error that holds a secret, since the tick would store it."""
    from notebook_platform.execution.secrets import redactor_of

    try:
        return _watch(evaluation)
    except Exception as error:
        said = "".join(traceback.format_exception(error))
        redactor = (
            None if evaluation.project.platform_file.errors else redactor_of(evaluation.project)
        )
        if redactor is None or redactor.text(said) == said:
            raise
        message = redactor.text(f"{type(error).__name__}: {error}")
    # Outside the handler, so that the original is not its context.
    raise NbpError(message)


def _watch(evaluation: SensorEvaluation) -> None:
    # Only a project that uses a watcher loads its libraries.
    if evaluation.trigger.file_arrival:
        from notebook_platform.orchestration.automation.file_watcher import watch_files

        watch_files(evaluation, evaluation.trigger.file_arrival)
    elif evaluation.trigger.output_update:
        from notebook_platform.orchestration.automation.output_watcher import watch_outputs

        watch_outputs(evaluation, evaluation.trigger.output_update)
    elif evaluation.trigger.table_update:
        from notebook_platform.orchestration.automation.table_watcher import watch_tables

        watch_tables(evaluation, evaluation.trigger.table_update)
    else:
        from notebook_platform.orchestration.automation.run_watcher import watch_runs

        watch_runs(evaluation)


def _reason_to_hold(evaluation: SensorEvaluation, latest: Workflow) -> str | None:
    """Returns why the events must stay unread for now, if they must."""
    was_broken = any(task.is_unreadable for task in evaluation.workflow.tasks)
    if was_broken and latest is not evaluation.workflow:
        # The mistake spans files, as a cycle of triggers does, so the run itself would not see it.
        return "Events wait until the workflow is valid. `nbp validate` shows its mistakes."
    if evaluation.trigger not in latest.triggers:
        return "The trigger has changed. Events wait until the project has been reloaded."
    return None


def _request(
    evaluation: SensorEvaluation, workflow: Workflow, event: TriggerEvent
) -> dg.RunRequest | None:
    try:
        window = _window(workflow, event)
    except NbpError as error:
        evaluation.exclusions[event.key] = (event.time, str(error))
        return None
    trigger, kind = evaluation.trigger, type_of(evaluation.trigger)
    return run_request(
        evaluation.project, workflow, trigger, kind, event.key, event.time, window, event.details
    )


def _window(workflow: Workflow, event: TriggerEvent) -> str | None:
    if workflow.window is None:
        return None
    if event.window:
        return window_key(workflow, event.window)
    if span := closed_window(workflow, event.time):
        return span.key
    raise NbpError("The window that just closed is outside the window's start and end.")
