"""Computes a workflow's windows, whose keys are also those of its Dagster partitions."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

from notebook_platform.base.errors import NbpError
from notebook_platform.registry.models.outputs import Output, Period, Window
from notebook_platform.registry.models.workflow import Workflow

DAY_KEY = "%Y-%m-%d"
HOUR_KEY = "%Y-%m-%d-%H:%M"
_HOUR = timedelta(hours=1)
_INSTANT = timedelta(microseconds=1)


@dataclass(frozen=True)
class Span:
    """One window. Its bounds have fixed offsets, so they compare as instants."""

    key: str
    """The Dagster partition key."""
    every: Period
    start: datetime
    end: datetime
    """The first instant after the window."""

    @property
    def variables(self) -> dict[str, str]:
        first = self.start.date()
        last = first if self.every == "hour" else self.end.date() - timedelta(days=1)
        return {
            "fromDate": first.isoformat(),
            "toDate": last.isoformat(),
            "partitionDate": first.isoformat(),
            "fromTime": self.start.isoformat(),
            "toTime": self.end.isoformat(),
        }

    def bounds_beside(self, other: "Span") -> tuple[datetime, datetime]:
        """Returns its bounds in the form that compares with those of another window.

        An hour is matched by the instant. A date is the same window in every time zone.
        """
        if "hour" in (self.every, other.every):
            return self.start, self.end
        return self.start.replace(tzinfo=None), self.end.replace(tzinfo=None)

    def is_before(self, other: "Span") -> bool:
        return self.bounds_beside(other)[1] <= other.bounds_beside(self)[0]


def date_column_of(output: Output) -> str | None:
    """Returns an output's `date_column`. `none` says that nothing in it is the window's date."""
    return None if str(output.date_column).lower() == "none" else output.date_column


def zone_of(workflow: Workflow) -> ZoneInfo:
    if workflow.window and workflow.window.timezone:
        return ZoneInfo(workflow.window.timezone)
    return workflow.schedules[0].zone if workflow.schedules else ZoneInfo("UTC")


def window_at(workflow: Workflow, moment: datetime) -> Span:
    """Returns the window that holds an instant, whether or not it is between `start` and `end`."""
    window, zone = _window_of(workflow), zone_of(workflow)
    local = moment.astimezone(UTC).astimezone(zone)
    if window.every == "hour":
        start = local.replace(minute=0, second=0, microsecond=0)
        # The second of two like hours, when clocks go back, is told apart by its offset.
        key = start.strftime(HOUR_KEY + ("%z" if start.fold else ""))
        return Span(
            key,
            "hour",
            _with_offset(start, zone),
            _with_offset(start.astimezone(UTC) + _HOUR, zone),
        )
    first = local.date()
    if window.every == "week":
        first -= timedelta(days=(first - window.start).days % 7)
        after = first + timedelta(days=7)
    elif window.every == "month":
        first = first.replace(day=1)
        after = (first + timedelta(days=31)).replace(day=1)
    else:
        after = first + timedelta(days=1)
    return Span(first.isoformat(), window.every, _midnight(first, zone), _midnight(after, zone))


def first_window(workflow: Workflow) -> Span:
    return window_at(workflow, _midnight(_window_of(workflow).start, zone_of(workflow)))


def last_window(workflow: Workflow) -> Span | None:
    end = _window_of(workflow).end
    if end is None:
        return None
    return window_at(workflow, _midnight(end + timedelta(days=1), zone_of(workflow)) - _INSTANT)


def closed_window(workflow: Workflow, moment: datetime) -> Span | None:
    """Returns the last window to close by an instant, or `None` outside `start` and `end`."""
    span = window_at(workflow, window_at(workflow, moment).start - _INSTANT)
    return span if _in_range(workflow, span) else None


def default_key(workflow: Workflow, moment: datetime | None = None) -> str | None:
    """Returns the key of the last closed window, or `None` for a workflow that has no window."""
    if workflow.window is None:
        return None
    moment = moment or datetime.now(UTC)
    last = last_window(workflow)
    span = closed_window(workflow, min(moment, last.end) if last else moment)
    if span is None:
        raise NbpError(
            f'No window of "{workflow.name}" has closed yet: the first closes at '
            f"{first_window(workflow).end.isoformat()}. Wait, or set an earlier window.start."
        )
    return span.key


def window_key(workflow: Workflow, text: str, now: datetime | None = None) -> str:
    """Returns the key of the window that holds a date or an hour, as a user types it."""
    first, last = _parse_windows(workflow, text)
    if first != last:
        raise NbpError(
            f'"{workflow.name}" has hourly windows, so {text} names more than one. Give an hour, '
            f"such as {first.start.date()}T06, or run the whole day with `nbp backfill`."
        )
    return _require_runnable(workflow, first, now).key


def windows_from_to(
    workflow: Workflow, first: str, last: str, now: datetime | None = None
) -> list[Span]:
    """Returns the windows from one typed date or hour to another, both included."""
    start = _require_runnable(workflow, _parse_windows(workflow, first)[0], now)
    end = _require_runnable(workflow, _parse_windows(workflow, last)[1], now)
    if end.start < start.start:
        raise NbpError(f"The range ends ({last}) before it starts ({first}). Swap the two.")
    return list(_windows_between(workflow, start.start, end.end))


def window_of_key(workflow: Workflow, key: str) -> Span:
    span = _parse_windows(workflow, key)[0]
    if span.key != key:
        raise NbpError(
            f'"{key}" is not a window of "{workflow.name}", whose window: may have changed since '
            f"this run was made. Start a new run, such as with --date {span.key}."
        )
    return span


def covering(workflow: Workflow, first: Span, last: Span) -> tuple[Span, Span]:
    """Returns the workflow's first and last window in a range of any workflow's windows."""
    zone, own = zone_of(workflow), first_window(workflow)
    bounds = first.bounds_beside(own)[0], last.bounds_beside(own)[1] - _INSTANT
    start, end = (
        window_at(workflow, one if one.tzinfo else one.replace(tzinfo=zone)) for one in bounds
    )
    return start, end


def day_of(moment: datetime) -> Span:
    """Returns the day of a run, which serves as the window in a workflow that has none."""
    start = moment.replace(hour=0, minute=0, second=0, microsecond=0, fold=0)
    return Span(start.date().isoformat(), "day", start, start + timedelta(days=1))


def _window_of(workflow: Workflow) -> Window:
    if workflow.window is None:
        raise NbpError(
            f'"{workflow.name}" has no window, so it cannot run for a date. '
            "Add one, such as window: {every: day, start: 2026-01-01}."
        )
    return workflow.window


def _with_offset(moment: datetime, zone: ZoneInfo) -> datetime:
    return datetime.fromisoformat(moment.astimezone(UTC).astimezone(zone).isoformat())


def _midnight(day: date, zone: ZoneInfo) -> datetime:
    return _with_offset(datetime.combine(day, time(), zone), zone)


def _windows_between(workflow: Workflow, start: datetime, until: datetime) -> Iterator[Span]:
    while (span := window_at(workflow, start)).end <= until:
        yield span
        start = span.end


def _in_range(workflow: Workflow, span: Span) -> bool:
    last = last_window(workflow)
    return first_window(workflow).start <= span.start and not (last and last.start < span.start)


def _parse_windows(workflow: Workflow, text: str) -> tuple[Span, Span]:
    """Returns the first and the last window that a typed date or hour touches."""
    window, zone = _window_of(workflow), zone_of(workflow)
    typed = text.strip()
    if window.every == "month" and re.fullmatch(r"\d{4}-\d\d", typed):
        typed += "-01"
    try:
        moment = datetime.fromisoformat(typed)
        if not 1900 <= moment.year <= 2999:
            raise ValueError
    except ValueError:
        raise NbpError(
            f'"{text}" is not a date or an hour. Write it like 2026-01-31 or 2026-01-31T06.'
        ) from None
    if len(typed) <= len("2026-01-31"):
        after = _midnight(moment.date() + timedelta(days=1), zone)
        first = window_at(workflow, _midnight(moment.date(), zone))
        return first, window_at(workflow, after - _INSTANT)
    if moment.tzinfo is None:
        moment = moment.replace(tzinfo=zone)
        if window.every == "hour" and _with_offset(moment, zone).time() != moment.time():
            raise NbpError(f"Clocks in {zone} skip {text}. Give the hour before or after it.")
    span = window_at(workflow, moment)
    return span, span


def _require_runnable(workflow: Workflow, span: Span, now: datetime | None) -> Span:
    window = _window_of(workflow)
    subject = f'The window {span.key} of "{workflow.name}"'
    if span.start < first_window(workflow).start:
        raise NbpError(f"{subject} is before window.start, {window.start}. Change one of them.")
    if not _in_range(workflow, span):
        raise NbpError(f"{subject} is after window.end, {window.end}. Change one of them.")
    if span.end > (now or datetime.now(UTC)):
        raise NbpError(
            f"{subject} does not close until {span.end.isoformat()}. Choose an earlier one."
        )
    return span
