"""Builds a Dagster schedule for each schedule in the registry."""

from collections import deque
from datetime import UTC, datetime, timedelta
from itertools import islice

import dagster as dg

from notebook_platform.dagster_compat.instigators import Crons, ScheduleProgress, is_preview
from notebook_platform.orchestration.automation.registry_changes import last_change
from notebook_platform.orchestration.automation.requests import (
    dagster_name,
    latest_or_loaded,
    preview_of,
    run_request,
)
from notebook_platform.orchestration.state import tags
from notebook_platform.orchestration.state.locations import Location, location_of
from notebook_platform.orchestration.state.ownership import own_runs
from notebook_platform.registry.calendars.ticks import tick_crons, ticks_between
from notebook_platform.registry.models.schedules import Schedule
from notebook_platform.registry.models.workflow import Workflow
from notebook_platform.registry.names import safe_name
from notebook_platform.registry.project import Project
from notebook_platform.registry.windows import closed_window


def build_schedules(project: Project, workflow: Workflow) -> list[dg.ScheduleDefinition]:
    return [_define(project, workflow, schedule) for schedule in workflow.schedules]


def crons_of(schedule: Schedule) -> Crons:
    crons = tick_crons(schedule)[0]
    return crons[0] if len(crons) == 1 else crons


def _define(project: Project, workflow: Workflow, schedule: Schedule) -> dg.ScheduleDefinition:
    def evaluate(context: dg.ScheduleEvaluationContext) -> list[dg.RunRequest] | dg.SkipReason:
        tick = context.scheduled_execution_time.astimezone(UTC)
        instance, is_real = context.instance, not is_preview(context)
        location = location_of(project, instance, records=is_real)
        found = _evaluate(project, instance, location, workflow, schedule.name, tick)
        if is_real or isinstance(found, dg.SkipReason):
            return found
        return dg.SkipReason(preview_of({one.tags[tags.TRIGGER_TIME]: one for one in found}))

    status = dg.DefaultScheduleStatus
    return dg.schedule(
        name=dagster_name(workflow.name, schedule.name),
        job_name=safe_name(workflow.name),
        cron_schedule=crons_of(schedule),
        execution_timezone=tick_crons(schedule)[1],
        default_status=status.STOPPED if schedule.paused else status.RUNNING,
        description=" ".join(filter(None, [f"{schedule.in_words()}.", schedule.description])),
    )(evaluate)


def _evaluate(
    project: Project,
    instance: dg.DagsterInstance,
    location: Location,
    loaded: Workflow,
    name: str,
    tick: datetime,
) -> list[dg.RunRequest] | dg.SkipReason:
    workflow = latest_or_loaded(project, loaded)
    schedule = next((one for one in workflow.schedules if one.name == name), None)
    if schedule is None:
        return dg.SkipReason("The schedule has been removed from the workflow's file.")
    stored_name = dagster_name(workflow.name, name)
    stored = location.instigators(instance, stored_name)
    was_paused = next(one.paused for one in loaded.schedules if one.name == name)
    if schedule.paused and not was_paused and not stored.switch(stored_name):
        return dg.SkipReason("The schedule has been paused in the workflow's file.")
    first = _first_open_tick(project, workflow, schedule, stored.progress(stored_name), tick)
    if first < tick and (started := _last_started(project, instance, stored_name)):
        first = min(max(first, started + timedelta(seconds=1)), tick)
    requests = [
        run_request(project, workflow, schedule, "periodic", window or due.isoformat(), due, window)
        for window, due in _due_runs(workflow, schedule, first, tick).items()
    ]
    if requests:
        return requests
    if any(ticks_between(schedule, first, tick)):
        return dg.SkipReason("The window that just closed is outside the window's start and end.")
    return dg.SkipReason(f"No run is due. The schedule is: {schedule.in_words()}.")


def _first_open_tick(
    project: Project,
    workflow: Workflow,
    schedule: Schedule,
    progress: ScheduleProgress | None,
    tick: datetime,
) -> datetime:
    """Returns the earliest time that may still need a run."""
    # After an outage, Dagster evaluates only the last tick that it missed.
    # The web UI's preview may ask about any tick, and about a schedule that never ran.
    if progress is None or progress.turned_on.timestamp() == 0 or progress.last_tick >= tick:
        return tick
    first = max(progress.turned_on, progress.last_tick + timedelta(seconds=1))
    if workflow.window:
        return min(first, tick)
    first = min(max(first, progress.last_checked), tick)
    # A time that had passed when it was written into the file was not missed.
    return first if progress.crons == crons_of(schedule) else max(first, last_change(project))


def _last_started(project: Project, instance: dg.DagsterInstance, name: str) -> datetime | None:
    """Returns when the schedule's latest run was due."""
    # A tick can be cut off after it has made runs. The upkeep sensor queues those that it left.
    started_by = dg.RunsFilter(tags={"dagster/schedule_name": name})
    for record in islice(own_runs(project, instance, started_by), 1):
        due = record.dagster_run.tags.get(tags.TRIGGER_TIME)
        # A run that was launched by hand for a future tick is no sign of progress.
        if due and datetime.fromisoformat(due) <= record.create_timestamp:
            return datetime.fromisoformat(due).astimezone(UTC)
    return None


def _due_runs(
    workflow: Workflow, schedule: Schedule, first: datetime, last: datetime
) -> dict[str | None, datetime]:
    """Returns each window's due time. A workflow without windows gets only the latest time."""
    ticks = ticks_between(schedule, first, last)
    if workflow.window is None:
        latest = deque(ticks, maxlen=1)
        return {None: latest[0]} if latest else {}
    return {span.key: due for due in ticks if (span := closed_window(workflow, due))}
