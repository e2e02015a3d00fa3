"""Records the success of a task whose step published its outputs, and then did not end well.

Before it commits, a step announces its result and the ids of its writes in the event log. Each id
is one attempt's, so finding them all among the outputs' versions proves that attempt's commit.
"""

from itertools import takewhile
from pathlib import Path

import dagster as dg
from pydantic import BaseModel

from notebook_platform.base.errors import NbpError
from notebook_platform.dagster_compat.events import StepEvents
from notebook_platform.dagster_compat.plan import report_from_step
from notebook_platform.dagster_compat.runs import report_for_step
from notebook_platform.orchestration.context.task_context import TaskContext
from notebook_platform.orchestration.features import loop_outputs, output_checks
from notebook_platform.orchestration.io_manager import version_metadata
from notebook_platform.orchestration.state.history import (
    ANNOUNCEMENT,
    History,
    asset_metadata,
    task_metadata,
)
from notebook_platform.orchestration.state.records import as_record, from_record
from notebook_platform.orchestration.state.results import TaskResult
from notebook_platform.orchestration.state.scratch_runs import hide_from_assets, layer_of
from notebook_platform.outputs.catalog import Catalog
from notebook_platform.outputs.check_results import as_task_output
from notebook_platform.outputs.environments import find_environment
from notebook_platform.outputs.manifest import Version
from notebook_platform.outputs.scratch import of_run
from notebook_platform.outputs.stored_files import data_folder
from notebook_platform.registry.names import step_key
from notebook_platform.registry.project import Project
from notebook_platform.registry.system_parameters import location_name


class _Write(BaseModel):
    name: str
    id: str
    after: int
    """The output's last version before the commit, which bounds the search for it."""


class _Announcement(BaseModel):
    result: TaskResult
    environment: str
    writes: list[_Write]
    asset: list[str]
    """The key of the task's own asset."""
    partition: str | None
    step_outputs: list[str]


def announce(context: TaskContext, result: TaskResult, asset: dg.AssetKey) -> None:
    """Logs what an attempt is about to publish, and the result that it will then have."""
    run = context.run
    catalog, writes = Catalog(run.environment), []
    for output in context.task.outputs:
        location = Path(context.system_parameters[location_name(output.name)])
        latest = catalog.latest(output.name)
        writes.append(
            _Write(name=output.name, id=location.name, after=latest.number if latest else 0)
        )
    announcement = _Announcement(
        result=result,
        environment=run.environment.name,
        writes=writes,
        asset=list(asset.path),
        partition=run.window.key if run.window else None,
        step_outputs=sorted(context.dagster.op_execution_context.selected_output_names),
    )
    record = as_record(announcement.model_dump(mode="json", exclude_defaults=True))
    message = f"{context.task.name} is publishing {', '.join(one.name for one in writes)}."
    report_from_step(context.dagster, message, {ANNOUNCEMENT: record})


def recover(
    project: Project, history: History, workflow: str, task: str, attempt: int
) -> dg.DagsterEvent | None:
    """Ends a step as a success if its attempt has committed, and returns that event."""
    result = report_commit(project, history, workflow, task, attempt)
    if result is None:
        return None
    assert result.started and result.ended
    events = StepEvents(history.instance, history.run, step_key(workflow, task))
    return events.succeed((result.ended - result.started).total_seconds())


def report_commit(
    project: Project, history: History, workflow: str, task: str, attempt: int
) -> TaskResult | None:
    """Reports all that precedes the success of an attempt that committed, and gives its result."""
    instance, run, key = history.instance, history.run, step_key(workflow, task)
    if key not in history.announcements:
        return None
    announced = _Announcement.model_validate(from_record(history.announcements[key], run.run_id))
    result, partition = announced.result, announced.partition
    if result.attempts != attempt:
        return None
    try:
        environment = find_environment(project, announced.environment)
        layer = layer_of(instance, run)
        catalog = Catalog(of_run(environment, layer) if layer else environment)
        versions = [version for one in announced.writes if (version := _version_of(catalog, one))]
    except NbpError as error:
        message = f"Cannot tell whether {task} has published, so it counts as failed. {error}"
        report_for_step(instance, run, key, message, {})
        return None
    if len(versions) < len(announced.writes):
        return None
    hide_from_assets(instance, run)
    events = StepEvents(instance, run, key)
    for write, version in zip(announced.writes, versions, strict=True):
        address = catalog.storage.address(data_folder(write.name, write.id))
        result.outputs[write.name] = address
        metadata = version_metadata(catalog, version) | {"path": dg.MetadataValue.path(address)}
        events.materialize(dg.AssetMaterialization(write.name.lower(), None, metadata, partition))
        for evaluation in output_checks.evaluations_of(version):
            events.evaluate(evaluation)
    result.output |= as_task_output({one.name: one.checks for one in versions})
    metadata = asset_metadata(result, run)
    events.materialize(dg.AssetMaterialization(announced.asset, None, metadata, partition))
    for name in announced.step_outputs:
        events.output(name)
    loop_outputs.discard_kept(project, history.run_ids, workflow, task)
    message = f"{task} succeeded: its step was cut short, but only after it had published."
    report_for_step(instance, run, key, message, task_metadata(result, run, is_final=False))
    return result


def _version_of(catalog: Catalog, write: _Write) -> Version | None:
    later = takewhile(lambda version: version.number > write.after, catalog.history(write.name))
    return next((version for version in later if version.write_id == write.id), None)
