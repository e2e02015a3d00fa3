"""Alerts on a schedule's times that got no run, and on a trigger that keeps failing."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

import dagster as dg

from notebook_platform.alerts.messages import Fact
from notebook_platform.alerts.silence import missed_times
from notebook_platform.orchestration.automation.requests import dagster_name
from notebook_platform.orchestration.automation.silence.look import (
    GRACE,
    SECOND,
    Look,
    Mark,
    in_words,
)
from notebook_platform.orchestration.state import tags
from notebook_platform.orchestration.state.ownership import own_runs
from notebook_platform.registry.calendars.ticks import ticks_between
from notebook_platform.registry.models.alerts import Alert
from notebook_platform.registry.models.schedules import Schedule, Trigger
from notebook_platform.registry.models.workflow import Workflow
from notebook_platform.registry.windows import closed_window

_REMINDER = timedelta(hours=1)


def check_schedule(
    look: Look, workflow: Workflow, schedule: Schedule, alerts: Sequence[Alert], mark: Mark
) -> Mark:
    if not any(ticks_between(schedule, mark.since + SECOND, look.now)):
        return mark
    name = dagster_name(workflow.name, schedule.name)
    since = max(mark.since, look.turned_on(workflow, schedule))
    times, windows = _started_by(look, name, since)

    def has_run(due: datetime) -> bool:
        if due in times or workflow.window is None:
            return due in times
        span = closed_window(workflow, due)
        return span is None or span.key in windows

    # Without a window, nothing is made up once a later time has its run.
    lost_until = since if workflow.window else max(times, default=since)
    is_reminder_due = not mark.told or look.now - mark.told >= _REMINDER
    if is_reminder_due and look.now - look.awake_since >= GRACE:
        lost_until = max(lost_until, look.now - GRACE)
    due = ticks_between(schedule, since + SECOND, look.now)
    missed, last = missed_times(due, has_run, lost_until)
    if missed:
        first, latest = (in_words(one, schedule.zone) for one in (missed[0], missed[-1]))
        facts: list[Fact] = [
            ("Schedule", f"{schedule.name}. {schedule.in_words()}"),
            ("Due", first if len(missed) == 1 else f"{first} to {latest}"),
            ("Reason", _why_missed(look, name, missed[0])),
        ]
        words = "missed a run" if len(missed) == 1 else f"missed {len(missed)} runs"
        # A look that is made again may find more, which the first alert has not named.
        topic = f"{name} {len(missed)}"
        look.alert(alerts, workflow.name, words, topic, missed[0], facts, schedule.zone)
    if last is None:
        return Mark(since=since, told=mark.told)
    return Mark(since=last, told=None if has_run(last) else look.now)


def _started_by(look: Look, name: str, since: datetime) -> tuple[set[datetime], set[str | None]]:
    """Returns the due times and the windows of the runs that a schedule has lately started."""
    wanted = dg.RunsFilter(tags={"dagster/schedule_name": name}, created_after=since - GRACE)
    runs = [record.dagster_run for record in own_runs(look.project, look.instance, wanted)]
    texts = filter(None, (run.tags.get(tags.TRIGGER_TIME) for run in runs))
    times = {datetime.fromisoformat(text).astimezone(UTC) for text in texts}
    # The web UI's preview can launch a future time's run.
    return {one for one in times if one <= look.now}, {r.tags.get(tags.PARTITION) for r in runs}


def _why_missed(look: Look, name: str, due: datetime) -> str:
    errors = [why for at, why in look.ticks.failures(name, 1) if at >= due]
    if errors:
        return look.redacted(errors[0])
    return "The scheduler was down." if due < look.awake_since else "The scheduler is behind."


def check_trigger(
    look: Look, workflow: Workflow, trigger: Trigger, alerts: Sequence[Alert], mark: Mark | None
) -> Mark | None:
    # Each trigger costs a query, so they are looked at once a minute.
    if f"{look.looked:%F %H:%M}" == f"{look.now:%F %H:%M}":
        return mark
    name = dagster_name(workflow.name, trigger.name)
    if (error := look.ticks.lasting_error(name)) is None:
        return None
    mark = mark or Mark(since=look.now)
    if mark.told or look.now - max(mark.since, look.awake_since) < GRACE:
        return mark
    facts: list[Fact] = [
        ("Trigger", f"{trigger.name}. {trigger.in_words()}"),
        ("Failing since", in_words(mark.since, trigger.zone)),
        ("Error", look.redacted(error)),
    ]
    words = "has a trigger that keeps failing"
    look.alert(alerts, workflow.name, words, name, mark.since, facts, trigger.zone)
    return Mark(since=mark.since, told=look.now)
