"""Reads cron expressions: five fields are Unix, six or seven are Quartz."""

import re
from calendar import monthrange
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import date, time, timedelta
from functools import lru_cache

from notebook_platform.registry.calendars.calendar import LAST_YEAR, MONTHS, WEEKDAYS, Calendar

_MACROS = {
    "@HOURLY": "0 * * * *",
    "@DAILY": "0 0 * * *",
    "@MIDNIGHT": "0 0 * * *",
    "@WEEKLY": "0 0 * * 0",
    "@MONTHLY": "0 0 1 * *",
    "@YEARLY": "0 0 1 1 *",
    "@ANNUALLY": "0 0 1 1 *",
}
_WEEKDAY_NAMES = tuple(map(str.upper, (WEEKDAYS[-1], *WEEKDAYS[:-1])))
_MONTH_NAMES = tuple(map(str.upper, MONTHS))
_PART = re.compile(r"(?:\*|([0-9]{1,4}|[A-Z]+)(?:-([0-9]{1,4}|[A-Z]+))?)?(?:/([0-9]{1,4}))?")

DayTest = Callable[[date], bool]


@dataclass(frozen=True)
class _Field:
    label: str
    low: int
    high: int
    names: tuple[str, ...] = ()
    cycle: int = 0
    """The number of distinct values, where that is less than the range: Sunday is 0 and 7."""

    def number(self, text: str) -> int:
        for index, name in enumerate(self.names):
            if text in (name, name[:3]):
                return self.low + index
        if not re.fullmatch("[0-9]{1,4}", text) or not self.low <= int(text) <= self.high:
            names = f", or {self.names[0][:3]} to {self.names[-1][:3]}" if self.names else ""
            raise ValueError(
                f'"{text}" does not fit the {self.label} field. '
                f"Use {self.low} to {self.high}{names}."
            )
        return int(text)

    def values(self, text: str) -> frozenset[int]:
        cycle = self.cycle or self.high - self.low + 1
        found: set[int] = set()
        for part in text.split(","):
            match = _PART.fullmatch(part)
            if not part or not match:
                raise ValueError(
                    f'"{text}" cannot be read as the {self.label} field. '
                    "Write a value, a range (1-5), a step (*/10) or a list of them."
                )
            start, stop, step = match.groups()
            # Quartz reads 5/0 as 5, and cron generators write it so.
            step = None if start and step and not int(step) else step
            if step and not 0 < int(step) <= max(self.high, cycle):
                raise ValueError(
                    f'The step in "{part}" does not fit the {self.label} field. '
                    f"Use 1 to {self.high}, or every: with interval:."
                )
            first = self.number(start) if start else self.low
            last = self.number(stop) if stop else first if start and not step else self.high
            if last < first and self is _YEAR:
                raise ValueError(f'The years "{part}" run backward. Put the earlier one first.')
            span = range(first, last + 1 + (cycle if last < first else 0), int(step or 1))
            found.update((value - self.low) % cycle + self.low for value in span)
        return frozenset(found)


_SECOND = _Field("second", 0, 59)
_MINUTE = _Field("minute", 0, 59)
_HOUR = _Field("hour", 0, 23)
_DAY = _Field("day", 1, 31)
_MONTH = _Field("month", 1, 12, _MONTH_NAMES)
_UNIX_WEEKDAY = _Field("weekday", 0, 7, _WEEKDAY_NAMES, cycle=7)
_QUARTZ_WEEKDAY = _Field("weekday", 1, 7, _WEEKDAY_NAMES)
_YEAR = _Field("year", 1970, LAST_YEAR)


def cron_field(values: Iterable[int], size: int) -> str:
    """Returns values as a field of Unix cron: a star if they are all `size` that it can have."""
    listed = sorted(values)
    return "*" if len(listed) == size else ",".join(map(str, listed))


def month_length(day: date) -> int:
    return monthrange(day.year, day.month)[1]


def _nearest_workday(day: date) -> date:
    """Returns the closest Monday to Friday in the same month."""
    if day.weekday() == 5:
        return day + timedelta(2 if day.day == 1 else -1)
    if day.weekday() == 6:
        return day + timedelta(-2 if day.day == month_length(day) else 1)
    return day


