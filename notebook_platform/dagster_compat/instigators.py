"""Reads and writes Dagster's records of schedules and sensors, with no need of a workspace."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

import dagster as dg
from dagster._core.definitions.run_request import InstigatorType
from dagster._core.remote_origin import GrpcServerCodeLocationOrigin, RemoteInstigatorOrigin
from dagster._core.scheduler.instigation import (
    InstigatorState,
    InstigatorStatus,
    InstigatorTick,
    ScheduleInstigatorData,
    SensorInstigatorData,
    TickStatus,
)

from notebook_platform.dagster_compat.runs import repository_origin, root_cause

Crons = str | list[str]


@dataclass(frozen=True)
class ScheduleProgress:
    """Tells how far the scheduler has come with one schedule. An unknown time is the epoch."""

    turned_on: datetime
    last_checked: datetime
    last_tick: datetime
    """This is the time of the latest tick that did not fail."""
    crons: Crons
    """These are the cron expressions that were last stored for the schedule."""


def _time(timestamp: float | None) -> datetime:
    return datetime.fromtimestamp(timestamp or 0, UTC)


class Instigators:
    """Holds the stored state of each schedule and sensor, by its name."""

    def __init__(
        self,
        instance: dg.DagsterInstance,
        location: str,
        only: str | None = None,
        is_own: Callable[[str], bool] = lambda location: True,
    ) -> None:
        """Reads every state, or just the one that `only` names if that is stored.

        `is_own` tells which other locations may hold states of the same project.
        """
        self._instance, self._location = instance, location
        origin = self._origin(only or "any")
        known = only and instance.get_instigator_state(
            origin.get_id(), origin.get_selector().get_id()
        )
        # A location that was renamed leaves old states behind, which must not outrank the new.
        states = [known] if known else sorted(instance.all_instigator_state(), key=self._is_here)
        states = [state for state in states if is_own(state.selector.location_name)]
        self._states = {state.instigator_name: state for state in states}

    def _is_here(self, state: InstigatorState) -> bool:
        return state.selector.location_name == self._location

    def switch(self, name: str) -> bool | None:
        """Returns whether someone turned it on or off, or `None` if it follows its definition."""
        state = self._states.get(name)
        positions = {InstigatorStatus.RUNNING: True, InstigatorStatus.STOPPED: False}
        return positions.get(state.status) if state else None

    def set_switch(self, name: str, crons: Crons | None, *, on: bool, was_on: bool) -> None:
        """Turns a schedule or a sensor on or off, as the web UI does. A sensor has no `crons`."""
        now = datetime.now(UTC).timestamp()
        state = self._states.get(name)
        kind = InstigatorType.SENSOR if crons is None else InstigatorType.SCHEDULE
        if state and state.instigator_type != kind:
            self.forget(name)
            state = None
        data = state.instigator_data if state else None
        if data is None or (on and not was_on):
            if crons is not None:
                data = ScheduleInstigatorData(crons, now)
            else:
                earlier = data if isinstance(data, SensorInstigatorData) else SensorInstigatorData()
                data = earlier.with_sensor_start_timestamp(now)
        status = InstigatorStatus.RUNNING if on else InstigatorStatus.STOPPED
        self._store(
            InstigatorState(state.origin if state else self._origin(name), kind, status, data)
        )

    def note_schedule(self, name: str, crons: Crons, *, since: datetime, changed: datetime) -> None:
        """Records when a schedule that is on by default began, or when its times changed.

        The scheduler would first notice it on the next full minute, and miss that minute's tick.
        """
        state = self._states.get(name)
        old = state.instigator_data if state else None
        if state is None or not self._is_here(state):
            data = ScheduleInstigatorData(crons, since.timestamp())
            status = InstigatorStatus.DECLARED_IN_CODE
            fresh = InstigatorState(self._origin(name), InstigatorType.SCHEDULE, status, data)
            try:
                self._states[name] = self._instance.add_instigator_state(fresh)
            except dg.DagsterInvariantViolationError:
                return  # The scheduler was first.
        elif isinstance(old, ScheduleInstigatorData) and old.cron_schedule != crons:
            checked = max(old.last_iteration_timestamp or 0, changed.timestamp())
            data = ScheduleInstigatorData(crons, old.start_timestamp, checked)
            self._store(state.with_data(data))

    def forget(self, name: str) -> None:
        if state := self._states.pop(name, None):
            self._instance.delete_instigator_state(state.instigator_origin_id, state.selector_id)

    def progress(self, name: str) -> ScheduleProgress | None:
        state = self._states.get(name)
        if state is None or not isinstance(data := state.instigator_data, ScheduleInstigatorData):
            return None
        ticks = self._ticks(name, 1, TickStatus.SUCCESS, TickStatus.SKIPPED)
        crons = data.cron_schedule
        return ScheduleProgress(
            _time(data.start_timestamp),
            _time(data.last_iteration_timestamp),
            _time(ticks[0].timestamp if ticks else None),
            crons if isinstance(crons, str) else list(crons),
        )

    def sensor_progress(self, name: str) -> tuple[str | None, float | None]:
        """Returns a sensor's cursor, and when it was last turned on."""
        state = self._states.get(name)
        if state is None or not isinstance(data := state.instigator_data, SensorInstigatorData):
            return None, None
        return data.cursor, data.last_sensor_start_timestamp

    def has_failed(self, name: str) -> bool:
        """Returns whether the latest tick that has ended failed."""
        ticks = self._ticks(name, 1, TickStatus.SUCCESS, TickStatus.SKIPPED, TickStatus.FAILURE)
        return any(tick.status is TickStatus.FAILURE for tick in ticks)

    def failures(self, name: str, limit: int) -> list[tuple[datetime, str]]:
        """Returns the time and the root cause of each of the latest ticks that failed."""
        ticks = self._ticks(name, limit, TickStatus.FAILURE) if name in self._states else []
        return [(_time(tick.timestamp), root_cause(tick.error)) for tick in ticks]

    def _ticks(self, name: str, limit: int, *statuses: TickStatus) -> Sequence[InstigatorTick]:
        state = self._states[name]
        ids = state.instigator_origin_id, state.selector_id
        return self._instance.get_ticks(*ids, limit=limit, statuses=list(statuses))

    def _origin(self, name: str) -> RemoteInstigatorOrigin:
        return RemoteInstigatorOrigin(repository_origin(self._location), name)

    def _store(self, state: InstigatorState) -> None:
        if state.instigator_name in self._states:
            self._instance.update_instigator_state(state)
        else:
            self._instance.add_instigator_state(state)
        self._states[state.instigator_name] = state


def is_preview(context: dg.SensorEvaluationContext | dg.ScheduleEvaluationContext) -> bool:
    """Returns whether the web UI or a `preview` command asks, and not the daemon."""
    # The daemon's log key ends in its tick's id. For the others, Dagster ends it in a date.
    return bool(context.log_key and not context.log_key[-1].isdigit())


def served_as(context: dg.SensorEvaluationContext) -> str | None:
    """Returns the name that the workspace gives to a sensor's code location."""
    return context.code_location_origin.location_name if context.code_location_origin else None


def reloader(context: dg.SensorEvaluationContext) -> Callable[[], object] | None:
    """Returns a call that restarts a sensor's code server, or `None` if the daemon does that."""
    origin = context.code_location_origin
    if not isinstance(origin, GrpcServerCodeLocationOrigin):
        return None
    timeout = context.instance.code_server_reload_timeout
    return lambda: origin.create_client().reload_code(timeout=timeout)
