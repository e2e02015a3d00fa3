"""Builds each task's asset. A notebook task's has the op tags and the value of dagstermill's."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import dagster as dg

from notebook_platform.orchestration.context.run_config import LoadedWorkflow
from notebook_platform.orchestration.defs.partitions import asset_ins, partitions_of
from notebook_platform.orchestration.features import dagstermill, managed_outputs, output_checks
from notebook_platform.orchestration.features.settings import Settings
from notebook_platform.orchestration.state import tags
from notebook_platform.orchestration.tasks.op import TASK_OUTPUT, execute_task, task_key
from notebook_platform.orchestration.tasks.runners import runner_of
from notebook_platform.registry.models.workflow import Task
from notebook_platform.registry.names import safe_name, settings_key, step_key


def build_assets(loaded: LoadedWorkflow, zones: Mapping[str, str]) -> list[dg.AssetsDefinition]:
    # Resources go on the assets, as top-level ones would show in every job's Launchpad.
    resources: dict[str, Any] = {settings_key(loaded.workflow.name): Settings(loaded)}
    partitions = partitions_of(loaded.workflow)
    with warnings.catch_warnings(action="ignore", category=dg.BetaWarning):
        return [
            _asset(loaded, task, resources, partitions, zones) for task in loaded.workflow.tasks
        ]


def input_stubs(assets: Sequence[dg.AssetsDefinition]) -> list[dg.AssetSpec]:
    """Returns a stub for each input that is named like a task and that none of the assets writes.

    Without one, Dagster would take the input to mean that task.
    """
    keys = {key for asset in assets for key in asset.keys}
    tasks = {tuple(key.path) for key in keys}
    mistakable = {
        key
        for asset in assets
        for group in set(asset.group_names_by_key.values())
        for key in asset.dependency_keys
        if (group, *key.path) in tasks
    }
    return [dg.AssetSpec(key) for key in sorted(mistakable - keys)]


def _asset(
    loaded: LoadedWorkflow,
    task: Task,
    resources: dict[str, Any],
    partitions: dg.PartitionsDefinition[Any] | None,
    zones: Mapping[str, str],
) -> dg.AssetsDefinition:
    workflow = loaded.workflow
    outputs = managed_outputs.asset_outs(workflow, task)
    if outputs:
        resources = resources | managed_outputs.resources(loaded.project)
    runner = runner_of(task)
    has_notebook = runner.outputs_notebook(task)
    if has_notebook:
        resources = resources | dagstermill.resources(loaded.project)
    own = dg.AssetOut(
        key=task_key(workflow.name, task.name),
        dagster_type=dg.Any if has_notebook else dg.Nothing,
        io_manager_key=dagstermill.IO_MANAGER_KEY if has_notebook else None,
        is_required=not outputs,
        description=(loaded.error and f"```\n{loaded.error}\n```") or describe(task),
        metadata={tags.BROKEN: workflow.name} if loaded.error else _metadata(task),
        kinds={"error" if loaded.error else runner.kind_of(task)},
    )
    op_tags = {tags.WORKFLOW: workflow.name, tags.TASK: task.name}
    op_tags |= runner.op_tags(loaded.project, task)
    upstream = [task_key(workflow.name, name) for name in task.upstreams]

    @dg.multi_asset(
        name=step_key(workflow.name, task.name),
        description=describe(task),
        outs={**outputs, TASK_OUTPUT: own},
        ins=asset_ins(workflow, task, zones),
        deps=upstream,
        check_specs=output_checks.check_specs(task),
        group_name=safe_name(workflow.name),
        partitions_def=partitions,
        resource_defs=resources,
        op_tags=op_tags,
        # Selecting any of a task's assets runs the task, which then materializes them all.
        can_subset=bool(outputs),
        # The step asks for its own retries. This covers an IO manager that fails after it.
        retry_policy=dg.RetryPolicy(task.retries, task.retry_delay) if task.retries > 0 else None,
    )
    def asset(context: dg.AssetExecutionContext) -> Iterator[Any]:
        body = execute_task if context.selected_asset_keys else output_checks.check_published
        yield from body(context, loaded, task)

    return asset


def describe(task: Task) -> str:
    return task.description or f"{task.name}: {task.summary}"


def _metadata(task: Task) -> dict[str, Any]:
    facts = {
        "Task": task.name,
        "Runs": task.summary,
        "Run if": str(task.run_if) if task.depends_on else None,
        "Retries": task.retries,
        "Timeout in seconds": task.timeout,
        "Disabled": task.disabled,
    }
    return {label: value for label, value in facts.items() if value}
