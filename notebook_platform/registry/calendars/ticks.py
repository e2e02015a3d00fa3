"""Translates a schedule to ticks for Dagster, which knows five-field cron and whole minutes.

They include every fire time, and may be more. Each tick then looks at the real calendar.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC, date, datetime, time, timedelta
from functools import cache
from itertools import pairwise, takewhile
from typing import NamedTuple
from zoneinfo import ZoneInfo

from notebook_platform.registry.calendars.calendar import MINUTE
from notebook_platform.registry.calendars.cron import cron_field
from notebook_platform.registry.models.schedules import Schedule


def tick_of(schedule: Schedule, due: datetime) -> datetime:
    """Returns the minute that handles a due time: its own, or the next if `once` would be early."""
    minute = due.replace(second=0, microsecond=0)
    return minute + MINUTE if schedule.once and minute < due else minute


def ticks_between(schedule: Schedule, first: datetime, last: datetime) -> Iterator[datetime]:
    """Yields the ticks at which a run is due, both ends included."""
    times = schedule.times_after(first - MINUTE - timedelta(microseconds=1))
    ticks = takewhile(lambda tick: tick <= last, (tick_of(schedule, due) for due in times))
    return (tick for tick in ticks if tick >= first)


def tick_crons(schedule: Schedule) -> tuple[list[str], str]:
    """Returns Unix cron expressions that tick at every fire time, and their time zone."""
    calendar = schedule.calendar()
    if calendar is None:
        assert schedule.only_time
        tick = tick_of(schedule, schedule.only_time)
        return [f"{tick.minute} {tick.hour} {tick.day} {tick.month} *"], "UTC"
    times, days, zone = calendar.times, calendar.day_crons, schedule.timezone
    changes = _clock_changes(schedule.zone, datetime.now(UTC).year)
    if not all(change.is_common for change in changes):
        # Dagster misplaces ticks where clocks change in an unusual way, as at midnight. There it
        # ticks in UTC, for each of the zone's offsets and for the end of each gap.
        offsets = {offset for change in changes for offset in (change.before, change.after)}
        moments = [datetime.combine(date(2000, 1, 2), at) for at in times]
        shifted = {(moment - offset).time() for moment in moments for offset in offsets}
        times = (*shifted, *(change.instant.time() for change in changes))
        days, zone = ("* * *",), "UTC"
    return [f"{clock} {day}" for clock in _time_fields(times) for day in days], zone


def _time_fields(times: Iterable[time]) -> list[str]:
    """Returns the minute and hour fields of the fewest expressions that cover the times."""
    minutes_by_hour, hours_by_minutes = defaultdict(set), defaultdict(list)
    for at in times:
        minutes_by_hour[at.hour].add(at.minute)
    if len(minutes_by_hour) == 24:
        # Only a star makes Dagster, too, fire in both of a repeated hour.
        return [f"{cron_field(set().union(*minutes_by_hour.values()), 60)} *"]
    for hour, minutes in sorted(minutes_by_hour.items()):
        hours_by_minutes[cron_field(minutes, 60)].append(hour)
    return [f"{minutes} {cron_field(hours, 24)}" for minutes, hours in hours_by_minutes.items()]


class _ClockChange(NamedTuple):
    instant: datetime
    before: timedelta
    after: timedelta
    is_winter_time: bool
    """The zone's rules set clocks back from standard time, rather than forward."""

    @property
    def is_common(self) -> bool:
        affected = self.instant + min(self.before, self.after)
        is_one_hour = abs(self.after - self.before) == timedelta(hours=1)
        is_at_night = affected.hour in (1, 2, 3) and affected.minute == 0
        return is_one_hour and is_at_night and not self.is_winter_time


@cache
def _clock_changes(zone: ZoneInfo, year: int) -> tuple[_ClockChange, ...]:
    """Returns a zone's clock changes in a year and the next two."""

    def offset(moment: datetime) -> timedelta:
        return moment.astimezone(zone).utcoffset() or timedelta()

    weeks = [datetime(year, 1, 1, tzinfo=UTC) + timedelta(weeks=n) for n in range(158)]
    changes = []
    for start, end in pairwise(weeks):
        if (before := offset(start)) != offset(end):
            instant = start
            while offset(instant) == before:
                instant += 15 * MINUTE
            saving = instant.astimezone(zone).dst() or timedelta()
            changes.append(_ClockChange(instant, before, offset(instant), saving < timedelta()))
    return tuple(changes)
