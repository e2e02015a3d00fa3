"""The sensor that keeps the code server up to date, and looks after runs that have no worker."""

import logging
import threading
from collections.abc import Callable

import dagster as dg

from notebook_platform.dagster_compat.instigators import Instigators, reloader
from notebook_platform.orchestration.automation.registry_changes import (
    last_change,
    served_since,
    stamps_of,
)
from notebook_platform.orchestration.state.instance import LOCATION_NAME
from notebook_platform.registry.project import Project

NAME = "nbp_upkeep"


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
        return dg.SkipReason(upkeep.tick(context))

    return [keep_up]


class _Upkeep:
    def __init__(self, project: Project) -> None:
        self._root = project.root
        self._loaded = stamps_of(project)
        self._has_noted = False
        self._reloading: threading.Thread | None = None

    def tick(self, context: dg.SensorEvaluationContext) -> str:
        from notebook_platform.orchestration.automation.alert_watch import watch_alerts
        from notebook_platform.orchestration.runs.dead_workers import close_abandoned_runs

        project = Project(self._root)
        is_current = stamps_of(project) == self._loaded
        if not is_current:
            self._reload(context)
        elif not self._has_noted:
            _note_definitions(project, context)
            self._has_noted = True
        close_abandoned_runs(project, context.instance)
        watch_alerts(project, context.instance)
        return "The definitions are up to date." if is_current else "The registry has changed."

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


def _note_definitions(project: Project, context: dg.SensorEvaluationContext) -> None:
    assert context.repository_def
    origin = context.code_location_origin
    stored = Instigators(context.instance, origin.location_name if origin else LOCATION_NAME)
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
