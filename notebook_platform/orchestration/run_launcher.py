"""The run launcher for one machine, whose runs outlive the server that launched them."""

import os
import subprocess
import sys
from pathlib import Path

import dagster as dg

from notebook_platform.base.errors import NbpError
from notebook_platform.dagster_compat.launches import LaunchRunContext, launch_later
from notebook_platform.orchestration.context import pinned_workflow
from notebook_platform.orchestration.state import worker_locks
from notebook_platform.orchestration.state.history import History
from notebook_platform.orchestration.state.locations import project_of
from notebook_platform.registry.project import PROJECT_VARIABLE, Project, find_project

_RESUMABLE = ".dagster/nbp_resumable"
_WORKER = "notebook_platform.orchestration.runs.launched_worker"


def is_resumable(run: dg.DagsterRun) -> bool:
    """Returns whether the run goes back into the queue if it loses its worker to a stop."""
    # A re-execution inherits the tag, and may be launched in another way.
    return run.tags.get(_RESUMABLE) == run.run_id


def worker_log(project: Project, run_id: str) -> Path:
    return project.run_folder(run_id) / "worker.log"


class NotebookRunLauncher(dg.DefaultRunLauncher):
    """Starts each run's worker as a process that has no parent.

    Dagster's own launcher runs it inside the code server, with which it ends.
    """

    def launch_run(self, context: LaunchRunContext) -> None:
        instance, run = self._instance, context.dagster_run
        if isinstance(instance.run_coordinator, dg.QueuedRunCoordinator):
            instance.add_run_tags(run.run_id, {_RESUMABLE: run.run_id})
        try:
            _start_worker(project_of(find_project(), instance, run), instance, run)
        except (OSError, NbpError, subprocess.CalledProcessError) as error:
            raise launch_later(f"The run's worker did not start: {error}") from None

    def terminate(self, run_id: str) -> bool:
        run = self._instance.get_run_by_id(run_id)
        if run is None or run.is_finished:
            return False
        # The run's executor watches this status.
        self._instance.report_run_canceling(run)
        return True


def _start_worker(project: Project, instance: dg.DagsterInstance, run: dg.DagsterRun) -> None:
    variables = {PROJECT_VARIABLE: str(project.root)}
    if History(instance, run).workflows:
        variables = pinned_workflow.pinned_environment(project, run.run_id)
    log = worker_log(project, run.run_id)
    # The worker inherits the lock, so that there is no moment at which it could die unnoticed.
    with worker_locks.claim(project, run.run_id) as lock:
        log.parent.mkdir(parents=True, exist_ok=True)
        with log.open("wb") as errors:
            subprocess.run(
                [sys.executable, "-P", "-m", _WORKER, run.run_id, str(lock.fileno())],
                # The instance's settings may hold a password, which an argument would show.
                input=dg.serialize_value(instance.get_ref()).encode(),
                stdout=subprocess.DEVNULL,
                stderr=errors,
                cwd=project.root,
                env=os.environ | variables,
                pass_fds=[lock.fileno()],
                start_new_session=True,
                check=True,
            )
