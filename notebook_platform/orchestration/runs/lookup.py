"""Finds runs, and stops them."""

import time
from collections.abc import Iterator

import dagster as dg

from notebook_platform.base.errors import Conflict, NbpError, NotFound
from notebook_platform.orchestration.runs.dead_workers import close_abandoned_runs
from notebook_platform.orchestration.state import tags
from notebook_platform.orchestration.state.history import History, run_result
from notebook_platform.orchestration.state.ownership import real_runs
from notebook_platform.orchestration.state.results import RunResult
from notebook_platform.registry.project import Project
from notebook_platform.registry.states import RunState

_CANCEL_SECONDS = 60
_PAGE, _SELDOM = 200, 10
_Status = dg.DagsterRunStatus


def find_run(project: Project, instance: dg.DagsterInstance, prefix: str) -> str:
    """Returns the id of the one run whose id starts with the prefix."""
    close_abandoned_runs(project, instance)
    if instance.has_run(prefix):
        return prefix
    matches = [
        run_id for run_id in instance.get_run_ids() if prefix and run_id.startswith(prefix.lower())
    ]
    if not matches:
        raise NotFound(f'No run\'s id starts with "{prefix}". `nbp runs` lists them.')
    if len(matches) > 1:
        listed = ", ".join(matches[:5])
        raise NbpError(f'{len(matches)} runs start with "{prefix}": {listed}. Give more of the id.')
    return matches[0]


def find_result(project: Project, instance: dg.DagsterInstance, prefix: str) -> RunResult:
    return run_result(instance, find_run(project, instance, prefix))


def results_until_ended(
    project: Project, instance: dg.DagsterInstance, prefix: str
) -> Iterator[RunResult]:
    """Yields a run's result as it is each time that it is asked, until that is final."""
    run_id, history = find_run(project, instance, prefix), None
    while run := instance.get_run_by_id(run_id):
        history = history or History(instance, run)
        history.refresh()
        yield history.result(run.status)
        if run.is_finished:
            return
        close_abandoned_runs(project, instance)
    raise NbpError(f"The run {run_id} has been deleted.")


def recent_runs(
    project: Project,
    instance: dg.DagsterInstance,
    workflow: str | None,
    page: int,
    before: str | None,
) -> Iterator[dg.DagsterRun]:
    """Yields the runs before the one with that id, latest first. It reads a page at a time."""
    close_abandoned_runs(project, instance)
    wanted = None
    while runs := instance.get_runs(wanted, cursor=before, limit=page):
        found = [run for run in runs if workflow in (None, run.tags.get(tags.WORKFLOW))]
        yield from found
        # A search by tag sorts every run that has it, so it suits only a workflow that runs seldom.
        if workflow and len(found) * _SELDOM < len(runs):
            wanted = dg.RunsFilter(tags={tags.WORKFLOW: workflow})
        before, page = runs[-1].run_id, min(2 * page, _PAGE)


def last_success_before(project: Project, instance: dg.DagsterInstance, run_id: str) -> str:
    """Returns the id of the workflow's last real success in the same environment before a run."""
    record = instance.get_run_record_by_id(run_id)
    assert record
    run, environments = record.dagster_run, _environments(History(instance, record.dagster_run))
    wanted = dg.RunsFilter(
        job_name=run.job_name, statuses=[_Status.SUCCESS], created_before=record.create_timestamp
    )
    for found in (one.dagster_run for one in real_runs(project, instance, wanted)):
        if found.run_id != run_id:
            history = History(instance, found)
            is_alike = not environments or _environments(history) == environments
            if is_alike and history.result(found.status).state is RunState.SUCCESS:
                return found.run_id
    raise NbpError(
        f"No run of its workflow succeeded before {run_id[:8]}. Name two runs from `nbp runs`."
    )


def _environments(history: History) -> dict[str, str]:
    return {name: one.environment for name, one in history.workflows.items() if one.environment}


def cancel_run(project: Project, instance: dg.DagsterInstance, prefix: str) -> RunResult:
    """Asks the run to stop, and waits until it has."""
    run_id = find_run(project, instance, prefix)
    run = instance.get_run_by_id(run_id)
    if run is None or run.is_finished:
        raise Conflict(f"The run {run_id} has already ended. There is nothing to cancel.")
    if run.status in (_Status.QUEUED, _Status.NOT_STARTED):
        instance.report_run_canceling(run)
        instance.report_run_canceled(run)
    elif run.status is _Status.STARTING:
        instance.run_launcher.terminate(run_id)
    elif run.status is _Status.STARTED:
        # The run's executor watches this status, wherever it runs.
        instance.report_run_canceling(run)
    deadline = time.monotonic() + _CANCEL_SECONDS
    while (run := instance.get_run_by_id(run_id)) and not run.is_finished:
        close_abandoned_runs(project, instance)
        if time.monotonic() > deadline:
            instance.report_run_canceled(run, "The run's worker did not answer the cancellation.")
        time.sleep(0.2)
    return run_result(instance, run_id)
