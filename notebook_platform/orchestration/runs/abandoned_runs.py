"""Decides what becomes of a run whose worker is gone: it is resumed, or gets its final state."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from operator import methodcaller

import dagster as dg

from notebook_platform.base.errors import ErrorCode, NbpError
from notebook_platform.dagster_compat.events import every_step_succeeded, report_run_succeeded
from notebook_platform.dagster_compat.launches import enqueue
from notebook_platform.dagster_compat.outages import is_outage
from notebook_platform.dagster_compat.runs import report_for_step
from notebook_platform.execution.attempt import NOTEBOOK_FILE
from notebook_platform.orchestration.context.pinned_workflow import pinned_run_context
from notebook_platform.orchestration.context.run_context import RunContext
from notebook_platform.orchestration.features.observers import Observers
from notebook_platform.orchestration.run_launcher import (
    NotebookRunLauncher,
    is_resumable,
    worker_log,
)
from notebook_platform.orchestration.runs.recovery import recover
from notebook_platform.orchestration.state import tags, worker_locks
from notebook_platform.orchestration.state.history import History, run_result, task_metadata
from notebook_platform.orchestration.state.locations import project_of
from notebook_platform.orchestration.state.ownership import is_own
from notebook_platform.orchestration.state.results import RunResult
from notebook_platform.registry.names import step_key
from notebook_platform.registry.project import Project
from notebook_platform.registry.states import RunState, TaskState

MAX_RESUMES = 5
"""A run may itself be what takes its machine down."""

_MESSAGE = "the run's worker process died"
_LAUNCH_TIME = timedelta(seconds=30)
_Kind, _Status = dg.DagsterEventType, dg.DagsterRunStatus
_ENDS = {_Kind.RUN_SUCCESS, _Kind.RUN_FAILURE, _Kind.RUN_CANCELED}


def is_run_end(entry: dg.EventLogEntry) -> bool:
    return entry.dagster_event_type in _ENDS


@contextmanager
def trouble_logged(run: dg.DagsterRun) -> Iterator[None]:
    """Keeps one run's trouble from the other runs, and from the command that came upon it."""
    try:
        yield
    except Exception as error:
        logging.getLogger(__name__).warning(
            "The run %s has no worker, and could not be closed: %s", run.run_id, error
        )


def settle(
    project: Project,
    instance: dg.DagsterInstance,
    run: dg.DagsterRun,
    *,
    may_resume: bool,
    is_observed: bool = True,
) -> None:
    """Puts a run that has no worker back into the queue, or ends it and tells its observers."""
    try:
        if run.status is not _Status.QUEUED:
            _settle(project, instance, run, may_resume, is_observed)
    except Exception as error:
        now = instance.get_run_by_id(run.run_id)
        if is_outage(error) or now is None:
            raise
        # It would fail at each look, and the run would hold its workflow's place for ever.
        message = f"{_MESSAGE.capitalize()}, and its results cannot be read: {error}"
        if now.is_finished:
            instance.report_engine_event(message, now)
        else:
            instance.report_run_failed(now, message)


def _settle(
    project: Project,
    instance: dg.DagsterInstance,
    run: dg.DagsterRun,
    may_resume: bool,
    is_observed: bool,
) -> None:
    history = History(instance, run)
    _recover_tasks(project, history)
    if not run.is_finished:
        # Dagster logs a run's end first, and only then changes its status.
        if ends := instance.all_logs(run.run_id, of_type=_ENDS):
            instance.report_dagster_event(ends[-1].get_dagster_event(), run.run_id)
        elif run.status is _Status.CANCELING:
            instance.report_run_canceled(run)
        elif _has_succeeded(history):
            report_run_succeeded(instance, run, f"Every task had succeeded when {_MESSAGE}.")
        elif _can_resume(history) and (may_resume or run.status is _Status.STARTING):
            _resume(instance, run)
            return
        else:
            _fail_started_tasks(project, history)
            instance.report_run_failed(run, _why_failed(project, history))
    elif run.status is not _Status.CANCELED:
        _fail_started_tasks(project, history)
    if not is_observed:
        return
    result = run_result(instance, run.run_id)
    for name in history.workflows or filter(None, [run.tags.get(tags.WORKFLOW)]):
        with suppress(NbpError):
            _tell_observers(pinned_run_context(project, instance, run, name), history, result)


