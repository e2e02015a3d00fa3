"""Says in English when a schedule fires."""

from collections.abc import Iterable, Sequence

from notebook_platform.registry.calendars import periods
from notebook_platform.registry.calendars.calendar import WEEKDAYS
from notebook_platform.registry.calendars.cron import fields_of


def listed(items: Iterable[str], word: str = "and") -> str:
    *first, last = items
    return f"{', '.join(first)} {word} {last}" if first else last


def cron_in_words(expression: str) -> str:
    from cron_descriptor import ExpressionDescriptor, FormatError, Options

    fields = fields_of(expression)
    options = Options()
    options.locale_code = "en_US"
    options.use_24hour_time_format = True
    options.day_of_week_start_index_zero = len(fields) == 5
    if len(fields) == 5 and not fields[2].startswith(("*", "?")) and fields[4][0] not in "*?":
        # The library would word it as if both day fields had to match.
        by_day, by_weekday = [*fields[:4], "*"], [*fields[:2], "*", *fields[3:]]
        also = cron_in_words(" ".join(by_weekday))
        return f"{cron_in_words(' '.join(by_day))}; also {also[0].lower()}{also[1:]}"
    if len(fields) > 5 and fields[5] == "L":
        fields[5] = "SAT"
    try:
        return str(ExpressionDescriptor(" ".join(fields), options).get_description())
    except (FormatError, ValueError):
        return f"Cron {' '.join(fields)}"


def period_in_words(every: str, interval: int, on: Sequence[str], at: Sequence[str]) -> str:
    words = f"Every {every}" if interval == 1 else f"Every {interval} {every}s"
    if every == "month":
        days = periods.month_days(on)
        words += " on " + listed("the last day" if n == periods.LAST else f"day {n}" for n in days)
    elif len(days := periods.weekdays(every, on)) < 7:
        names = (WEEKDAYS[day] for day in days)
        words += " on " + ("weekdays" if days == [*range(5)] else listed(names))
    if every == "minute":
        return words
    pattern = ":%M" if every == "hour" else "%H:%M"
    return f"{words} at {listed(t.strftime(pattern) for t in periods.clock_times(every, at))}"
