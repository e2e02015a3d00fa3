"""The functions on dates and timestamps."""

import re
from collections.abc import Callable, Iterator
from datetime import UTC, date, datetime, time, timedelta
from functools import partial
from typing import Any

from dateutil.relativedelta import relativedelta

from notebook_platform.registry.calendars.calendar import MONTHS, WEEKDAYS
from notebook_platform.registry.functions.base import Function, describe, whole

_CLOCK_UNITS = ("Seconds", "Minutes", "Hours")
_UNITS = (*_CLOCK_UNITS, "Days", "Weeks", "Months", "Years")


def _date(value: Any, now: datetime) -> date:
    """Returns a date, a timestamp or ISO text as a date or a timestamp in the run's time zone."""
    if isinstance(value, str):
        try:
            parse = date.fromisoformat if len(value.strip()) <= 10 else datetime.fromisoformat
            value = parse(value.strip())
        except ValueError:
            raise ValueError(f"{describe(value)} is not a date such as 2026-01-31") from None
    if isinstance(value, datetime):
        return value.astimezone(now.tzinfo) if value.tzinfo else value.replace(tzinfo=now.tzinfo)
    if not isinstance(value, date):
        raise ValueError(f"it takes a date or a timestamp, not {describe(value)}")
    return value


def _day(now: datetime, value: Any) -> date:
    found = _date(value, now)
    return found.date() if isinstance(found, datetime) else found


def _timestamp(now: datetime, value: Any) -> datetime:
    found = _date(value, now)
    if isinstance(found, datetime):
        return found
    return _existing_time(datetime.combine(found, time(), now.tzinfo))


def _existing_time(moment: datetime) -> datetime:
    """Moves a clock time that daylight saving skips to one that exists."""
    return moment.astimezone(UTC).astimezone(moment.tzinfo)


def _shift(unit: str, sign: int, now: datetime, value: Any, count: Any) -> date:
    steps: dict[str, Any] = {unit.lower(): sign * whole(count)}
    if unit in _CLOCK_UNITS:
        return (_timestamp(now, value).astimezone(UTC) + timedelta(**steps)).astimezone(now.tzinfo)
    start = _date(value, now)
    moved = start + relativedelta(**steps)
    if unit in ("Months", "Years"):
        # Addition forgets which pass of a repeated hour the time was in.
        moved = start.replace(moved.year, moved.month, moved.day)
    return _existing_time(moved) if isinstance(moved, datetime) else moved


