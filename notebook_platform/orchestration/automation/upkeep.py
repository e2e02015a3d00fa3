"""The sensor that keeps the code server up to date, and looks after runs that have no worker."""

import logging
import threading
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import partial

import dagster as dg

from notebook_platform.dagster_compat.instigators import is_preview, reloader, served_as
from notebook_platform.dagster_compat.launches import enqueue
from notebook_platform.orchestration.automation.registry_changes import (
    last_change,
    served_since,
    stamps_of,
)
from notebook_platform.orchestration.state import tags
from notebook_platform.orchestration.state.locations import location_of
from notebook_platform.orchestration.state.ownership import own_runs
from notebook_platform.registry.project import Project

NAME = "nbp_upkeep"
_SUBMISSION = timedelta(seconds=20)
"""A tick queues a run well within this time of making it."""


def project_sensors(project: Project) -> list[dg.SensorDefinition]:
    """Returns the upkeep sensor. Call it before reading the registry, so that no edit is missed."""
    upkeep = _Upkeep(project)

    @dg.sensor(
        name=NAME,
        minimum_interval_seconds=5,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description=(
            "Reloads the project when a workflow file changes, closes runs whose worker died, and "
            "alerts on runs that wait too long. Leave it on."
        ),
    )
    def keep_up(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        if is_preview(context):
            return dg.SkipReason("This sensor starts no runs, and a preview does none of its work.")
        return dg.SkipReason(upkeep.tick(context))

    return [keep_up]


class _Upkeep:
    def __init__(self, project: Project) -> None:
        self._root = project.root
        self._loaded = stamps_of(project)
        self._is_current, self._has_noted = True, False
        self._reloading: threading.Thread | None = None

    def tick(self, context: dg.SensorEvaluationContext) -> str:
        from notebook_platform.orchestration.automation.alert_watch import watch_alerts
        from notebook_platform.orchestration.runs.dead_workers import close_abandoned_runs

        project, instance = Project(self._root), context.instance
        chores: tuple[Callable[[], object], ...] = (
            partial(self._follow_registry, project, context),
            partial(close_abandoned_runs, project, instance, is_server=True),
            partial(_queue_left_runs, project, instance),
            lambda: watch_alerts(project, instance),
        )
        errors = []
        for chore in chores:
            try:
                chore()
            except Exception as error:
                # The tick fails in the end, but only after every other chore has had its turn.
                logging.getLogger("dagster").warning("A chore of %s failed: %s", NAME, error)
                errors.append(error)
        if errors:
            raise errors[0]
        return (
            "The definitions are up to date." if self._is_current else "The registry has changed."
        )

    def _follow_registry(self, project: Project, context: dg.SensorEvaluationContext) -> None:
        self._is_current = stamps_of(project) == self._loaded
        if not self._is_current:
            self._reload(context)
        elif not self._has_noted:
            _note_definitions(project, context)
            self._has_noted = True

    def _reload(self, context: dg.SensorEvaluationContext) -> None:
        reload = reloader(context)
        if reload and not (self._reloading and self._reloading.is_alive()):
            # Loading a large project takes longer than a sensor's tick may.
            self._reloading = threading.Thread(target=_reload_or_log, args=(reload,), daemon=True)
            self._reloading.start()


def _reload_or_log(reload: Callable[[], object]) -> None:
    try:
        reload()
    except dg.DagsterError as error:
        logging.getLogger("dagster").warning("The code server did not reload: %s", error)


def _queue_left_runs(project: Project, instance: dg.DagsterInstance) -> None:
    """Queues the runs that a tick or the API made and failed to queue. Dagster would not."""
    if not isinstance(instance.run_coordinator, dg.QueuedRunCoordinator):
        return
    left = dg.RunsFilter(
        statuses=[dg.DagsterRunStatus.NOT_STARTED], created_before=datetime.now(UTC) - _SUBMISSION
    )
    for record in list(own_runs(project, instance, left)):
        run = record.dagster_run
        is_from_api = run.tags.get(tags.REQUEST, "").startswith(run.run_id)
        if is_from_api or tags.is_from_tick(run.parent_run_id, run.tags):
            enqueue(instance, run)


def _note_definitions(project: Project, context: dg.SensorEvaluationContext) -> None:
    assert context.repository_def
    instance = context.instance
    stored = location_of(project, instance, served_as(context)).instigators(instance)
    since, changed = served_since(project), last_change(project)
    for schedule in context.repository_def.schedule_defs:
        is_on_by_default = schedule.default_status is dg.DefaultScheduleStatus.RUNNING
        if is_on_by_default or stored.switch(schedule.name):
            crons = schedule.cron_schedule
            crons = crons if isinstance(crons, str) else list(crons)
            stored.note_schedule(schedule.name, crons, since=since, changed=changed)
    for sensor in context.repository_def.sensor_defs:
        # Its cursor would otherwise replay all that happened while the file had it paused.
        is_off_by_default = sensor.default_status is dg.DefaultSensorStatus.STOPPED
        if is_off_by_default and stored.switch(sensor.name) is None:
            stored.forget(sensor.name)
