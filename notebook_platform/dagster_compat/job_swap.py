"""Lets a run's worker execute another job than the one that Dagster launched the run from."""

from collections.abc import Callable
from typing import Any

import dagster as dg
from dagster._core.definitions.reconstruct import ReconstructableJob
from dagster._core.execution import api

from notebook_platform.runtime.integrations.patches import Patch, apply

Chooser = Callable[[dg.JobDefinition, dg.DagsterRun, dg.DagsterInstance], ReconstructableJob | None]


def choose_job_by_run(choose: Chooser) -> None:
    """Has workers ask which job to execute. Dagster loads a job without telling it of the run."""

    def execute(
        stock: Any, job: Any, dagster_run: dg.DagsterRun, instance: Any, *more: Any, **options: Any
    ) -> Any:
        chosen = choose(job.get_definition(), dagster_run, instance)
        return stock(chosen or job, dagster_run, instance, *more, **options)

    # Every launcher's worker calls the first, and `dagster job execute` the second.
    apply(
        Patch("dagster._grpc.impl", ["execute_run_iterator"], execute),
        Patch(api.__name__, ["execute_run"], execute),
    )


def is_partial(instance: dg.DagsterInstance, run: dg.DagsterRun) -> bool:
    """Returns whether a run was launched for only some of its job's steps or assets."""
    if run.resolved_op_selection or run.asset_selection or run.asset_check_selection:
        return True
    if not (run.step_keys_to_execute and run.execution_plan_snapshot_id):
        return False
    launched = instance.get_execution_plan_snapshot(run.execution_plan_snapshot_id)
    return not {step.key for step in launched.steps} <= set(run.step_keys_to_execute)
