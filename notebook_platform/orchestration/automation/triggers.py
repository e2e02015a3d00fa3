"""Builds a Dagster sensor for each trigger in the registry."""

from datetime import UTC, datetime
from math import ceil

import dagster as dg

from notebook_platform.base.errors import NbpError
from notebook_platform.base.records import load_record
from notebook_platform.orchestration.automation.evaluation import (
    Cursor,
    SensorEvaluation,
    TriggerEvent,
)
from notebook_platform.orchestration.automation.registry_changes import served_since
from notebook_platform.orchestration.automation.requests import (
    dagster_name,
    latest_or_loaded,
    run_request,
)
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
        cursor, now = _cursor(project, trigger, context), datetime.now(UTC)
        instance = context.instance
        return _evaluate(SensorEvaluation(project, instance, workflow, trigger, name, cursor, now))

    status = dg.DefaultSensorStatus
    return dg.sensor(
        name=name,
        job_name=safe_name(workflow.name),
        minimum_interval_seconds=ceil(trigger.poll),
        default_status=status.STOPPED if trigger.paused else status.RUNNING,
        description=" ".join(filter(None, [f"{trigger.in_words()}.", trigger.description])),
    )(evaluate)


def _cursor(project: Project, trigger: Trigger, context: dg.SensorEvaluationContext) -> Cursor:
    arrival, turned_on = trigger.file_arrival, context.last_sensor_start_time
    watched = (arrival.path, arrival.ignore_overwrites) if arrival else bool(trigger.after)
    subject = f"{watched} {trigger.environment}"
    stored = None
    if text := context.cursor:
        stored = Cursor.model_validate(load_record(text, f"The cursor of {trigger.name}", NbpError))
    if stored and stored.subject == subject and stored.turned_on == turned_on:
        return stored
    since = served_since(project)
    # What happened during a pause does not count.
    was_resumed = stored.turned_on != turned_on if stored else trigger.paused
    if was_resumed and turned_on:
        since = datetime.fromtimestamp(turned_on, UTC)
    return Cursor(subject=subject, since=since, turned_on=turned_on)


def _evaluate(evaluation: SensorEvaluation) -> dg.SensorResult:
    before = evaluation.cursor.model_dump_json()
    kind = _watch(evaluation)
    requests = []
    if evaluation.events:
        workflow = latest_or_loaded(evaluation.project, evaluation.workflow)
        if hold := _reason_to_hold(evaluation, workflow):
            return dg.SensorResult(skip_reason=hold, cursor=before)
        asked = (_request(evaluation, workflow, event, kind) for event in evaluation.events)
        requests = [request for request in asked if request is not None]
    if evaluation.exclusions:
        evaluation.record_exclusions()
    reasons = " ".join(f"Excluded. {reason}" for _, reason in evaluation.exclusions.values())
    skip_reason = None if requests else reasons or evaluation.status
    return dg.SensorResult(requests, skip_reason, cursor=evaluation.cursor.model_dump_json())


def _watch(evaluation: SensorEvaluation) -> str:
    """Runs the trigger's watcher, and returns the trigger's type."""
    # Only a project that uses a watcher loads its libraries.
    if evaluation.trigger.file_arrival:
        from notebook_platform.orchestration.automation.file_watcher import watch_files

        watch_files(evaluation, evaluation.trigger.file_arrival)
        return "file_arrival"
    if evaluation.trigger.output_update:
        from notebook_platform.orchestration.automation.output_watcher import watch_outputs

        watch_outputs(evaluation, evaluation.trigger.output_update)
        return "table"
    from notebook_platform.orchestration.automation.run_watcher import watch_runs

    watch_runs(evaluation)
    return "after"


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
    evaluation: SensorEvaluation, workflow: Workflow, event: TriggerEvent, kind: str
) -> dg.RunRequest | None:
    try:
        window = _window(workflow, event)
    except NbpError as error:
        evaluation.exclusions[event.key] = (event.time, str(error))
        return None
    trigger = evaluation.trigger
    return run_request(workflow, trigger, kind, event.key, event.time, window, event.details)


def _window(workflow: Workflow, event: TriggerEvent) -> str | None:
    if workflow.window is None:
        return None
    if event.window:
        return window_key(workflow, event.window)
    if span := closed_window(workflow, event.time):
        return span.key
    raise NbpError("The window that just closed is outside the window's start and end.")
