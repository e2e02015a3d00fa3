"""The cursor, the events and the state of one evaluation, which all kinds of trigger share."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import Any

import dagster as dg
from pydantic import BaseModel

from notebook_platform.base.errors import NbpError
from notebook_platform.base.records import FORMAT, dump_record, load_record
from notebook_platform.outputs.environments import ActiveEnvironment, find_environment
from notebook_platform.registry.loader import workflow_file
from notebook_platform.registry.models.schedules import Trigger
from notebook_platform.registry.models.workflow import Workflow
from notebook_platform.registry.project import Project
from notebook_platform.registry.trigger_rounds import Rounds

MAX_EVENTS = 50
"""The most events that one evaluation takes. A longer backlog takes several."""
_KEPT_EXCLUSIONS = 50


class Cursor(BaseModel):
    """Records how far a trigger has read its events.

    Dagster stores it together with the tick's runs, so an event is neither lost nor doubled.
    """

    format: int = FORMAT
    subject: str
    """Names what the trigger watches. When that changes, the cursor starts afresh."""
    since: datetime
    """The time before which events do not count."""
    turned_on: float | None = None
    positions: dict[str, int] = {}
    """How far each log has been read."""
    recent: list[str] = []
    """The latest runs that were read, since a run can report its end twice."""
    rounds: Rounds = Rounds()
    last_fired: datetime | None = None


@dataclass(frozen=True)
class TriggerEvent:
    key: str
    """A key that is the same whenever this event is seen."""
    time: datetime
    details: Mapping[str, Any]
    window: str | None = None


@dataclass
class SensorEvaluation:
    """One evaluation of a trigger. A watcher moves the cursor, and adds what it finds."""

    project: Project
    instance: dg.DagsterInstance
    workflow: Workflow
    trigger: Trigger
    name: str
    """The name of the Dagster sensor."""
    cursor: Cursor
    now: datetime
    events: list[TriggerEvent] = field(default_factory=list)
    exclusions: dict[str, tuple[datetime, str]] = field(default_factory=dict)
    """When and why no run was started, by event."""
    status: str = ""
    _workflows: dict[str, Workflow | None] = field(default_factory=dict)

    @cached_property
    def environment(self) -> ActiveEnvironment:
        return find_environment(self.project, self.trigger.environment)

    def workflow_named(self, name: str) -> Workflow | None:
        """Returns as much of another workflow as can be read, or `None`."""
        if name not in self._workflows:
            self._workflows[name] = None
            with suppress(NbpError):
                self._workflows[name] = workflow_file(self.project, name).partial
        return self._workflows[name]

    def load(self, key: str) -> Any:
        return _load(self.instance, self.name, key)

    def store(self, key: str, value: Any) -> None:
        """Stores a value that is too large for the cursor, which Dagster copies into every tick."""
        stored = dump_record({"value": value})
        self.instance.daemon_cursor_storage.set_cursor_values({f"nbp/{self.name}/{key}": stored})

    def record_exclusions(self) -> None:
        found = {key: [at.isoformat(), why] for key, (at, why) in self.exclusions.items()}
        kept = list(((self.load("exclusions") or {}) | found).items())
        self.store("exclusions", dict(kept[-_KEPT_EXCLUSIONS:]))


def _load(instance: dg.DagsterInstance, name: str, key: str) -> Any:
    stored = instance.daemon_cursor_storage.get_cursor_values({f"nbp/{name}/{key}"})
    records = (load_record(text, f"The state of {name}", NbpError) for text in stored.values())
    return next((record["value"] for record in records), None)


def exclusions_of(instance: dg.DagsterInstance, name: str) -> list[tuple[datetime, str]]:
    stored = _load(instance, name, "exclusions") or {}
    return [(datetime.fromisoformat(at), why) for at, why in stored.values()]


def period_of(workflow: Workflow | None) -> str | None:
    """Returns the length of a workflow's windows, such as `day`, if it has any."""
    return workflow.window.every if workflow and workflow.window else None


def window_group(window: str | None, periods: Collection[str | None]) -> str:
    """Returns the group in which an upstream's result is matched with the other upstreams'."""
    # Where all have the same period, they are paired by window, so backfills may run in any order.
    return window if window and len(set(periods)) == 1 and all(periods) else ""
