"""The models of alerts and their destinations."""

import re
from datetime import time
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from notebook_platform.registry.models.base import Duration, Lower, Many, Model, TimeZone
from notebook_platform.registry.models.secrets import Secret

MAIL_SERVER = "email"
"""The destination whose server carries the alerts that go to plain e-mail addresses."""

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


class Alert(Model):
    """A rule that sends events to recipients. It needs `on`, a threshold, or both."""

    to: Many[Annotated[str, AfterValidator(_recipient)]] = Field(min_length=1)
    """Names under `destinations` in platform.yaml, and e-mail addresses."""
    on: Many[
        Annotated[Literal["start", "success", "failure", "canceled", "check_warning"], Lower]
    ] = ()
    """The events to report. A task's failure is reported after its last attempt, and
    `check_warning` when it publishes data that failed a check with `severity: warn`."""
    running_longer_than: Duration | None = Field(default=None, gt=0)
    """Report when it has run for this long and has not ended."""
    queued_longer_than: Duration | None = Field(default=None, gt=0)
    """Report when it has waited this long for its turn or for compute."""
    not_done_by: Annotated[time, BeforeValidator(_time_of_day)] | None = None
    """Report when it has not ended by the first such time of day after the run was due."""
    not_done_within: Duration | None = Field(default=None, gt=0)
    """Report when it has not ended this long after the run was due, waiting included."""
    timezone: TimeZone | None = None
    """The zone of `not_done_by`. By default that of the run's schedule, or else UTC."""
    disabled: bool = False
    """Sends nothing, and needs no destination yet."""

    @model_validator(mode="after")
    def _has_an_event(self) -> Self:
        durations = (self.running_longer_than, self.queued_longer_than, self.not_done_within)
        if not self.on and not any(durations) and self.not_done_by is None:
            raise ValueError(
                "The alert has nothing to report. "
                "Add on: [failure], or a threshold such as running_longer_than: 1h."
            )
        return self


class Destination(Model):
    """A place that alerts go to."""

    url: Secret
    """An Apprise URL, or the HTTP address of a webhook."""
