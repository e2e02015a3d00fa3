"""Turns clock times on a set of days into instants in a time zone."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, tzinfo

LAST_YEAR = 2199
"""The last year that is searched, so that the search ends for a calendar that never fires."""
MINUTE = timedelta(minutes=1)
# The standard library's names follow the locale.
WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)


@dataclass(frozen=True)
class Calendar:
    times: tuple[time, ...]
    """The clock times, in ascending order."""
    has_day: Callable[[date], bool]
    day_crons: tuple[str, ...]
    """The day, month and weekday fields of Unix crons that cover at least this calendar's days."""
    has_instant: Callable[[datetime], bool] = lambda instant: True

    @property
    def is_hourly(self) -> bool:
        """Whether it fires in every hour, and so follows elapsed time through a clock change."""
        return len({at.hour for at in self.times}) == 24

    def after(self, moment: datetime, zone: tzinfo) -> Iterator[datetime]:
        """Yields the instants after a moment, in order and in UTC."""
        local = moment.astimezone(zone)
        day, latest, hourly = local.date() - timedelta(1), moment.astimezone(UTC), self.is_hourly
        # A clock change moves a time by a day at most, and nearly always by an hour.
        earliest = local.replace(tzinfo=None) - timedelta(hours=3)
        while day.year <= LAST_YEAR:
            if day >= earliest.date() and self.has_day(day):
                first = bisect_left(self.times, earliest.time()) if day == earliest.date() else 0
                clocks = (datetime.combine(day, at, zone) for at in self.times[first:])
                instants = {found for clock in clocks for found in instants_of(clock, hourly)}
                for instant in sorted(instants):
                    if instant > latest and self.has_instant(instant):
                        latest = instant
                        yield instant
            day += timedelta(1)


def instants_of(clock: datetime, hourly: bool = False) -> tuple[datetime, ...]:
    """Returns the instants, in UTC, at which a clock time fires.

    A time that daylight saving skips fires as the gap ends, and one that it repeats fires the
    second time. An hourly calendar fires at whatever the clock really shows.
    """
    first, second = clock.astimezone(UTC), clock.replace(fold=1).astimezone(UTC)
    if first == second:
        return (first,)
    if first < second:
        return (first, second) if hourly else (second,)
    if hourly:
        return ()
    new_offset = clock.replace(fold=1).utcoffset()
    while second.astimezone(clock.tzinfo).utcoffset() != new_offset:
        second += MINUTE
    return (second,)