def _days_of_month(text: str) -> tuple[DayTest, set[int]]:
    """Returns a test for the day field, and the days of the month on which it can pass."""
    special = re.fullmatch(r"L(?:-([0-9]{1,2}))?(W?)|([0-9]{1,2})W", text)
    if not special:
        if re.search("[LW]", text):
            raise ValueError(
                f'"{text}" cannot be read as the day field. '
                "Write L, L-2, LW or 15W alone, or use two schedules."
            )
        days = _DAY.values(text)
        return (lambda day: day.day in days), set(days)
    fixed = _DAY.number(special[3]) if special[3] else None
    back, to_workday = int(special[1] or 0), text.endswith("W")
    if back > 30:
        raise ValueError(f'"{text}" reaches back out of every month. Use L-30 at most.')

    def test(day: date) -> bool:
        number = fixed or month_length(day) - back
        if not 1 <= number <= month_length(day):
            return False
        target = day.replace(day=number)
        return day == (_nearest_workday(target) if to_workday else target)

    numbers = [fixed] if fixed else range(28 - back, 32 - back)
    near = range(-2, 3) if to_workday else [0]
    return test, {number + shift for number in numbers for shift in near} & set(range(1, 32))


def _days_of_week(text: str, field: _Field) -> tuple[DayTest, set[int]]:
    """Returns a test for the weekday field, and the weekdays (Sunday is 0) that can pass it."""
    if text == "L":
        text = "SAT"
    if not (special := re.fullmatch(r"(\w+)(?:L|#([0-9]))", text)):
        if "#" in text or re.search(r"L(,|$)", text):
            raise ValueError(
                f'"{text}" cannot be read as the weekday field. '
                "Write FRIL or FRI#3 alone, or use two schedules."
            )
        weekdays = {value - field.low for value in field.values(text)}
        return (lambda day: day.isoweekday() % 7 in weekdays), weekdays
    weekday, nth = (field.number(special[1]) - field.low) % 7, special[2]
    if nth and not 1 <= int(nth) <= 5:
        raise ValueError(f'No month has the weekday "{text}". Put 1 to 5 after the #.')

    def test(day: date) -> bool:
        in_place = (day.day + 6) // 7 == int(nth) if nth else day.day + 7 > month_length(day)
        return in_place and day.isoweekday() % 7 == weekday

    return test, {weekday}


def fields_of(expression: str) -> list[str]:
    text = expression.strip().upper()
    return _MACROS.get(text, text).split()


@lru_cache(maxsize=1024)
def parse_cron(expression: str) -> Calendar:
    """Returns the calendar of an expression, or raises `ValueError` with a cause and a remedy."""
    fields = fields_of(expression)
    if not 5 <= len(fields) <= 7:
        raise ValueError(
            f'"{expression}" has {len(fields)} field{"s" * (len(fields) != 1)}. Give five for Unix '
            "cron (minute hour day month weekday), or six or seven for Quartz, with seconds first."
        )
    is_quartz = len(fields) > 5
    padded = [*([] if is_quartz else ["0"]), *fields, "*"]
    second, minute, hour, day, month, weekday, year = padded[:7]
    seconds = _SECOND.values(second)
    if len(seconds) > 1:
        raise ValueError(
            f'"{expression}" fires more than once a minute. '
            "With six or seven fields the first is the second: make it one number, such as 0."
        )
    if is_quartz and (day == "?") == (weekday == "?"):
        raise ValueError(
            "Quartz needs ? in exactly one of the day and weekday fields. "
            'Write it like "0 0 6 * * ?" or "0 0 6 ? * MON".'
        )
    if is_quartz and re.search("[A-Z]/", f"{month} {weekday}"):
        raise ValueError(
            f'"{expression}" has a step after a name, which Quartz ignores without a word. '
            "List the names, as in MON,WED,FRI, or use numbers."
        )
    day, weekday = ("*" if text == "?" else text for text in (day, weekday))
    day_fits, days = _days_of_month(day)
    weekday_fits, weekdays = _days_of_week(weekday, _QUARTZ_WEEKDAY if is_quartz else _UNIX_WEEKDAY)
    months, years = _MONTH.values(month), _YEAR.values(year)
    # In Unix cron either day field suffices, unless one of them starts with a star.
    either = not is_quartz and not day.startswith("*") and not weekday.startswith("*")

    def has_day(candidate: date) -> bool:
        if candidate.month not in months or candidate.year not in years:
            return False
        if either:
            return day_fits(candidate) or weekday_fits(candidate)
        return day_fits(candidate) and weekday_fits(candidate)

    # 2024 is a leap year, and Dagster refuses a day that none of the months has.
    days &= set(range(1, max(month_length(date(2024, number, 1)) for number in months) + 1))
    if not days and not either:
        raise ValueError(
            f'"{expression}" never fires: its months lack that day. Use L for the last.'
        )
    by_day = f"{'*' if day == '*' else cron_field(days, 31)} {cron_field(months, 12)} *"
    by_weekday = f"* {cron_field(months, 12)} {cron_field(weekdays, 7)}"
    crons = (by_day, by_weekday) if either and days else (by_day if weekday == "*" else by_weekday,)
    times = tuple(
        time(at_hour, at_minute, min(seconds))
        for at_hour in sorted(_HOUR.values(hour))
        for at_minute in sorted(_MINUTE.values(minute))
    )
    return Calendar(times, has_day, crons)
