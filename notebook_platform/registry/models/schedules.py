"""The models of schedules and triggers."""

from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta
from itertools import takewhile
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, Field, model_validator

from notebook_platform.registry.calendars.calendar import LAST_YEAR, Calendar, instants_of
from notebook_platform.registry.calendars.cron import parse_cron
from notebook_platform.registry.calendars.descriptions import cron_in_words, listed, period_in_words
from notebook_platform.registry.calendars.periods import periodic
from notebook_platform.registry.models.base import (
    Duration,
    Lower,
    Many,
    Model,
    Name,
    TimeZone,
    short_for,
)
from notebook_platform.registry.models.conditions import ALL_SUCCESS, RunCondition
from notebook_platform.registry.models.parameters import ParameterName, formula_in
from notebook_platform.registry.models.sources import GitRef
from notebook_platform.registry.table_names import table_parts


def _cron(expression: str) -> str:
    parse_cron(expression)
    return expression


def read_moment(text: str) -> date:
    """Returns ISO text as a date or, if it has a time, as a datetime."""
    try:
        found = (date if len(text.strip()) <= 10 else datetime).fromisoformat(text.strip())
    except ValueError:
        raise ValueError(
            f'"{text}" is not a date or a time. Write it like 2026-01-31 or 2026-01-31T06:00.'
        ) from None
    if not 1970 <= found.year <= LAST_YEAR:
        raise ValueError(f"The year {found.year} is out of range. Use 1970 to {LAST_YEAR}.")
    return found


def read_time(text: str) -> datetime:
    """Returns ISO text as a datetime. A date alone is its midnight."""
    found = read_moment(text)
    return found if isinstance(found, datetime) else datetime.combine(found, time())


def _date_or_time(text: str) -> str:
    read_moment(text)
    return text.strip()


_DateOrTime = Annotated[str, AfterValidator(_date_or_time)]


class Automation(Model):
    """The keys that schedules and triggers share."""

    name: Name = "default"
    """Unique among the workflow's schedules and triggers. Its pause state and history use it."""
    description: str | None = None
    """Shown in the web UI."""
    timezone: TimeZone = "UTC"
    """The zone of its times, and of its runs' formulas."""
    parameters: dict[ParameterName, Any] = {}
    """Values for its runs. `{formula: ...}` computes one."""
    environment: Name | None = None
    """The environment of its runs. Needed when platform.yaml has several."""
    version: GitRef | None = None
    """Pins the tasks and their code to a Git tag or commit, or to a number from `nbp publish`."""
    paused: bool = False
    """Starts out paused. `nbp schedule pause|resume` and the web UI's switch outrank this."""

    @property
    def zone(self) -> ZoneInfo:
        return ZoneInfo(self.timezone)

    @property
    def formulas(self) -> dict[str, str]:
        found = {name: formula_in(value) for name, value in self.parameters.items()}
        return {name: text for name, text in found.items() if text is not None}

    @property
    def values(self) -> dict[str, Any]:
        """The parameters that are not formulas."""
        return {name: value for name, value in self.parameters.items() if name not in self.formulas}


class Schedule(Automation):
    """Runs the workflow by the clock. It has exactly one of cron, every, once."""

    cron: Annotated[str, AfterValidator(_cron)] | None = None
    """Five fields for Unix cron; six or seven for Quartz, where Sunday is 1."""
    every: Annotated[Literal["minute", "hour", "day", "week", "month"], Lower] | None = None
    """The period."""
    interval: int = Field(default=1, ge=1, le=10_000)
    """With `every`: run in every nth period, counted from `start`."""
    on: Many[str] = ()
    """With `every`: weekdays (by default Monday), or for a month its days (1 to 31, `last`)."""
    at: Many[str] = ()
    """With `every`: times of day such as `06:00`, or for an hour its minutes, such as `:15`."""
    once: _DateOrTime | None = None
    """The one time to run, such as `2027-01-31T06:00`."""
    start: _DateOrTime | None = None
    """The first date or time at which it may fire."""
    end: _DateOrTime | None = None
    """The last date or time at which it may fire."""

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        kinds = [kind for kind in ("cron", "every", "once") if getattr(self, kind) is not None]
        if not kinds:
            raise ValueError("The schedule does not say when. Add cron:, every: or once:.")
        if len(kinds) > 1:
            raise ValueError(f"The schedule has both {kinds[0]}: and {kinds[1]}:. Make it two.")
        for key in sorted({"on", "at", "interval"} & self.model_fields_set):
            if not self.every:
                raise ValueError(f"{key}: goes with every:, not with {kinds[0]}:. Remove it.")
        if self.start and self.end and self._instant(self.start) > self._last_instant(self.end):
            raise ValueError("The schedule ends before it starts. Swap start: and end:.")
        self.calendar()
        return self

    def _instant(self, text: str) -> datetime:
        moment = read_time(text)
        if moment.tzinfo:
            return moment.astimezone(UTC)
        return instants_of(moment.replace(tzinfo=self.zone))[0]

    def _last_instant(self, text: str) -> datetime:
        found = read_moment(text)
        if isinstance(found, datetime):
            return self._instant(text)
        return datetime.combine(found, time.max.replace(fold=1), self.zone).astimezone(UTC)

    @property
    def only_time(self) -> datetime | None:
        return self._instant(self.once) if self.once else None

    def calendar(self) -> Calendar | None:
        """Returns the schedule's calendar, or `None` if it runs once."""
        if self.every:
            start = self._instant(self.start).astimezone(self.zone) if self.start else None
            return periodic(self.every, self.interval, self.on, self.at, start)
        return parse_cron(self.cron) if self.cron else None

    def times_after(self, moment: datetime) -> Iterator[datetime]:
        """Yields the fire times after a moment, in order.

        They are in UTC, since Python compares two times of one zone by their clocks alone.
        """
        if self.start:
            moment = max(moment, self._instant(self.start) - timedelta(microseconds=1))
        if calendar := self.calendar():
            times = calendar.after(moment, self.zone)
        else:
            times = (only for only in [self.only_time] if only and only > moment)
        last = self._last_instant(self.end) if self.end else None
        return takewhile(lambda due: last is None or due <= last, times)

    def in_words(self) -> str:
        if self.every:
            words = period_in_words(self.every, self.interval, self.on, self.at)
        elif only := self.only_time:
            words = f"Once, on {only.astimezone(self.zone):%Y-%m-%d at %H:%M}"
        else:
            words = cron_in_words(self.cron or "")
        words += f" ({self.timezone})"
        words += f", from {self.start}" if self.start else ""
        return words + (f", until {self.end}" if self.end else "")


