"""Alerts on a workflow that has had no success by a time of day, or for too long."""

from collections.abc import Sequence
from datetime import UTC, datetime, time
from zoneinfo import ZoneInfo

import dagster as dg

from notebook_platform.alerts.messages import Fact
from notebook_platform.alerts.silence import expected_since, latest_time
from notebook_platform.alerts.thresholds import duration_in_words
from notebook_platform.base.errors import ErrorCode
from notebook_platform.orchestration.automation.silence.look import (
    GRACE,
    SECOND,
    Look,
    Mark,
    in_words,
)
from notebook_platform.orchestration.state import tags
from notebook_platform.orchestration.state.history import run_result
from notebook_platform.orchestration.state.ownership import real_runs
from notebook_platform.registry.models.alerts import Alert
from notebook_platform.registry.models.schedules import Schedule
from notebook_platform.registry.models.workflow import Workflow
from notebook_platform.registry.states import RunState


def check_deadline(
    look: Look,
    workflow: Workflow,
    running: Sequence[Schedule],
    alert: Alert,
    clock: time,
    mark: Mark,
) -> Mark:
    zone = _zone_of(workflow, alert)
    deadline = latest_time(clock, zone, look.now)
    if deadline <= mark.since:
        return mark
    schedules = [(one, look.turned_on(workflow, one)) for one in running]
    since = expected_since(clock, zone, deadline, schedules)
    if since and not _latest_success(look, workflow, since, deadline):
        words = f"had no success by {deadline.astimezone(zone):%Y-%m-%d %H:%M %Z}"
        facts = [("Expected since", in_words(since, zone)), *_latest_run(look, workflow)]
        look.alert([alert], workflow.name, words, "deadline", deadline, facts, zone)
    return Mark(since=deadline)


def check_age(look: Look, workflow: Workflow, alert: Alert, limit: float, mark: Mark) -> Mark:
    if (look.now - mark.since).total_seconds() <= limit:
        return mark
    # All that had ended well before the last look was seen then.
    since = max(mark.since, look.looked - GRACE) if mark.told else mark.since
    if success := _latest_success(look, workflow, since + SECOND, look.now):
        return Mark(since=success)
    if mark.told:
        return mark
    zone, words = (
        _zone_of(workflow, alert),
        f"has had no success for {duration_in_words(limit)}",
    )
    facts = [("Expected since", in_words(mark.since, zone)), *_latest_run(look, workflow)]
    look.alert([alert], workflow.name, words, f"age {limit}", mark.since, facts, zone)
    return Mark(since=mark.since, told=look.now)


def _latest_success(
    look: Look, workflow: Workflow, since: datetime, until: datetime
) -> datetime | None:
    """Returns when the whole workflow last succeeded between two times, if it did."""
    wanted = dg.RunsFilter(
        tags={tags.WORKFLOW: workflow.name},
        statuses=[dg.DagsterRunStatus.SUCCESS],
        updated_after=since - GRACE,
    )
    for record in real_runs(look.project, look.instance, wanted):
        run, ended = record.dagster_run, datetime.fromtimestamp(record.end_time or 0, UTC)
        if since <= ended <= until:
            result = run_result(look.instance, run.run_id)
            codes = {task.error_code for task in result.tasks.values()}
            if result.state is RunState.SUCCESS and ErrorCode.NOT_SELECTED not in codes:
                return ended
    return None


def _latest_run(look: Look, workflow: Workflow) -> list[Fact]:
    wanted = dg.RunsFilter(tags={tags.WORKFLOW: workflow.name})
    for record in real_runs(look.project, look.instance, wanted):
        run = record.dagster_run
        return [("Latest run", f"{run.run_id}, {run_result(look.instance, run.run_id).state}")]
    return [("Latest run", "none")]


def _zone_of(workflow: Workflow, alert: Alert) -> ZoneInfo:
    return ZoneInfo(alert.timezone or next((one.timezone for one in workflow.schedules), "UTC"))
