"""Plans runs and repairs, and executes them in this process, so that no daemon is needed."""

import uuid
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from types import MappingProxyType
from typing import Any

import dagster as dg

from notebook_platform.base.errors import Conflict, ErrorCode, NbpError, suggest
from notebook_platform.dagster_compat.asset_events import drop_asset_events
from notebook_platform.dagster_compat.runs import ReconstructableJob, create_run, execute_run
from notebook_platform.orchestration.context import pinned_workflow
from notebook_platform.orchestration.context.run_config import (
    as_launch_value,
    fitted,
    missing_parameter,
    run_config,
    settings_of,
)
from notebook_platform.orchestration.context.run_version import pin_version, version_of
from notebook_platform.orchestration.runs import dead_workers
from notebook_platform.orchestration.runs.repair_checks import last_accepted
from notebook_platform.orchestration.runs.scratch import as_scratch
from notebook_platform.orchestration.runs.versioned_job import job_in
from notebook_platform.orchestration.state import tags as run_tags
from notebook_platform.orchestration.state.history import History, run_result
from notebook_platform.orchestration.state.locations import location_of
from notebook_platform.orchestration.state.ownership import is_own
from notebook_platform.orchestration.state.results import RunResult
from notebook_platform.orchestration.state.scratch_runs import SCRATCH, is_scratch, layer_of
from notebook_platform.orchestration.state.tags import PARTITION
from notebook_platform.outputs.environments import find_environment
from notebook_platform.registry import windows
from notebook_platform.registry.calls import refuse_cycles
from notebook_platform.registry.environment_parameters import values_in
from notebook_platform.registry.loader import load_workflow
from notebook_platform.registry.models.workflow import Workflow
from notebook_platform.registry.names import step_key
from notebook_platform.registry.project import Project
from notebook_platform.registry.states import RunState
from notebook_platform.sources.published_workflows import workflow_at

_NONE: Mapping[str, Any] = MappingProxyType({})


@dataclass(frozen=True)
class RunPlan:
    """A run whose input has been checked, and which is yet to be stored."""

    project: Project
    workflow: Workflow
    run_id: str
    config: Mapping[str, Any]
    tags: Mapping[str, str]
    tasks: Collection[str]
    parent: dg.DagsterRun | None = None


def start_run(
    project: Project, instance: dg.DagsterInstance, workflow: Workflow, **options: Any
) -> RunResult:
    """Executes a run to its end. The options are those of `plan_run`."""
    return execute(instance, plan_run(project, workflow, **options))


def start_repair(
    project: Project, instance: dg.DagsterInstance, run_id: str, **options: Any
) -> RunResult:
    """Executes a repair to its end. The options are those of `plan_repair`."""
    return execute(instance, plan_repair(project, instance, run_id, **options))


def plan_run(
    project: Project,
    workflow: Workflow,
    *,
    parameters: Mapping[str, Any] = _NONE,
    environment: str | None = None,
    compute: Mapping[str, Any] = _NONE,
    tags: Mapping[str, str] = _NONE,
    tasks: Collection[str] = (),
    run_id: str | None = None,
    scratch: bool = False,
) -> RunPlan:
    for name in set(tasks) - workflow.task_by_name.keys():
        hint = suggest(name, workflow.task_by_name)
        raise NbpError(f'"{workflow.name}" has no task "{name}". {hint}')
    environment = find_environment(project, environment).name
    require_parameters(workflow, {**values_in(project.platform, environment), **parameters})
    named = environment if project.platform.environments else None
    config = run_config(workflow, parameters, named, dict(compute))
    if workflow.window and PARTITION not in tags:
        tags = {**tags, PARTITION: str(windows.default_key(workflow))}
    run_id = run_id or str(uuid.uuid4())
    if scratch:
        tags = {**tags, SCRATCH: run_id}
    return RunPlan(project, workflow, run_id, config, tags, tasks)


def require_parameters(workflow: Workflow, parameters: Mapping[str, Any]) -> None:
    for name, parameter in workflow.parameters.items():
        if parameter.is_required and name not in parameters:
            raise NbpError(missing_parameter(workflow, name))


def repaired_workflow(
    project: Project, instance: dg.DagsterInstance, run_id: str
) -> tuple[Project, Workflow]:
    """Returns the project and the workflow that a repair of this run would use."""
    run = instance.get_run_by_id(run_id)
    name = run.tags.get(run_tags.WORKFLOW) if run else None
    if run is None or name is None:
        raise NbpError(f"{run_id} is not a run of one workflow. Re-execute it in the web UI.")
    if not is_own(project, run):
        other = run.tags[run_tags.PROJECT]
        raise NbpError(f"{run_id} is a run of the project in {other}. Repair it there, with -C.")
    if run_tags.ALONE in run.tags:
        project = Project(project.root, pinned_workflow.pinned_folder(project, run_id))
        return project, load_workflow(project, name)
    return project, workflow_at(project, name, version_of(project, instance, {}, run_id))


