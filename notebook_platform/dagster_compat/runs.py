"""Creates and executes runs in this process, in a way that the web UI can re-execute."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import dagster as dg
from dagster._core.definitions.reconstruct import ReconstructableJob, ReconstructableRepository
from dagster._core.events import EngineEventData
from dagster._core.execution import api
from dagster._core.remote_origin import (
    RegisteredCodeLocationOrigin,
    RemoteJobOrigin,
    RemoteRepositoryOrigin,
)
from dagster_shared.error import SerializableErrorInfo

from notebook_platform.runtime.integrations.patches import Patch, apply

__all__ = ["ReconstructableJob"]

REPOSITORY_NAME = "__repository__"


def repository_origin(location: str) -> RemoteRepositoryOrigin:
    return RemoteRepositoryOrigin(RegisteredCodeLocationOrigin(location), REPOSITORY_NAME)


def root_cause(error: SerializableErrorInfo | None) -> str:
    while error and error.cause:
        error = error.cause
    return error.message.strip() if error else "Dagster gave no reason."


def job_in_module(module: str, attribute: str, folder: Path, name: str) -> ReconstructableJob:
    """Returns a job as a code server of that module names it, and loads nothing."""
    repository = ReconstructableRepository.for_module(module, attribute, str(folder))
    return repository.get_reconstructable_job(name)


def create_run(
    instance: dg.DagsterInstance,
    job: ReconstructableJob,
    definition: dg.JobDefinition | None = None,
    *,
    run_id: str,
    location: str,
    run_config: Mapping[str, Any],
    tags: Mapping[str, str],
    steps: Sequence[str] | None,
    parent: dg.DagsterRun | None,
) -> dg.DagsterRun:
    """Stores a run. A server gives the job's definition, since Dagster's cache of it goes stale."""
    definition = definition or job.get_definition()
    root_id = (parent.root_run_id or parent.run_id) if parent else None
    if parent:
        tags = {**tags, "dagster/parent_run_id": parent.run_id, "dagster/root_run_id": str(root_id)}
    return instance.create_run_for_job(
        definition,
        api.create_execution_plan(definition, run_config, steps),
        run_id=run_id,
        run_config=run_config,
        tags={**definition.run_tags, **tags},
        root_run_id=root_id,
        parent_run_id=parent.run_id if parent else None,
        remote_job_origin=RemoteJobOrigin(repository_origin(location), definition.name),
        job_code_origin=job.get_python_origin(),
    )


def execute_run(instance: dg.DagsterInstance, job: ReconstructableJob, run: dg.DagsterRun) -> None:
    for _ in api.execute_run_iterator(job, run, instance):
        pass


def run_config_of(context: dg.InputContext) -> Mapping[str, Any]:
    """Returns the run's config, which is empty outside a run, as in `load_asset_value`."""
    step = context._step_context
    return step.dagster_run.run_config if step else {}


def report_for_step(
    instance: dg.DagsterInstance,
    run: dg.DagsterRun,
    step_key: str,
    message: str,
    metadata: Mapping[str, Any],
) -> None:
    instance.report_engine_event(message, run, EngineEventData(metadata), step_key=step_key)


def plan_from_latest_job(tag: str) -> None:
    """Makes runs of the jobs that have this tag follow the job as the run worker loads it.

    A run lists the steps that its code server knew. Left so, a task added since then would be
    dropped silently, and a removed one would fail the run.
    """

    def plan(stock: Any, job: Any, dagster_run: dg.DagsterRun, instance: dg.DagsterInstance) -> Any:
        definition, listed = job.get_definition(), dagster_run.step_keys_to_execute
        if tag in definition.tags and listed and dagster_run.execution_plan_snapshot_id:
            launched = instance.get_execution_plan_snapshot(dagster_run.execution_plan_snapshot_id)
            known, present = {step.key for step in launched.steps}, definition.graph.node_dict
            steps = [key for key in listed if key in present] if known - set(listed) else None
            dagster_run = dagster_run._replace(step_keys_to_execute=steps)
        return stock(job, dagster_run, instance)

    apply(Patch(api.__name__, ["_get_execution_plan_from_run"], plan))


def serve_notebooks_from(folder: Path) -> None:
    """Lets the web UI's /notebook page show the notebooks under a folder.

    A code server serves only those under its own working directory.
    """

    def get_notebook_data(stock: Any, notebook_path: str) -> Any:
        path = Path(notebook_path).resolve()
        if path.suffix == ".ipynb" and path.is_relative_to(folder.resolve()):
            return path.read_bytes()
        return stock(notebook_path)

    apply(Patch("dagster._grpc.server", ["get_notebook_data"], get_notebook_data))
