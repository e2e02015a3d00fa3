"""Takes a run from Dagster's queue to its worker, and back into the queue."""

import dagster as dg
from dagster._core.errors import DagsterUserCodeUnreachableError
from dagster._core.launcher import LaunchRunContext
from dagster._utils.interrupts import capture_interrupts

__all__ = ["LaunchRunContext", "enqueue", "execute_launched_run", "launch_later"]


def launch_later(reason: str) -> Exception:
    """Returns the error that makes the queue try a launch again, where others fail the run."""
    return DagsterUserCodeUnreachableError(reason)


def enqueue(instance: dg.DagsterInstance, run: dg.DagsterRun) -> None:
    """Puts a run into the queue, unless its status has changed since it was read."""
    now = instance.get_run_by_id(run.run_id)
    if now and now.status is run.status:
        instance.report_dagster_event(dg.DagsterEvent.job_enqueue(run), run.run_id)


def execute_launched_run(instance: dg.DagsterInstance, run_id: str) -> None:
    """Does what `dagster api execute_run` does."""
    from dagster._cli.api import _execute_run_command_body

    with capture_interrupts():
        _execute_run_command_body(run_id, instance, lambda _: None, set_exit_code_on_failure=False)