def requeue_unlaunched(project: Project, instance: dg.DagsterInstance) -> None:
    """Puts back the runs that a daemon took from the queue just before it died."""
    if not isinstance(instance.run_launcher, NotebookRunLauncher):
        return
    taken = dg.RunsFilter(
        statuses=[_Status.STARTING], updated_before=datetime.now(UTC) - _LAUNCH_TIME
    )
    for run in instance.get_runs(taken):
        with trouble_logged(run):
            has_worker = worker_locks.lock_file(project, run.run_id).exists()
            was_queued = instance.all_logs(run.run_id, of_type=_Kind.RUN_ENQUEUED)
            is_ours = is_own(project, run) and project_of(project, instance, run) is project
            if was_queued and not has_worker and is_ours:
                _resume(instance, run)


def _can_resume(history: History) -> bool:
    run = history.run
    # Another executor would run a job of the team's own again from its start.
    keeps_results = tags.PROJECT in run.tags or run.status is _Status.STARTING
    is_tired = _resumes(history) >= MAX_RESUMES
    return is_resumable(run) and keeps_results and not (history.is_stopping or is_tired)


def _resumes(history: History) -> int:
    return len(history.instance.all_logs(history.run.run_id, of_type=_Kind.RUN_STARTING)) - 1


def _resume(instance: dg.DagsterInstance, run: dg.DagsterRun) -> None:
    message = "The run's worker is gone. The run goes back into the queue, and keeps its results."
    instance.report_engine_event(message, run)
    enqueue(instance, run)


def _why_failed(project: Project, history: History) -> str:
    if not is_resumable(history.run) or (resumes := _resumes(history)) < MAX_RESUMES:
        return f"{_MESSAGE.capitalize()}."
    said = ""
    with suppress(OSError):
        said = worker_log(project, history.run.run_id).read_text("utf-8", "replace")
    cause = said.strip().rpartition("\n")[2]
    return (
        f"{_MESSAGE.capitalize()} {resumes + 1} times, so the run is not resumed. {cause}".strip()
    )


def _recover_tasks(project: Project, history: History) -> None:
    for record in history.workflows.values():
        for task in record.tasks:
            result = history.task(record.workflow, task)
            if result.state is not TaskState.SUCCESS:
                recover(project, history, record.workflow, task, result.attempts)
    history.refresh()


def _has_succeeded(history: History) -> bool:
    """Returns whether the worker had nothing left to do, which leaves a repair nothing either."""
    result = history.result(_Status.SUCCESS)
    is_clean = result.state is RunState.SUCCESS and result.message is None
    return is_clean and every_step_succeeded(history.instance, history.run)


def _tell_observers(run_context: RunContext, history: History, result: RunResult) -> None:
    observers = Observers(run_context, logging.getLogger(__name__))
    for task in run_context.workflow.tasks:
        ended = history.task(run_context.workflow.name, task.name)
        if ended.run_id == run_context.run_id and ended.error_code is ErrorCode.WORKER_DIED:
            observers.tell(methodcaller("task_ended", task, ended))
    observers.tell(methodcaller("run_ended", result))


def _fail_started_tasks(project: Project, history: History) -> None:
    run = history.run
    for record in history.workflows.values():
        for task in set(record.tasks) - set(record.not_planned):
            result = history.task(record.workflow, task)
            # An orphaned step stops its task, and can only report that as a cancellation.
            if result.attempts and result.state in (TaskState.RUNNING, TaskState.CANCELED):
                folder = project.attempt_folder(run.run_id, record.workflow, task, result.attempts)
                notebook = folder / NOTEBOOK_FILE
                result.state, result.error_code = TaskState.FAILED, ErrorCode.WORKER_DIED
                result.message = _MESSAGE
                result.notebook = str(notebook) if notebook.exists() else None
                report_for_step(
                    history.instance,
                    run,
                    step_key(record.workflow, task),
                    f"{task}: {_MESSAGE}.",
                    task_metadata(result, run, is_final=True),
                )