class FileArrival(Model):
    """Files to watch. Bare text is short for `{path: text}`."""

    path: str = Field(min_length=1)
    """A folder, a file or a pattern like `landing/*.csv`: in the project, absolute, or a URL."""
    settle: Duration = Field(default=30, ge=0)
    """How long the files must stay unchanged before the run starts."""
    cooldown: Duration = Field(default=0, ge=0)
    """The least time between two runs."""
    ignore_overwrites: bool = False
    """Count only new names, and not a file that is written again."""


class OutputUpdate(Model):
    """Managed outputs to watch. A bare name or list is short for `{outputs: ...}`."""

    outputs: Annotated[Many[Name], Field(min_length=1)]
    """The outputs' names."""
    condition: Annotated[Literal["any", "all"], Lower] = "any"
    """Run when any of them is updated, or when all have been since the last run."""


def _table_name(text: str) -> str:
    table_parts(text)
    return text


class TableUpdate(Model):
    """Delta tables to watch. A bare name or list is short for `{tables: ...}`."""

    tables: Annotated[Many[Annotated[str, AfterValidator(_table_name)]], Field(min_length=1)]
    """The tables' names, such as `dev.sales.orders`."""
    condition: Annotated[Literal["any", "all"], Lower] = "any"
    """Run when any of them is updated, or when all have been since the last run."""
    settle: Duration = Field(default=0, ge=0)
    """How long the tables must stay unchanged before the run starts."""
    cooldown: Duration = Field(default=0, ge=0)
    """The least time between two runs."""


_Files = Annotated[FileArrival, short_for("path", str | FileArrival, str | list)]
_Outputs = Annotated[OutputUpdate, short_for("outputs", str | list[str] | OutputUpdate, str | list)]
_Tables = Annotated[TableUpdate, short_for("tables", str | list[str] | TableUpdate, str | list)]
_EVENTS = ("after", "file_arrival", "output_update", "table_update")


class Trigger(Automation):
    """Runs the workflow on one event: after, file_arrival, output_update or table_update."""

    after: Many[Name] = ()
    """Workflows, or their tasks as `workflow.task`, whose results decide."""
    run_if: RunCondition = ALL_SUCCESS
    """With `after`: when to run, given how those ended."""
    file_arrival: _Files | None = None
    """Runs when files arrive."""
    output_update: _Outputs | None = None
    """Runs when managed outputs get a new version."""
    table_update: _Tables | None = None
    """Runs when the rows of Delta tables in the catalog change."""
    poll: Duration = Field(default=15, ge=1)
    """The time between two checks for the event."""

    @model_validator(mode="after")
    def _has_one_kind(self) -> Self:
        kinds = [kind for kind in _EVENTS if getattr(self, kind)]
        if not kinds:
            raise ValueError(
                "The trigger has no event. "
                "Add after:, file_arrival:, output_update: or table_update:."
            )
        if len(kinds) > 1:
            raise ValueError(f"The trigger has both {kinds[0]}: and {kinds[1]}:. Make it two.")
        if "run_if" in self.model_fields_set and not self.after:
            raise ValueError(f"run_if: goes with after:, not with {kinds[0]}:. Remove it.")
        return self

    def in_words(self) -> str:
        if self.file_arrival:
            return f"When files arrive at {self.file_arrival.path}"
        if update := self.output_update or self.table_update:
            names = update.outputs if isinstance(update, OutputUpdate) else update.tables
            if update.condition == "all" and len(names) > 1:
                return f"When {listed(names)} have all been updated"
            return f"When {listed(names, 'or')} is updated"
        states = (f"{name} is {listed(ends, 'or')}" for name, ends in self.run_if.states.items())
        rule = self.run_if.rule or listed(states, "or" if self.run_if.any else "and")
        return f"After {listed(self.after)}, if {rule}"
