"""Raises, from the scheduler, the alerts that no run's worker has raised."""

import json
import logging
import uuid
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path

import dagster as dg
from pydantic import BaseModel, Field

from notebook_platform.alerts.outbox import LIFETIME, remove_old_files, waiting_outboxes
from notebook_platform.alerts.thresholds import has_threshold
from notebook_platform.base.atomic import write_file
from notebook_platform.base.errors import NbpError
from notebook_platform.base.records import FORMAT, load_record
from notebook_platform.orchestration.automation.heartbeat import beat
from notebook_platform.orchestration.automation.silence.look import Look
from notebook_platform.orchestration.automation.silence.watch import Marks, watch_silence
from notebook_platform.orchestration.automation.watched_workflows import (
    all_alerts,
    watched_workflows,
)
from notebook_platform.orchestration.context.pinned_workflow import pinned_folder
from notebook_platform.orchestration.context.run_config import run_context_of
from notebook_platform.orchestration.features import alert_sender
from notebook_platform.orchestration.features.alerts import Alerter
from notebook_platform.orchestration.state import tags
from notebook_platform.orchestration.state.history import run_result
from notebook_platform.orchestration.state.ownership import is_own
from notebook_platform.registry.loader import own_errors, workflow_file
from notebook_platform.registry.models.workflow import Workflow
from notebook_platform.registry.project import Project

_Status = dg.DagsterRunStatus
# A run's status is stamped before a busy database takes it, and perhaps by another machine's clock.
_OVERLAP = timedelta(minutes=5)
_OUTAGE = timedelta(minutes=2)
"""A longer gap between two looks means that the scheduler was down."""
_log = logging.getLogger(__name__)


class _State(BaseModel):
    format: int = FORMAT
    watcher: str = Field(default_factory=lambda: uuid.uuid4().hex)
    looked: datetime | None = None
    awake_since: datetime | None = None
    settled: set[str] = set()
    """The lately ended runs whose alerts are all raised."""
    unsettled: dict[str, datetime] = {}
    """The ended runs whose alerts could not be raised, and since when."""
    marks: Marks = {}


def watch_alerts(
    project: Project, instance: dg.DagsterInstance, now: datetime | None = None
) -> None:
    """Raises what is due, once each, sends unsent alerts, and then calls the heartbeat."""
    now = now or datetime.now(UTC)
    project, file = Project(project.root), project.state / "alert-watch.json"
    state = _load(file)
    if not (state.looked and state.awake_since and now - state.looked < _OUTAGE):
        state.awake_since = now
    try:
        watched = watched_workflows(project)
        by_name = {one.workflow.name: one.workflow for one in watched}
        _watch_runs(project, instance, by_name, state, now)
        look = Look(project, instance, now, state.looked or now, state.awake_since, state.watcher)
        state.marks = watch_silence(look, watched, state.marks)
        if not state.looked or f"{state.looked:%F %H}" != f"{now:%F %H}":
            remove_old_files(project)
        state.looked = now
        write_file(file, state.model_dump_json())
    finally:
        _send_waiting_alerts(project)
    beat(project, instance)


def _load(file: Path) -> _State:
    with suppress(FileNotFoundError, ValueError):
        return _State.model_validate(load_record(json.loads(file.read_bytes()), file, NbpError))
    return _State()


def _send_waiting_alerts(project: Project) -> None:
    alert_sender.collect_finished()
    for outbox in waiting_outboxes(project):
        try:
            alert_sender.dispatch(outbox)
        except NbpError as error:
            _log.error(error)


def _watch_runs(
    project: Project,
    instance: dg.DagsterInstance,
    watched: Mapping[str, Workflow],
    state: _State,
    now: datetime,
) -> None:
    """Raises the alerts of runs that wait for a worker, and those that ended runs still lack."""
    since = (state.looked or now - LIFETIME) - _OVERLAP
    ended = [_Status.SUCCESS, _Status.FAILURE, _Status.CANCELED]
    filters = [
        dg.RunsFilter(statuses=[_Status.QUEUED, _Status.STARTING]),
        dg.RunsFilter(statuses=ended, updated_after=since),
        *([dg.RunsFilter(run_ids=list(state.unsettled))] if state.unsettled else []),
    ]
    runs = {run.run_id: run for one in filters for run in instance.get_runs(one, ascending=True)}
    state.settled &= {run.run_id for run in runs.values() if run.is_finished}
    unsettled, state.unsettled = state.unsettled, {}
    for run in (run for run in runs.values() if run.run_id not in state.settled):
        try:
            _raise_alerts(project, instance, run, watched)
        except Exception:
            # An error in one run must not silence the alerts of all the others.
            if run.run_id not in unsettled:
                _log.exception(f"Cannot raise the alerts of {run.run_id}.")
            if now - unsettled.get(run.run_id, now) < LIFETIME:
                state.unsettled[run.run_id] = unsettled.get(run.run_id, now)
        else:
            if run.is_finished:
                state.settled.add(run.run_id)


def _raise_alerts(
    project: Project,
    instance: dg.DagsterInstance,
    run: dg.DagsterRun,
    watched: Mapping[str, Workflow],
) -> None:
    if not is_own(project, run):
        return
    result = cache(lambda: run_result(instance, run.run_id))
    pinned = pinned_folder(project, run.run_id)
    if tags.WORKFLOW in run.tags:
        names = [run.tags[tags.WORKFLOW]]
    else:
        names = result().workflows if pinned.exists() else []
    for name in names:
        workflow = _pinned_workflow(Project(project.root, pinned), name) or watched.get(name)
        alerts = all_alerts(workflow) if workflow else []
        if not workflow or not any(run.is_finished or has_threshold(one) for one in alerts):
            continue
        alerter = Alerter(run_context_of(instance, run, project, workflow), is_scheduler=True)
        if not run.is_finished:
            alerter.tick()
        # A run that had a worker and has no folder has lost its receipts.
        elif pinned.exists() or not result().workflows:
            alerter.run_ended(result())


def _pinned_workflow(pinned: Project, name: str) -> Workflow | None:
    """Returns the workflow that a run began with, unless that was broken or was not stored."""
    with suppress(NbpError):
        file = workflow_file(pinned, name)
        return None if own_errors(pinned, file) else file.partial
    return None
