"""Reads and changes the schedules of a server."""

from collections.abc import Sequence
from itertools import islice
from typing import Any

from notebook_platform.service.remote.connection import PAGE, Connection
from notebook_platform.service.schedules import (
    Clone,
    DeletedSchedule,
    FireTimes,
    HistoryEntry,
    ScheduleChanges,
    ScheduleDetails,
)


class RemoteSchedules:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def list(self, workflow: str | None = None) -> Sequence[ScheduleDetails]:
        items = self._connection.items("/schedules", workflow=workflow, limit=PAGE)
        return [ScheduleDetails.model_validate(item) for item in items]

    def add(
        self, target: str, changes: ScheduleChanges, name: str | None = None, paused: bool = False
    ) -> ScheduleDetails:
        body = dict(changes) | {"workflow": target, "name": name, "paused": paused}
        return ScheduleDetails.model_validate(self._connection.change("POST", "/schedules", body))

    def edit(
        self,
        workflow: str,
        changes: ScheduleChanges,
        name: str | None = None,
        unset: Sequence[str] = (),
    ) -> ScheduleDetails:
        body = dict(changes) | {"workflow": workflow, "name": name, "unset": unset}
        return ScheduleDetails.model_validate(self._connection.change("PATCH", "/schedules", body))

    def clone(self, workflow: str, name: str | None = None) -> Clone:
        return Clone.model_validate(self._post("clone", workflow, name))

    def delete(self, workflow: str, name: str | None = None) -> DeletedSchedule:
        deleted = self._connection.change("DELETE", "/schedules", workflow=workflow, name=name)
        return DeletedSchedule.model_validate(deleted)

    def pause(self, workflow: str, name: str | None = None) -> Sequence[ScheduleDetails]:
        return [ScheduleDetails.model_validate(one) for one in self._post("pause", workflow, name)]

    def resume(self, workflow: str, name: str | None = None) -> Sequence[ScheduleDetails]:
        return [ScheduleDetails.model_validate(one) for one in self._post("resume", workflow, name)]

    def next(
        self,
        workflow: str,
        name: str | None = None,
        *,
        after: str | None = None,
        count: int = 5,
        check_paused: bool = True,
    ) -> FireTimes:
        """A server always looks whether the schedules are paused, which costs it nothing."""
        query = {"workflow": workflow, "name": name, "after": after, "count": count}
        return FireTimes.model_validate(self._connection.get("/schedules/next", **query))

    def history(
        self, workflow: str, name: str | None = None, *, limit: int = 20
    ) -> Sequence[HistoryEntry]:
        query = {"workflow": workflow, "name": name, "limit": min(limit, PAGE)}
        items = self._connection.items("/schedules/history", **query)
        return [HistoryEntry.model_validate(item) for item in islice(items, limit)]

    def _post(self, verb: str, workflow: str, name: str | None) -> Any:
        return self._connection.change(
            "POST", f"/schedules/{verb}", {"workflow": workflow, "name": name}
        )
