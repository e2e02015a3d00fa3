"""The models of alerts and their destinations."""

import re
from datetime import time
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from notebook_platform.registry.models.base import Duration, Lower, Many, Model, TimeZone
from notebook_platform.registry.models.secrets import Secret

MAIL_SERVER = "email"
"""The destination whose server carries the alerts that go to plain e-mail addresses."""

Event = Literal["start", "success", "failure", "canceled", "check_warning", "missed", "invalid"]

_ADDRESS = re.compile(r"[\w.+%'=-]+@[\w-]+(\.[\w-]+)*")


def is_email_address(recipient: str) -> bool:
    return _ADDRESS.fullmatch(recipient) is not None


def _recipient(text: str) -> str:
    if "://" in text:
        raise ValueError(
            "An alert's URL is a secret, so it cannot stand in a workflow. "
            "Put it under destinations: in platform.yaml, and give its name here."
        )
    return text.strip()


def _time_of_day(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if not (match := re.fullmatch(r"([01]?\d|2[0-3]):([0-5]\d)(?::([0-5]\d))?", value.strip())):
        raise ValueError(f'"{value}" is not a time of day. Write it like 06:30 or 18:00.')
    hour, minute, second = map(int, match.groups("0"))
    return time(hour, minute, second)


_TimeOfDay = Annotated[time, BeforeValidator(_time_of_day)]


class Alert(Model):
    """A rule that sends events to recipients. It needs `on`, a threshold, or both."""

    to: Many[Annotated[str, AfterValidator(_recipient)]] = Field(min_length=1)
    """Names under `destinations` in platform.yaml, and e-mail addresses."""
    on: Many[Annotated[Event, Lower]] = ()
    """The events to report. A task's failure is reported after its last attempt, and
    `check_warning` when it publishes data that failed a check with `severity: warn`. A workflow's
    `failure` includes `missed`, a due run that was not created, and `invalid`, a broken file."""
    running_longer_than: Duration | None = Field(default=None, gt=0)
    """Report when it has run for this long and has not ended."""
    queued_longer_than: Duration | None = Field(default=None, gt=0)
    """Report when it has waited this long for its turn or for compute."""
    not_done_by: _TimeOfDay | None = None
    """Report when it has not ended by the first such time of day after the run was due."""
    not_done_within: Duration | None = Field(default=None, gt=0)
    """Report when it has not ended this long after the run was due, waiting included."""
    no_success_by: _TimeOfDay | None = None
    """Report at this time of day if no run has succeeded since the workflow was due or, without a
    schedule, since midnight."""
    no_success_for: Duration | None = Field(default=None, gt=0)
    """Report when no run of the workflow has succeeded for this long."""
    timezone: TimeZone | None = None
    """The zone of `not_done_by` and `no_success_by`. By default the schedule's, or else UTC."""
    disabled: bool = False
    """Sends nothing, and needs no destination yet."""

    @model_validator(mode="after")
    def _has_an_event(self) -> Self:
        durations = (self.running_longer_than, self.queued_longer_than, self.not_done_within)
        if not any(
            (self.on, *durations, self.not_done_by, self.no_success_by, self.no_success_for)
        ):
            raise ValueError(
                "The alert has nothing to report. "
                "Add on: [failure], or a threshold such as running_longer_than: 1h."
            )
        return self

    def hears_of(self, event: Literal["missed", "invalid"]) -> bool:
        """Returns whether a workflow's alert reports something that keeps runs from happening."""
        has_deadline = event == "missed" and bool(self.not_done_by or self.not_done_within)
        return has_deadline or not {event, "failure"}.isdisjoint(self.on)


class Destination(Model):
    """A place that alerts go to."""

    url: Secret
    """An Apprise URL, or the HTTP address of a webhook."""


class Heartbeat(Model):
    """An address that the scheduler calls while it is healthy, for an outside monitor."""

    url: Secret
    """The HTTP address, which gets a GET."""
    every: Duration = Field(default=60, ge=5)
    """The time between two calls."""

    @model_validator(mode="after")
    def _is_a_web_address(self) -> Self:
        if self.url.value is not None and not re.match(r"(?i)\s*https?://\S", self.url.value):
            raise ValueError("The heartbeat's url is no web address. Start it with https://.")
        return self
