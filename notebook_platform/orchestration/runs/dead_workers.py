"""Gives a run its final state when its worker dies.

The worker holds a file lock, which its steps share. A watchdog closes the run as soon as the worker
and its steps are gone; where the watchdog died too, the free lock tells whoever looks next.
"""

import fcntl
import logging
import os
import signal
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from operator import methodcaller
from pathlib import Path

import dagster as dg

from notebook_platform.base.errors import ErrorCode, NbpError
from notebook_platform.dagster_compat.events import every_step_succeeded, report_run_succeeded
from notebook_platform.dagster_compat.runs import report_for_step
from notebook_platform.execution.attempt import NOTEBOOK_FILE
from notebook_platform.orchestration.context.pinned_workflow import pinned_run_context
from notebook_platform.orchestration.context.run_context import RunContext
from notebook_platform.orchestration.features.alert_sender import finish_deliveries
from notebook_platform.orchestration.features.observers import Observers
from notebook_platform.orchestration.runs.recovery import recover
from notebook_platform.orchestration.state import tags
from notebook_platform.orchestration.state.history import History, run_result, task_metadata
from notebook_platform.orchestration.state.results import RunResult
from notebook_platform.registry.names import step_key
from notebook_platform.registry.project import Project
from notebook_platform.registry.states import RunState, TaskState

_MESSAGE = "the run's worker process died"
_watched_here: dict[Path, list[Connection]] = {}


def signs_of_life() -> list[Connection]:
    """Returns the open files that put off closing this process's runs, for a step to hold too."""
    return [file for files in _watched_here.values() for file in files]


def _lock_file(project: Project, run_id: str) -> Path:
    # The host is in the name because a lock says nothing sure of a process on another machine.
    return project.state / "workers" / f"{run_id}@{socket.gethostname()}"


@contextmanager
def watched(project: Project, instance: dg.DagsterInstance, run_id: str) -> Iterator[None]:
    """Marks this process as the run's worker. Entering it again for the same run does nothing."""
    path = _lock_file(project, run_id)
    if path in _watched_here:
        yield
        return
    unnamed = path.with_name(f".{run_id}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = unnamed.open("w")
    except OSError as error:
        raise NbpError(
            f"Cannot keep a run's files in {project.state}: {error.strerror}. Make it writable, "
            "or a link to a folder that is."
        ) from None
    with lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        unnamed.rename(path)
        reading, writing = os.pipe()
        watchdog = os.fork()
        if watchdog == 0:
            os.close(writing)
            _watch(reading, project, instance, run_id)
        os.close(reading)
        # Unlike a plain file, a connection can be handed to a process that is not a fork.
        _watched_here[path] = [Connection(writing), Connection(os.dup(lock.fileno()))]
        try:
            yield
        except KeyboardInterrupt:
            # Before the executor takes over, nothing else would end the run.
            if (run := instance.get_run_by_id(run_id)) and not run.is_finished:
                instance.report_run_canceled(run)
            raise
        finally:
            files = _watched_here.pop(path)
            os.kill(watchdog, signal.SIGKILL)
            os.waitpid(watchdog, 0)
            for file in files:
                file.close()
            path.unlink(missing_ok=True)


def close_abandoned_runs(project: Project, instance: dg.DagsterInstance) -> None:
    for path in (project.state / "workers").glob("[!.]*@*"):
        run_id = path.name.partition("@")[0]
        with suppress(BlockingIOError, FileNotFoundError), path.open("r+") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            run = instance.get_run_by_id(run_id)
            # Another machine's worker is dead only once Dagster's run monitoring has said so.
            is_dead = run and (path == _lock_file(project, run_id) or run.is_finished)
            if is_dead and path.exists():
                _close(project, instance, run_id)
                path.unlink(missing_ok=True)


def _watch(pipe: int, project: Project, instance: dg.DagsterInstance, run_id: str) -> None:
    try:
        os.setsid()
        nowhere = os.open(os.devnull, os.O_RDWR)
        for standard in (0, 1, 2):
            os.dup2(nowhere, standard)
        os.read(pipe, 1)
        _close(project, instance, run_id)
        _lock_file(project, run_id).unlink(missing_ok=True)
        finish_deliveries()
    finally:
        os._exit(0)


def _close(project: Project, instance: dg.DagsterInstance, run_id: str) -> None:
    run = instance.get_run_by_id(run_id)
    if run is None:
        return
    history = History(instance, run)
    _recover_tasks(project, history)
    was_canceled = run.status in (dg.DagsterRunStatus.CANCELING, dg.DagsterRunStatus.CANCELED)
    if not was_canceled:
        _fail_started_tasks(project, history)
    if not run.is_finished and was_canceled:
        instance.report_run_canceled(run)
    elif not run.is_finished and _has_succeeded(history):
        report_run_succeeded(instance, run, f"Every task had succeeded when {_MESSAGE}.")
    elif not run.is_finished:
        instance.report_run_failed(run, f"{_MESSAGE.capitalize()}.")
    result = run_result(instance, run_id)
    for name in history.workflows or filter(None, [run.tags.get(tags.WORKFLOW)]):
        with suppress(NbpError):
            _tell_observers(pinned_run_context(project, instance, run, name), history, result)


def _recover_tasks(project: Project, history: History) -> None:
    for record in history.workflows.values():
        for task in record.tasks:
            result = history.task(record.workflow, task)
            if result.state is not TaskState.SUCCESS:
                recover(project, history, record.workflow, task, result.attempts)
    history.refresh()


def _has_succeeded(history: History) -> bool:
    """Returns whether the worker had nothing left to do, which leaves a repair nothing either."""
    result = history.result(dg.DagsterRunStatus.SUCCESS)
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