_PERIODS: dict[str, Callable[[date], tuple[date, date]]] = {
    "Day": lambda day: (day, day),
    "Week": lambda day: (day - timedelta(day.weekday()), day + timedelta(6 - day.weekday())),
    "Month": lambda day: (day.replace(day=1), day + relativedelta(day=31)),
    "Quarter": lambda day: (
        date(day.year, (day.month - 1) // 3 * 3 + 1, 1),
        day + relativedelta(month=(day.month - 1) // 3 * 3 + 3, day=31),
    ),
    "Year": lambda day: (date(day.year, 1, 1), date(day.year, 12, 31)),
}


def _bound(period: str, is_end: bool, now: datetime, value: Any) -> date:
    day = _PERIODS[period](_day(now, value))[is_end]
    if period != "Day" and not isinstance(_date(value, now), datetime):
        return day
    if not is_end:
        return _timestamp(now, day)
    next_start = _timestamp(now, day + timedelta(1)).astimezone(UTC)
    return (next_start - timedelta(microseconds=1)).astimezone(now.tzinfo)


_PATTERNS: dict[str, Callable[[datetime], str]] = {
    "yyyy": lambda at: f"{at.year:04}",
    "yy": lambda at: f"{at.year % 100:02}",
    "MMMM": lambda at: MONTHS[at.month - 1],
    "MMM": lambda at: MONTHS[at.month - 1][:3],
    "MM": lambda at: f"{at.month:02}",
    "M": lambda at: str(at.month),
    "dd": lambda at: f"{at.day:02}",
    "d": lambda at: str(at.day),
    "EEEE": lambda at: WEEKDAYS[at.weekday()],
    "EEE": lambda at: WEEKDAYS[at.weekday()][:3],
    "HH": lambda at: f"{at.hour:02}",
    "H": lambda at: str(at.hour),
    "mm": lambda at: f"{at.minute:02}",
    "ss": lambda at: f"{at.second:02}",
    "SSS": lambda at: f"{at.microsecond // 1000:03}",
    "Q": lambda at: str((at.month + 2) // 3),
    "Z": lambda at: at.strftime("%z"),
    "T": lambda at: "T",
}


def _format(now: datetime, value: Any, pattern: Any) -> str:
    if not isinstance(pattern, str):
        raise ValueError(f'it takes a pattern such as "yyyy-MM-dd", not {describe(pattern)}')
    moment = _timestamp(now, value)
    if "%" in pattern:
        return moment.strftime(pattern)

    def fill(found: re.Match[str]) -> str:
        if found[1] is not None:
            return found[1] or "'"
        if found[0] not in _PATTERNS:
            known = " ".join(_PATTERNS)
            raise ValueError(f"{found[0]} is not one of the pattern letters {known}")
        return _PATTERNS[found[0]](moment)

    return re.sub(r"'([^']*)'|([A-Za-z])\2*", fill, pattern)


def _calendar_functions() -> Iterator[Function]:
    for unit in _UNITS:
        sample = "current_timestamp()" if unit in _CLOCK_UNITS else "current_date()"
        note = " A day that the month lacks becomes its last." * (unit in ("Months", "Years"))
        for prefix, sign, word in (("plus", 1, "later"), ("minus", -1, "earlier")):
            name, summary = prefix + unit, f"That many {unit.lower()} {word}.{note}"
            shift = partial(_shift, unit, sign)
            yield Function(f"{name}(date, count)", summary, f"{name}({sample}, 3)", shift)
    for period in _PERIODS:
        span = "week (Monday to Sunday)" if period == "Week" else period.lower()
        for prefix, word in (("startOf", "first"), ("endOf", "last")):
            name, part = prefix + period, "instant" if period == "Day" else "day"
            bound = partial(_bound, period, word == "last")
            summary = f"The {word} {part} of its {span}."
            yield Function(f"{name}(date)", summary, f"{name}(current_date())", bound)
    parts: dict[str, tuple[str, Callable[[datetime], int]]] = {
        "year": ("The year.", lambda at: at.year),
        "quarter": ("The quarter, 1 to 4.", lambda at: (at.month + 2) // 3),
        "month": ("The month, 1 to 12.", lambda at: at.month),
        "weekOfYear": ("The ISO week, 1 to 53.", lambda at: at.isocalendar().week),
        "day": ("The day of the month.", lambda at: at.day),
        "dayOfWeek": ("1 for Monday to 7 for Sunday.", datetime.isoweekday),
        "hour": ("The hour, 0 to 23.", lambda at: at.hour),
        "minute": ("The minute.", lambda at: at.minute),
        "epochSeconds": ("Seconds since 1970 began in UTC.", lambda at: int(at.timestamp())),
    }
    for name, (summary, read) in parts.items():
        part_of = partial(_part, read)
        yield Function(f"{name}(date)", summary, f"{name}(current_timestamp())", part_of)


def _part(read: Callable[[datetime], int], now: datetime, value: Any) -> int:
    return read(_timestamp(now, value))


DATE_FUNCTIONS = [
    Function(
        "current_date()", "The date on which the run was due.", "current_date()", datetime.date
    ),
    Function(
        "current_timestamp()",
        "The time at which the run was due.",
        "current_timestamp()",
        lambda now: now,
    ),
    *_calendar_functions(),
    Function(
        "daysBetween(from, to)",
        "The days from one date to another.",
        "daysBetween(startOfYear(current_date()), current_date())",
        lambda now, first, last: (_day(now, last) - _day(now, first)).days,
    ),
    Function(
        "format(date, pattern)",
        "Text by a Java-style or strftime pattern.",
        "format(current_date(), 'yyyyMMdd')",
        _format,
    ),
    Function(
        "toDate(value)", "The date of a timestamp or of ISO text.", "toDate('2026-01-31')", _day
    ),
    Function(
        "toTimestamp(value)",
        "A date's midnight, or ISO text as a timestamp.",
        "toTimestamp('2026-01-31T06:00')",
        _timestamp,
    ),
]
