"""Asks a code server whether its location has loaded, and an instance whether its daemon works."""

import time
from collections.abc import Mapping
from dataclasses import dataclass

import dagster as dg
from dagster._core.errors import DagsterUserCodeUnreachableError
from dagster._core.remote_representation.external_data import RepositoryErrorSnap, RepositorySnap
from dagster._core.scheduler.instigation import TickStatus
from dagster._daemon.controller import get_daemon_statuses
from dagster._grpc.client import DagsterGrpcClient
from dagster_shared.error import SerializableErrorInfo

from notebook_platform.dagster_compat.instigators import Instigators
from notebook_platform.dagster_compat.runs import repository_origin, root_cause

SILENCE_SECONDS = 300
"""A part of the daemon may send nothing for a minute or two while it sleeps."""


@dataclass(frozen=True)
class Load:
    """This is the result of one load of a code location."""

    error: str | None = None
    marks: tuple[str, ...] = ()
    """These are the values that its assets have under the probe's metadata key."""


class LocationProbe:
    """Reads a code server's location over gRPC, as the daemon does."""

    def __init__(self, socket: str, location: str, mark: str) -> None:
        self._client, self._mark = DagsterGrpcClient(socket=socket), mark
        self._origin = repository_origin(location)
        self._latest: tuple[str, Load] | None = None

    def load(self) -> Load | None:
        """Returns the result of the latest load, or `None` while the server does not answer."""
        try:
            listed = dg.deserialize_value(self._client.list_repositories())
            if isinstance(listed, SerializableErrorInfo):
                return Load(root_cause(listed))
            # A large project's snapshot takes seconds, and changes only with the server's id.
            server = self._client.get_server_id()
            if self._latest is None or self._latest[0] != server:
                self._latest = server, self._read_snapshot()
        except DagsterUserCodeUnreachableError:
            return None
        return self._latest[1]

    def has_failed(self) -> bool:
        """Returns whether the server answers with an error from loading."""
        try:
            listed = dg.deserialize_value(self._client.list_repositories())
        except DagsterUserCodeUnreachableError:
            return False
        return isinstance(listed, SerializableErrorInfo)

    def reload(self, timeout: int) -> None:
        """Makes the server load the location again, and waits for that."""
        self._client.reload_code(timeout=timeout)

    def _read_snapshot(self) -> Load:
        text = self._client.external_repository(self._origin, defer_snapshots=True)
        snapshot = dg.deserialize_value(text, (RepositorySnap, RepositoryErrorSnap))
        if isinstance(snapshot, RepositoryErrorSnap):
            return Load(root_cause(snapshot.error))
        marks = (node.metadata.get(self._mark) for node in snapshot.asset_nodes)
        return Load(marks=tuple(sorted(str(mark.value) for mark in marks if mark)))


class TickLog(Instigators):
    """Adds to the states of schedules and sensors whether their evaluations work."""

    def lasting_error(self, name: str) -> str | None:
        """Returns the cause of the latest error if the last two evaluations both failed."""
        ended = (TickStatus.SUCCESS, TickStatus.SKIPPED, TickStatus.FAILURE)
        ticks = self._ticks(name, 2, *ended) if name in self._states else []
        has_failed = [tick.status for tick in ticks] == [TickStatus.FAILURE] * 2
        return root_cause(ticks[0].error) if has_failed else None


def silent_daemons(
    instance: dg.DagsterInstance, since: float, patience: Mapping[str, float] | None = None
) -> list[str]:
    """Returns the parts of the daemon that have sent no heartbeat since a timestamp.

    A part that `patience` names is also silent after that many seconds without one.
    """
    statuses = get_daemon_statuses(instance, instance.get_required_daemon_types())
    limits = {name: time.time() - seconds for name, seconds in (patience or {}).items()}
    return sorted(
        name
        for name, status in statuses.items()
        if status.last_heartbeat is None
        or status.last_heartbeat.timestamp < max(since, limits.get(name, since))
    )
