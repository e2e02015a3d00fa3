"""Reads and sets the switches of schedules and triggers, and reads their history."""

from datetime import datetime
from itertools import islice

import dagster as dg

from notebook_platform.orchestration.automation.requests import dagster_name
from notebook_platform.orchestration.automation.schedules import crons_of
from notebook_platform.orchestration.automation.trigger_store import TriggerStore
from notebook_platform.orchestration.runs.occurrence import Occurrence
from notebook_platform.orchestration.state import tags
from notebook_platform.orchestration.state.history import run_result
from notebook_platform.orchestration.state.locations import location_of
from notebook_platform.orchestration.state.ownership import own_runs
from notebook_platform.registry.models.schedules import Schedule, Trigger
from notebook_platform.registry.project import Project


class Status:
    def __init__(self, project: Project, instance: dg.DagsterInstance) -> None:
        self._project, self._instance = project, instance
        self._location = location_of(project, instance)
        self._stored = self._location.instigators(instance)

    def is_on(self, workflow: str, automation: Schedule | Trigger) -> bool:
        switch = self._stored.switch(dagster_name(workflow, automation.name))
        return not automation.paused if switch is None else switch

    def turn(self, workflow: str, automation: Schedule | Trigger, *, on: bool) -> None:
        self._stored.set_switch(
            dagster_name(workflow, automation.name),
            crons_of(automation) if isinstance(automation, Schedule) else None,
            on=on,
            was_on=self.is_on(workflow, automation),
        )

    def begin(self, workflow: str, schedule: Schedule, now: datetime) -> None:
        """Records that a schedule counts from now, so the daemon makes up the times it misses."""
        name = dagster_name(workflow, schedule.name)
        if self.is_on(workflow, schedule):
            self._stored.note_schedule(name, crons_of(schedule), since=now, changed=now)

    def forget(self, workflow: str, name: str) -> None:
        self._stored.forget(dagster_name(workflow, name))

    def runs(self, workflow: str, automation: Schedule | Trigger, limit: int) -> list[Occurrence]:
        """Returns the runs that a schedule or a trigger started, latest first."""
        kind = "schedule" if isinstance(automation, Schedule) else "sensor"
        started_by = {f"dagster/{kind}_name": dagster_name(workflow, automation.name)}
        found = []
        records = own_runs(self._project, self._instance, dg.RunsFilter(tags=started_by))
        for run in (record.dagster_run for record in islice(records, limit)):
            result, due = run_result(self._instance, run.run_id), run.tags.get(tags.TRIGGER_TIME)
            failures = (
                f"{name}: {task.message}"
                for name, task in result.tasks.items()
                if task.state == "FAILED"
            )
            found.append(
                Occurrence(
                    due=datetime.fromisoformat(due) if due else result.created,
                    state=result.state,
                    run_id=run.run_id,
                    window=result.window,
                    started=result.started,
                    ended=result.ended,
                    message=result.message or next(failures, None),
                )
            )
        return found

    def lateness(self, workflow: str, schedule: Schedule, now: datetime) -> float:
        """Returns the seconds that its latest run started late, or that one has been overdue."""
        name = dagster_name(workflow, schedule.name)
        if (progress := self._stored.progress(name)) and progress.turned_on.timestamp():
            served = max(progress.turned_on, progress.last_tick)
            if progress.crons != crons_of(schedule) or not self._stored.has_failed(name):
                served = max(served, progress.last_checked)
            if (due := next(schedule.times_after(served), now)) < now:
                return (now - due).total_seconds()
        started_by = dg.RunsFilter(tags={"dagster/schedule_name": name})
        records = own_runs(self._project, self._instance, started_by)
        for record in islice((one for one in records if not one.dagster_run.parent_run_id), 1):
            if text := record.dagster_run.tags.get(tags.TRIGGER_TIME):
                started = record.start_time or record.end_time or now.timestamp()
                return max(0, started - datetime.fromisoformat(text).timestamp())
        return 0

    def history(
        self, workflow: str, automation: Schedule | Trigger, limit: int
    ) -> list[Occurrence]:
        """Returns its runs, and the times when it started none, each with the reason."""
        name = dagster_name(workflow, automation.name)
        state = TriggerStore(self._instance, self._location.key_prefix, name)
        # A sensor repeats its error at every evaluation, which would crowd out the runs.
        errors = {why: at for at, why in reversed(self._stored.failures(name, limit))}
        return [
            *self.runs(workflow, automation, limit),
            *(Occurrence(due=at, state="ERROR", message=why) for why, at in errors.items()),
            *(Occurrence(due=at, state="EXCLUDED", message=why) for at, why in state.exclusions()),
        ]
