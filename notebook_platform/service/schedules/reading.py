"""Reads the schedules and triggers that an actor may see."""

import heapq
import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import UTC, datetime
from itertools import groupby, islice, repeat
from operator import itemgetter
from typing import TYPE_CHECKING

from notebook_platform.access.roles import Action, Subject
from notebook_platform.base.errors import NbpError
from notebook_platform.registry.models.schedules import Schedule, read_time
from notebook_platform.registry.scalars import json_data
from notebook_platform.service.base import Service, require_positive
from notebook_platform.service.schedules import selection
from notebook_platform.service.schedules.models import FireTimes, HistoryEntry, ScheduleDetails
from notebook_platform.service.schedules.selection import Entry

if TYPE_CHECKING:
    from notebook_platform.orchestration.automation.status import Status


class ScheduleReader(Service):
    """This is the part of `Schedules` that changes nothing."""

    def list(self, workflow: str | None = None) -> Sequence[ScheduleDetails]:
        """Returns schedules and triggers, with their next and last run."""
        if workflow:
            entries = self._seen(selection.named(self._project, self.working_folder, workflow))
        else:
            entries = [one for one in selection.all_entries(self._project) if self._may_see(one)]
        with self._status_if_any() as status:
            return [details_of(status, entry) for entry in entries]

    def next(
        self,
        workflow: str,
        name: str | None = None,
        *,
        after: str | None = None,
        count: int = 5,
        check_paused: bool = True,
    ) -> FireTimes:
        """Returns the next times of the schedules that are on, or of all if all are paused.

        Without `check_paused`, a lone schedule counts as on, which spares importing Dagster.
        """
        require_positive(count=count)
        named = self._seen(selection.named(self._project, self.working_folder, workflow, name))
        entries = running = [one for one in named if one.kind == "schedule"]
        for entry in entries:
            entry.file.require()
        moment = _moment(after)
        if len(entries) > 1 or check_paused:
            with self._status_if_any() as status:
                running = [entry for entry in entries if _is_on(status, entry)]
        each = (
            zip(one.automation.times_after(moment), repeat(one.automation))
            for one in running or entries
            if isinstance(one.automation, Schedule)
        )
        by_time = groupby(heapq.merge(*each, key=itemgetter(0)), key=itemgetter(0))
        times = []
        for due, together in islice(by_time, count):
            schedules = [schedule for _, schedule in together]
            times.append((due.astimezone(schedules[0].zone), [one.name for one in schedules]))
        return FireTimes(times=times, after=moment, paused=bool(entries and not running))

    def history(
        self, workflow: str, name: str | None = None, *, limit: int = 20
    ) -> Sequence[HistoryEntry]:
        """Returns the runs that were started, and why a trigger started none, latest first."""
        require_positive(limit=limit)
        entries, found = self._seen(self._entries(workflow, name)), []
        with self._status_if_any() as status:
            if status:
                for entry in entries:
                    for past in status.history(entry.workflow.name, entry.automation, limit):
                        facts = dict(past) | {"due": past.due.astimezone(entry.automation.zone)}
                        found.append(HistoryEntry(name=entry.automation.name, **facts))
        return sorted(found, key=lambda one: one.due.timestamp(), reverse=True)[:limit]

    def _entries(self, workflow: str, name: str | None) -> Sequence[Entry]:
        return selection.of_one_workflow(self._project, self.working_folder, workflow, name)

    def _subject_of(self, entry: Entry) -> Subject:
        return self._subject(entry.workflow.name, entry.automation.environment)

    def _may_see(self, entry: Entry) -> bool:
        return self.actor.may(Action.VIEW) or self.actor.may(Action.VIEW, self._subject_of(entry))

    def _seen(self, entries: Sequence[Entry]) -> Sequence[Entry]:
        """Returns the entries that the actor may see, and refuses if all are hidden."""
        seen = [entry for entry in entries if self._may_see(entry)]
        if entries and not seen:
            self.actor.require(Action.VIEW, self._subject_of(entries[0]))
        return seen

    def _status_if_any(self) -> AbstractContextManager["Status | None"]:
        # A project that has never run anything is spared importing Dagster.
        has_history = (
            self.open_instance
            or os.environ.get("DAGSTER_HOME")
            or (self._project.state / "dagster").exists()
        )
        return self._status() if has_history else nullcontext()

    @contextmanager
    def _status(self) -> Iterator["Status"]:
        from notebook_platform.orchestration.automation.status import Status

        with self._instance() as instance:
            yield Status(self._project, instance)


def _is_on(status: "Status | None", entry: Entry) -> bool:
    if status is None:
        return not entry.automation.paused
    return status.is_on(entry.workflow.name, entry.automation)


def details_of(
    status: "Status | None", entry: Entry, warnings: Sequence[str] = ()
) -> ScheduleDetails:
    automation, is_on = entry.automation, _is_on(status, entry)
    upcoming = None
    if is_on and isinstance(automation, Schedule):
        upcoming = next(automation.times_after(datetime.now(UTC)), None)
    runs = status.runs(entry.workflow.name, automation, 1) if status else []
    return ScheduleDetails(
        workflow=entry.workflow.name,
        name=automation.name,
        kind=entry.kind,
        when=automation.in_words(),
        timezone=automation.timezone,
        paused=not is_on,
        valid=not entry.file.errors,
        parameters=json_data(automation.parameters),
        environment=automation.environment,
        version=automation.version,
        next_run=upcoming and upcoming.astimezone(automation.zone),
        last_run=runs[0] if runs else None,
        file=entry.file.file,
        warnings=warnings,
    )


def _moment(text: str | None) -> datetime:
    try:
        moment = read_time(text) if text else datetime.now(UTC)
    except ValueError as error:
        raise NbpError(f"--from: {error}") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
