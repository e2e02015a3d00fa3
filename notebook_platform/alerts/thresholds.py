"""Decides when work is overdue."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from notebook_platform.registry.models.alerts import Alert


@dataclass
class Timeline:
    """When a run or a task was due, was queued, started and ended."""

    due: datetime
    """When the run was due, in the zone of its schedule."""
    queued: datetime | None = None
    started: datetime | None = None
    ended: datetime | None = None


@dataclass(frozen=True)
class Breach:
    event: str
    """A key that tells this threshold from all others, so that it is reported once."""
    words: str
    """The alert's title, after the name of the workflow or the task."""


def breaches(alert: Alert, timeline: Timeline, now: datetime) -> Iterator[Breach]:
    """Yields each threshold that a run or a task has passed by `now`, or by its end."""
    now = timeline.ended or now
    limit = alert.queued_longer_than
    if limit and timeline.queued and _seconds(timeline.queued, timeline.started or now) > limit:
        yield Breach(f"queued {limit}", f"has been queued for more than {duration_in_words(limit)}")
    limit = alert.running_longer_than
    if limit and timeline.started and _seconds(timeline.started, now) > limit:
        words = f"has been running for more than {duration_in_words(limit)}"
        yield Breach(f"running {limit}", words)
    limit = alert.not_done_within
    if limit and _seconds(timeline.due, now) > limit:
        words = f"missed its deadline of {duration_in_words(limit)} after the run was due"
        yield Breach(f"within {limit}", words)
    if (deadline := deadline_of(alert, timeline.due)) and _seconds(deadline, now) > 0:
        words = f"missed its deadline of {deadline:%Y-%m-%d %H:%M %Z}"
        yield Breach(f"by {deadline.timestamp()}", words)


def has_threshold(alert: Alert) -> bool:
    limits = (alert.queued_longer_than, alert.running_longer_than, alert.not_done_within)
    return any((*limits, alert.not_done_by))


def deadline_of(alert: Alert, due: datetime) -> datetime | None:
    if alert.not_done_by is None:
        return None
    local = due.astimezone(ZoneInfo(alert.timezone)) if alert.timezone else due
    deadline = datetime.combine(local.date(), alert.not_done_by, local.tzinfo)
    return deadline if deadline > local else deadline + timedelta(days=1)


def duration_in_words(seconds: float) -> str:
    if seconds < 60:
        return f"{round(seconds, 1):g}s"
    minutes, second = divmod(round(seconds), 60)
    hours, minute = divmod(minutes, 60)
    parts = ((hours, "h"), (minute, "m"), (second, "s"))
    return " ".join(f"{count}{unit}" for count, unit in parts if count)


def _seconds(start: datetime, end: datetime) -> float:
    # Within one zone, Python subtracts the clock's readings and ignores daylight saving.
    return (end.astimezone(UTC) - start.astimezone(UTC)).total_seconds()