def plan_repair(
    project: Project,
    instance: dg.DagsterInstance,
    run_id: str,
    *,
    parameters: Mapping[str, Any] = _NONE,
    tags: Mapping[str, str] = _NONE,
    repair_id: str | None = None,
) -> RunPlan:
    project, workflow = repaired_workflow(project, instance, run_id)
    parent = latest_repair(instance, run_id)
    past = History(instance, parent)
    result = past.result(parent.status)
    if not result.state.is_final:
        raise Conflict(f"The run {parent.run_id} has not ended. Wait for it, or cancel it.")
    if result.state is RunState.SUCCESS:
        repaired = f", whose repair is {parent.run_id}," if parent.run_id != run_id else ""
        raise Conflict(f"The run {run_id}{repaired} succeeded, so there is nothing to repair.")
    while not past.workflows and past.earlier:
        past = past.earlier
    known = past.result(past.run.status).tasks
    unselected = {name for name, one in known.items() if one.error_code is ErrorCode.NOT_SELECTED}
    unfinished = {
        name for name in workflow.task_by_name if name not in known or known[name].state.is_failure
    }
    tasks = workflow.with_descendants(unfinished) - unselected
    if not any(one.state.is_failure for one in known.values()) and not tasks:
        raise Conflict(f"Every task of the run {run_id} succeeded, so there is nothing to repair.")
    if not tasks:
        raise NbpError(f'What failed is no longer in "{workflow.name}". Start a new run.')

    settings = settings_of(parent, workflow.name)
    if run_tags.VERSION in parent.tags:
        settings = fitted(settings, workflow)
    kept = dict(settings.get("notebook_parameters") or {})
    for name, value in (settings.get("parameters") or {}).items():
        if declared := workflow.parameters.get(name):
            kept[name] = as_launch_value(declared, value)
    record = last_accepted(past, workflow.name)
    environment = record.environment if record and project.platform.environments else None
    config = run_config(
        workflow,
        kept | dict(parameters),
        environment or settings.get("environment"),
        settings.get("compute"),
    )
    lasting = {
        key: value
        for key, value in parent.tags.items()
        if key == PARTITION or run_tags.is_kept_by_repairs(key) or "dagster/" not in key
    }
    lasting.pop(run_tags.CURRENT_PACKAGES, None)
    if layer := layer_of(instance, parent):
        lasting[SCRATCH] = layer
    repair_id = repair_id or str(uuid.uuid4())
    return RunPlan(project, workflow, repair_id, config, lasting | dict(tags), tasks, parent)


def latest_repair(instance: dg.DagsterInstance, run_id: str) -> dg.DagsterRun:
    """Returns the last run in a run's chain of repairs, or the run itself if it has none."""
    # Repairing a run again goes on from there, rather than redo what that repair did.
    run = instance.get_run_by_id(run_id)
    assert run is not None
    for later in instance.get_runs(dg.RunsFilter(tags={"dagster/parent_run_id": run_id})):
        # A real run's re-execution that asked to be a scratch run was refused.
        if is_scratch(run) or not is_scratch(later):
            return latest_repair(instance, later.run_id)
    return run


def pin_workflow(instance: dg.DagsterInstance, plan: RunPlan) -> Path | None:
    """Gives the run its version's file. Returns the folder to load from, if not `workflows/`."""
    project, parent = plan.project, plan.parent
    version = version_of(project, instance, plan.tags, parent.run_id if parent else None)
    if plan.workflow.called_workflows and version is None:
        refuse_cycles(project, plan.workflow)
    return (
        pin_version(project, plan.run_id, plan.workflow.name, version) or project.pinned_workflows
    )


def store_run(
    instance: dg.DagsterInstance,
    plan: RunPlan,
    job: ReconstructableJob,
    definition: dg.JobDefinition | None = None,
) -> dg.DagsterRun:
    config, tags = plan.config, plan.tags
    if SCRATCH in tags:
        config, tags = as_scratch(plan.project, plan.workflow, config, tags)
        drop_asset_events(instance, plan.run_id)
    try:
        return create_run(
            instance,
            job,
            definition,
            run_id=plan.run_id,
            location=location_of(plan.project, instance).name,
            run_config=config,
            tags=tags,
            steps=[step_key(plan.workflow.name, name) for name in plan.tasks] or None,
            parent=plan.parent,
        )
    except dg.DagsterInvalidConfigError as error:
        raise NbpError("\n".join(found.message for found in error.errors)) from None


def execute(instance: dg.DagsterInstance, plan: RunPlan) -> RunResult:
    """Stores a run, and executes it with this process as its worker."""
    run_id = plan.run_id
    job = job_in(plan.project, pin_workflow(instance, plan), plan.workflow.name)
    identity = {} if run_tags.waiting_caller(run_id, plan.tags) else {run_tags.FROM_CLI: run_id}
    # The command shows progress itself.
    quiet = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
    plan = replace(plan, config={**plan.config, **quiet}, tags={**plan.tags, **identity})
    with dead_workers.watched(plan.project, instance, run_id):
        run = store_run(instance, plan, job)
        try:
            execute_run(instance, job, run)
        except Exception as error:
            if (left := instance.get_run_by_id(run_id)) and not left.is_finished:
                instance.report_run_failed(left, f"The run could not start: {error}")
            raise
    return run_result(instance, run_id)
