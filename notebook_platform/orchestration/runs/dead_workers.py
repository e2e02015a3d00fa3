"""Notices that a run's worker has died.

The worker holds a file lock, which its steps share. A watchdog closes the run as soon as the worker
and its steps are gone. Where the watchdog died too, as when the server was stopped, the free lock
tells whoever looks next, who resumes the run if it can be.
"""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import IO, NoReturn

import dagster as dg

from notebook_platform.orchestration.features.alert_sender import finish_deliveries
from notebook_platform.orchestration.run_launcher import is_resumable
from notebook_platform.orchestration.runs import abandoned_runs
from notebook_platform.orchestration.state import worker_locks
from notebook_platform.registry.project import Project

_SHUTDOWN_SECONDS = 2
"""A container or a service that is stopped has its processes killed one by one, within this."""


@dataclass
class _Watch:
    watchdog: int
    files: list[Connection]
    """Unlike a plain file, a connection can be handed to a process that is not a fork."""

    def dismiss_watchdog(self) -> None:
        os.kill(self.watchdog, signal.SIGKILL)
        os.waitpid(self.watchdog, 0)


_watches: dict[Path, _Watch] = {}


def signs_of_life() -> list[Connection]:
    """Returns the open files that put off closing this process's runs, for a step to hold too."""
    return [file for watch in _watches.values() for file in watch.files]


@contextmanager
def watched(
    project: Project, instance: dg.DagsterInstance, run_id: str, lock: IO[str] | None = None
) -> Iterator[None]:
    """Marks this process as the run's worker until the block and the run have both ended.

    Entering it again for the same run does nothing.
    """
    path = worker_locks.lock_file(project, run_id)
    if path in _watches:
        yield
        return
    with lock or worker_locks.claim(project, run_id) as held:
        reading, writing = os.pipe()
        watchdog = os.fork()
        if watchdog == 0:
            os.close(writing)
            _watch(reading, project, instance, run_id)
        os.close(reading)
        _watches[path] = _Watch(watchdog, [Connection(writing), Connection(os.dup(held.fileno()))])

    def release_if_over(entry: dg.EventLogEntry | None = None) -> None:
        if path in _watches and (entry is None or abandoned_runs.is_run_end(entry)):
            run = instance.get_run_by_id(run_id)
            if run is None or run.is_finished:
                watch = _watches.pop(path)
                watch.dismiss_watchdog()
                path.unlink(missing_ok=True)
                for file in watch.files:
                    file.close()

    try:
        yield
    except KeyboardInterrupt:
        # Before the executor takes over, nothing else would end the run.
        if (run := instance.get_run_by_id(run_id)) and not run.is_finished:
            instance.report_run_canceled(run)
        raise
    finally:
        # Dagster writes a run's final state after its executor has returned, and may fail to.
        instance.add_event_listener(run_id, release_if_over)
        release_if_over()


def leave_for_resuming() -> NoReturn:
    """Ends this worker as a stop of the machine would, so that its run is resumed."""
    for watch in _watches.values():
        watch.dismiss_watchdog()
    os._exit(0)


def close_abandoned_runs(
    project: Project, instance: dg.DagsterInstance, *, is_server: bool = False
) -> None:
    """Resumes or ends each run whose worker and watchdog are gone.

    The server also takes up the runs that it launched under another host name.
    """
    for run_id, path in worker_locks.free_locks(project):
        if run := instance.get_run_by_id(run_id):
            is_here = path == worker_locks.lock_file(project, run_id)
            is_waiting = path == worker_locks.queue_mark(project, run_id)
            # Another machine's worker is dead only once Dagster's run monitoring has said so.
            if is_here or run.is_finished or (is_server and is_resumable(run) and not is_waiting):
                with abandoned_runs.trouble_logged(run):
                    _close(project, instance, run, path, may_resume=True)
    abandoned_runs.requeue_unlaunched(project, instance)


def _close(
    project: Project,
    instance: dg.DagsterInstance,
    run: dg.DagsterRun,
    lock: Path,
    *,
    may_resume: bool,
) -> None:
    abandoned_runs.settle(project, instance, run, may_resume=may_resume)
    now = instance.get_run_by_id(run.run_id)
    if now is None or now.is_finished:
        lock.unlink(missing_ok=True)
    elif now.status is not dg.DagsterRunStatus.CANCELING:
        lock.rename(worker_locks.queue_mark(project, run.run_id))


def _watch(pipe: int, project: Project, instance: dg.DagsterInstance, run_id: str) -> NoReturn:
    try:
        os.setsid()
        nowhere = os.open(os.devnull, os.O_RDWR)
        for standard in (0, 1, 2):
            os.dup2(nowhere, standard)
        os.read(pipe, 1)
        if (run := instance.get_run_by_id(run_id)) and is_resumable(run):
            time.sleep(_SHUTDOWN_SECONDS)
            run = instance.get_run_by_id(run_id)
        lock = worker_locks.lock_file(project, run_id)
        if run:
            _close(project, instance, run, lock, may_resume=False)
        else:
            lock.unlink(missing_ok=True)
        finish_deliveries()
    finally:
        os._exit(0)
