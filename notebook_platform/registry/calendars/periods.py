"""Reads `every:` with its `on:`, `at:` and `interval:`."""

import re
from collections.abc import Sequence
from datetime import UTC, date, datetime, time, timedelta

from notebook_platform.base.errors import suggest
from notebook_platform.registry.calendars.calendar import WEEKDAYS, Calendar
from notebook_platform.registry.calendars.cron import month_length

LAST = 31
"""The day number that means a month's last day, also in a shorter month."""

_GROUPS = {"weekdays": range(5), "weekends": range(5, 7), "weekend": range(5, 7)}


def clock_times(every: str, at: Sequence[str]) -> list[time]:
    """Returns the times of day in `at:`. For an hourly schedule they are in the hour 0."""
    if every == "minute" and at:
        raise ValueError("at: does not apply to every: minute. Remove it.")
    return sorted({(_minute if every == "hour" else _clock)(text) for text in at} or {time()})


def _minute(text: str) -> time:
    found = re.fullmatch(r"(?:(?:0?0)?:)?([0-5]?[0-9])", text.strip())
    if not found:
        raise ValueError(f'"{text}" is not a minute of the hour. Write it like ":15".')
    return time(0, int(found[1]))


def _clock(text: str) -> time:
    pattern = r"([01]?[0-9]|2[0-3])(?:[:.]([0-5][0-9])(?::00)?)?\s*(am|pm)?"
    found = re.fullmatch(pattern, text.strip().lower())
    if not found or (found[3] and not 1 <= int(found[1]) <= 12):
        raise ValueError(f'"{text}" is not a time of day. Write hours and minutes, like "06:00".')
    hour = int(found[1]) % 12 + 12 * (found[3] == "pm") if found[3] else int(found[1])
    return time(hour, int(found[2] or 0))


def weekdays(every: str, on: Sequence[str]) -> list[int]:
    """Returns the weekdays in `on:`, with Monday as 0."""
    found: set[int] = set()
    for text in on:
        name = text.strip().lower()
        named = [
            n
            for n, day in enumerate(WEEKDAYS)
            if len(name) > 2 and f"{day.lower()}s".startswith(name)
        ]
        if not (days := _GROUPS.get(name, named)):
            raise ValueError(f'"{text}" is not a weekday. {suggest(name, [*WEEKDAYS, *_GROUPS])}')
        found.update(days)
    return sorted(found or ([0] if every == "week" else range(7)))


def month_days(on: Sequence[str]) -> list[int]:
    found = set()
    for text in on:
        name = text.strip().lower().replace("last", str(LAST)).replace("first", "1")
        if not (day := re.fullmatch(r"(0?[1-9]|[12][0-9]|3[01])(st|nd|rd|th)?", name)):
            raise ValueError(
                f'"{text}" is not a day of the month. '
                'Use 1 to 31 or last; for the first Monday, use cron: "0 0 6 ? * MON#1".'
            )
        found.add(int(day[1]))
    return sorted(found or [1])


def periodic(
    every: str, interval: int, on: Sequence[str], at: Sequence[str], start: datetime | None
) -> Calendar:
    """Returns the calendar, counting intervals from `start` or from 1970. Raises `ValueError`."""
    origin = start or datetime(1970, 1, 1, tzinfo=UTC)
    times = clock_times(every, at)
    if every == "month":
        return _monthly(times, month_days(on), interval, origin)
    days = weekdays(every, on)
    crons = ("* * *" if len(days) == 7 else f"* * {','.join(str((d + 1) % 7) for d in days)}",)
    if every in ("day", "week"):
        length = 7 if every == "week" else 1
        first = origin.date() - timedelta(origin.weekday() % length)

        def has_day(day: date) -> bool:
            return day.weekday() in days and (day - first).days // length % interval == 0

        return Calendar(tuple(times), has_day, crons)
    minutes = range(60) if every == "minute" else [at.minute for at in times]
    step = 1 if every == "minute" else 60
    clock = [time(hour, minute) for hour in range(24) for minute in minutes]
    if (24 * 60) % (step * interval) == 0:
        # It fits a day, so it keeps to the same clock times all year.
        offset = (origin.hour * 60 + origin.minute) // step
        fitting = (t for t in clock if ((t.hour * 60 + t.minute) // step - offset) % interval == 0)
        return Calendar(tuple(fitting), lambda day: day.weekday() in days, crons)

    def has_instant(instant: datetime) -> bool:
        return (instant - origin) // timedelta(minutes=step) % interval == 0

    return Calendar(tuple(clock), lambda day: day.weekday() in days, crons, has_instant)


def _monthly(times: list[time], days: list[int], interval: int, origin: datetime) -> Calendar:
    def has_day(day: date) -> bool:
        months = (day.year - origin.year) * 12 + day.month - origin.month
        return months % interval == 0 and any(day.day == min(n, month_length(day)) for n in days)

    possible = {*days, *(range(28, max(days)) if max(days) > 28 else ())}
    return Calendar(tuple(times), has_day, (f"{','.join(map(str, sorted(possible)))} * *",))
