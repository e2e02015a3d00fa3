"""Decides when a run that was not created, or a success that did not come, is worth an alert."""

from collections.abc import Callable, Iterable, Sequence
from datetime import datetime, time, timedelta, tzinfo
from itertools import takewhile

from notebook_platform.registry.calendars.calendar import instants_of
from notebook_platform.registry.models.schedules import Schedule

_INSTANT = timedelta(microseconds=1)


def missed_times(
    due: Iterable[datetime], has_run: Callable[[datetime], bool], lost_until: datetime
) -> tuple[list[datetime], datetime | None]:
    """Returns the due times that got no run, and the last one that needs no further look.

    A time after `lost_until` may yet get its run.
    """
    settled = list(takewhile(lambda one: one <= lost_until or has_run(one), due))
    return [one for one in settled if not has_run(one)], max(settled, default=None)


def latest_time(clock: time, zone: tzinfo, moment: datetime) -> datetime:
    """Returns the last instant, up to a moment, at which the clocks of a zone showed a time."""
    today = moment.astimezone(zone).date()
    days = (today - timedelta(days=back) for back in range(3))
    instants = (instants_of(datetime.combine(day, clock, zone))[0] for day in days)
    return next(instant for instant in instants if instant <= moment)


def expected_since(
    clock: time, zone: tzinfo, deadline: datetime, schedules: Sequence[tuple[Schedule, datetime]]
) -> datetime | None:
    """Returns the time from which a success meets a deadline, or `None` if no run was due.

    `schedules` pairs each schedule with the time at which it was turned on.
    """
    if not schedules:
        return latest_time(time(), zone, deadline - _INSTANT)
    before = latest_time(clock, zone, deadline - _INSTANT)
    firsts = (
        next(schedule.times_after(max(before, turned_on) - _INSTANT), deadline)
        for schedule, turned_on in schedules
    )
    return min((first for first in firsts if first < deadline), default=None)
