"""Raises, from the scheduler, the alerts of runs that have no worker to raise them."""

import json
import logging
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cache

import dagster as dg

from notebook_platform.alerts.delivery import LIFETIME
from notebook_platform.alerts.outbox import waiting_outboxes
from notebook_platform.base.atomic import write_file
from notebook_platform.base.errors import NbpError
from notebook_platform.base.records import dump_record, load_record
from notebook_platform.orchestration.context import pinned_workflow
from notebook_platform.orchestration.context.run_config import run_context_of
from notebook_platform.orchestration.features import alert_sender
from notebook_platform.orchestration.features.alerts import Alerter
from notebook_platform.orchestration.state import tags
from notebook_platform.orchestration.state.history import run_result
from notebook_platform.registry.last_valid import recall
from notebook_platform.registry.loader import workflow_file
from notebook_platform.registry.models.workflow import Workflow
from notebook_platform.registry.project import Project

_Status = dg.DagsterRunStatus
# A run's status is stamped a moment before it can be read, and perhaps by another machine's clock.
_OVERLAP = timedelta(minutes=1)


def watch_alerts(project: Project, instance: dg.DagsterInstance) -> None:
    """Raises the alerts of queued and lately failed runs, once each, and retries unsent alerts."""
    now = datetime.now(UTC)
    cursor = project.state / "alert-watch.json"
    since = now - _OVERLAP
    with suppress(FileNotFoundError, ValueError):
        record = load_record(json.loads(cursor.read_bytes()), cursor, NbpError)
        since = datetime.fromisoformat(record["looked"]) - _OVERLAP
    waiting = dg.RunsFilter(statuses=[_Status.QUEUED, _Status.STARTING])
    # Such as a run that could not be launched, or whose pod was lost.
    ended = [_Status.FAILURE, _Status.CANCELED]
    recent = dg.RunsFilter(statuses=ended, updated_after=max(since, now - LIFETIME))
    read = cache(_readable_workflow)
    for run in [*instance.get_runs(waiting), *instance.get_runs(recent)]:
        try:
            _raise_alerts(project, instance, run, read)
        except Exception:
            # An error in one run must not silence the alerts of all the others.
            logging.getLogger(__name__).exception(f"Cannot raise the alerts of {run.run_id}.")
    alert_sender.collect_finished()
    for outbox in waiting_outboxes(project):
        try:
            alert_sender.dispatch(outbox)
        except NbpError as error:
            logging.getLogger(__name__).error(error)
    write_file(cursor, dump_record({"looked": now.isoformat()}))


def _raise_alerts(
    project: Project,
    instance: dg.DagsterInstance,
    run: dg.DagsterRun,
    read: Callable[[Project, str], Workflow | None],
) -> None:
    name, pinned = run.tags.get(tags.WORKFLOW), pinned_workflow.pinned_folder(project, run.run_id)
    workflow = name and read(Project(project.root, pinned) if pinned.exists() else project, name)
    if not workflow or not (workflow.alerts or any(task.alerts for task in workflow.tasks)):
        return
    alerter = Alerter(run_context_of(instance, run, project, workflow))
    if not run.is_finished:
        alerter.tick()
        return
    result = run_result(instance, run.run_id)
    # A run that had a worker and has no folder is another project's, or has lost its receipts.
    if pinned.exists() or not result.workflows:
        alerter.run_ended(result)


def _readable_workflow(project: Project, name: str) -> Workflow | None:
    """Returns a workflow's last valid form, or as much of it as can be read."""
    # A mistake elsewhere in the file, which may be why the run failed, must silence no alert.
    with suppress(NbpError):
        file = workflow_file(project, name)
        return (recall(project, file) if file.errors else None) or file.partial
    return None
