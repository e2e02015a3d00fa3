"""Starts scratch runs, refuses those that could not be contained, and finds unused layers."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import dagster as dg

from notebook_platform.orchestration.features.run_queue import job_tags
from notebook_platform.orchestration.state.scratch_runs import (
    SCRATCH,
    SETTING,
    hide_from_assets,
    is_scratch,
    layer_of,
)
from notebook_platform.outputs import scratch
from notebook_platform.outputs.retention import Garbage, local_garbage
from notebook_platform.registry.models.workflow import Workflow
from notebook_platform.registry.names import settings_key
from notebook_platform.registry.project import Project


def as_scratch(
    project: Project, workflow: Workflow, config: Mapping[str, Any], run_tags: Mapping[str, str]
) -> tuple[dict[str, Any], dict[str, str]]:
    """Returns the config and the tags of a run that has the tag `SCRATCH`."""
    key = settings_key(workflow.name)
    settings = {"config": {**config["resources"][key]["config"], SETTING: True}}
    # Dagster's queue would otherwise hold the workflow's real runs back for this one.
    apart = {name: f"{one}.scratch" for name, one in job_tags(project, workflow).items()}
    return {**config, "resources": {key: settings}}, {**run_tags, **apart}


def admit(
    instance: dg.DagsterInstance, run: dg.DagsterRun, projects: Sequence[Project], is_plain: bool
) -> None:
    """Prepares the worker of a scratch run, or raises. `is_plain` says that it has only tasks."""
    if (layer := layer_of(instance, run)) is None:
        return
    hide_from_assets(instance, run)
    if run.tags.get(SCRATCH) != layer:
        instance.add_run_tags(run.run_id, {SCRATCH: layer})
    if len(projects) != 1 or not is_plain:
        raise dg.Failure("A scratch run takes the tasks of one workflow, and nothing else.")
    first = instance.get_run_record_by_id(run.root_run_id) if run.root_run_id else None
    if first and not is_scratch(first.dagster_run):
        raise dg.Failure("The repair of a real run cannot be a scratch run. Start a new run.")
    if first and first.start_time and not scratch.folder_of(projects[0], layer).exists():
        raise dg.Failure(
            "`nbp clean` has removed this run's scratch data. Start a new scratch run."
        )
    # A repair tells by this folder that nothing has been removed, however early the run ends.
    scratch.folder_of(projects[0], layer).mkdir(parents=True, exist_ok=True)


def unused_layers(
    project: Project, instance: dg.DagsterInstance, environments: Collection[str]
) -> Iterator[Garbage]:
    """Yields the layers on these environments that no live run has."""
    # Listed first, since a run is stored before its layer is made.
    folders = list(scratch.layers(project))
    ended = {dg.DagsterRunStatus.SUCCESS, dg.DagsterRunStatus.FAILURE, dg.DagsterRunStatus.CANCELED}
    live = dg.RunsFilter(statuses=list(set(dg.DagsterRunStatus) - ended))
    used = {layer_of(instance, run) for run in instance.get_runs(live)} if folders else set()
    for folder in folders:
        name = scratch.environment_name(folder)
        is_chosen = name in environments or name not in project.platform.environments
        if is_chosen and folder.name not in used:
            yield local_garbage("scratch", folder)
