"""What the checks of one look share: its times, the scheduler's state, and the way to alert."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, tzinfo
from functools import cached_property

import dagster as dg
from pydantic import BaseModel

from notebook_platform.alerts.messages import Fact, compose
from notebook_platform.alerts.outbox import NO_RUN, Outbox, PendingAlert
from notebook_platform.base.errors import NbpError
from notebook_platform.dagster_compat.health import TickLog
from notebook_platform.execution.secrets import without_secrets
from notebook_platform.orchestration.automation.requests import dagster_name
from notebook_platform.orchestration.automation.status import Status
from notebook_platform.orchestration.state.locations import location_of
from notebook_platform.registry import last_valid
from notebook_platform.registry.models.alerts import Alert
from notebook_platform.registry.models.schedules import Schedule
from notebook_platform.registry.models.workflow import Workflow
from notebook_platform.registry.project import Project

GRACE = timedelta(minutes=5)
"""How long a due run may be late, or a trigger may fail, while the scheduler is up."""
SECOND = timedelta(seconds=1)


class Mark(BaseModel, frozen=True):
    """Records how far one thing has been watched."""

    since: datetime
    """When its trouble began, or up to when all is accounted for."""
    told: datetime | None = None


@dataclass
class Look:
    """One look at the workflows that have alerts.

    An alert's event comes from marks that are already stored, so a look that is cut off and made
    again doubles nothing.
    """

    project: Project
    instance: dg.DagsterInstance
    now: datetime
    looked: datetime
    """The time of the look before."""
    awake_since: datetime
    """When the scheduler last came up."""
    watcher: str
    """An id that keeps this project's keys apart from another's with the same receiver."""

    @cached_property
    def ticks(self) -> TickLog:
        location = location_of(self.project, self.instance)
        return TickLog(self.instance, location.name, is_own=location.is_own)

    @cached_property
    def switches(self) -> Status:
        return Status(self.project, self.instance)

    def turned_on(self, workflow: Workflow, schedule: Schedule) -> datetime:
        progress = self.ticks.progress(dagster_name(workflow.name, schedule.name))
        return progress.turned_on if progress else datetime.fromtimestamp(0, UTC)

    def redacted(self, text: str) -> str:
        """Returns a text without its secrets, or nothing if they are not known."""
        with suppress(NbpError):
            return str(without_secrets(self.project, [[text]])[0][0])
        # Without a valid platform.yaml, nobody knows what is a secret.
        return ""

    def alert(
        self,
        alerts: Iterable[Alert],
        name: str,
        words: str,
        topic: str,
        moment: datetime,
        facts: Sequence[Fact],
        zone: tzinfo = UTC,
    ) -> None:
        """Raises an alert. The name, the topic and the moment make its event."""
        link = last_valid.alert_settings(self.project).url
        facts = [*facts, ("Project", self.project.root.name), ("Time", in_words(self.now, zone))]
        message = compose(f"{name} {words}", "failure", link, facts)
        event = repr((self.watcher, name, topic, moment.timestamp()))
        for recipient in dict.fromkeys(name for alert in alerts for name in alert.to):
            alert = PendingAlert(event=event, recipient=recipient, message=message)
            Outbox.of(self.project, NO_RUN, recipient).post(alert)


def in_words(moment: datetime, zone: tzinfo) -> str:
    return f"{moment.astimezone(zone):%Y-%m-%d %H:%M:%S %Z}"
