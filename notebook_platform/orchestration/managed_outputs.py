"""Gives tasks their system parameters, and makes their outputs Dagster assets."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import datetime
from functools import cache
from pathlib import Path
from typing import Any

import dagster as dg

from notebook_platform.errors import ErrorCode, NbpError, TaskError, suggest
from notebook_platform.execution.attempt import Attempt, Outcome
from notebook_platform.notebooks.api_usage import api_usage
from notebook_platform.notebooks.reading import read_plain, read_text
from notebook_platform.orchestration import tags
from notebook_platform.orchestration.calling import inherited_window, slot_of
from notebook_platform.orchestration.io_manager import (
    IO_MANAGER_KEY,
    ManagedOutputIOManager,
    commit,
)
from notebook_platform.orchestration.launch import Launch
from notebook_platform.orchestration.task_run import TaskRun
from notebook_platform.outputs.catalog import Catalog
from notebook_platform.outputs.code_review import (
    Piece,
    data_errors,
    may_lose_data,
    notebook_pieces,
    script_piece,
)
from notebook_platform.outputs.environments import (
    ActiveEnvironment,
    default_environment,
    find_environment,
)
from notebook_platform.outputs.handing_over import private_folder
from notebook_platform.outputs.publishing import Draft, Producer
from notebook_platform.outputs.reading import Tables
from notebook_platform.outputs.views import view_of
from notebook_platform.registry import windows
from notebook_platform.registry.loading import workflows_mentioning
from notebook_platform.registry.models.outputs import Output
from notebook_platform.registry.models.platform import Platform
from notebook_platform.registry.models.workflow import Task, Workflow
from notebook_platform.registry.project import Project
from notebook_platform.registry.system_parameters import input_name, location_name

_tables: dict[tuple[str, str, str], Tables] = {}
"""What each running attempt reads. A loop's iterations share their task's."""


def partitions(workflow: Workflow) -> dg.PartitionsDefinition | None:
    window = workflow.window
    if window is None:
        return None
    cron = {
        "hour": "0 * * * *",
        "day": "0 0 * * *",
        "week": f"0 0 * * {window.start.isoweekday() % 7}",
        "month": "0 0 1 * *",
    }
    zone, last = windows.zone_of(workflow), windows.last_window(workflow)
    return dg.TimeWindowPartitionsDefinition(
        cron_schedule=cron[window.every],
        start=windows.first_window(workflow).start.astimezone(zone),
        end=last.end.astimezone(zone) if last else None,
        timezone=zone.key,
        fmt=windows.HOUR_KEY if window.every == "hour" else windows.DAY_KEY,
    )


def output_zones(workflows: Iterable[Workflow]) -> dict[str, str]:
    """The time zone of each output that has windows."""
    return {
        output.key: windows.zone_of(workflow).key
        for workflow in workflows
        if workflow.window
        for task in workflow.tasks
        for output in task.outputs
    }


def asset_ins(workflow: Workflow, task: Task, zones: Mapping[str, str]) -> dict[str, dg.AssetIn]:
    """Returns the lineage of a task's inputs, without the outputs that it writes itself."""
    keys = set(map(workflow.output_key, task.inputs)) - {output.key for output in task.outputs}
    # Dagster would name each after its key, which may be reserved or spell an upstream task's.
    return {
        f"managed__{key}": dg.AssetIn(
            key,
            dagster_type=dg.Nothing,
            partition_mapping=_partition_mapping(workflow, zones.get(key)),
        )
        for key in sorted(keys)
    }


def _partition_mapping(reader: Workflow, zone: str | None) -> dg.PartitionMapping | None:
    if reader.window is None or zone is None:
        return None
    if zone != windows.zone_of(reader).key:
        # Dagster cannot match windows across zones, and would refuse to backfill the reader.
        return dg.AllPartitionMapping()
    # The reader's windows may start before the writer's.
    return dg.TimeWindowPartitionMapping(allow_nonexistent_upstream_partitions=True)


def asset_outs(workflow: Workflow, task: Task) -> dict[str, dg.AssetOut]:
    return {
        _out_name(output): dg.AssetOut(
            key=dg.AssetKey(output.key),
            description=output.description or f"Written by {workflow.name}/{task.name}.",
            io_manager_key=IO_MANAGER_KEY,
            metadata={"mode": str(output.mode_with(workflow.window))},
            is_required=False,
        )
        for output in task.outputs
    }


def _out_name(output: Output) -> str:
    return f"managed_{output.key}"


def resources(project: Project) -> dict[str, Any]:
    return {IO_MANAGER_KEY: _io_manager(project)}


@cache
def _io_manager(project: Project) -> dg.IOManagerDefinition:
    return dg.IOManagerDefinition.hardcoded_io_manager(ManagedOutputIOManager(project))


def environment_field(platform: Platform) -> dg.Field | None:
    if not platform.environments:
        return None
    description = f"Whose data the run reads and writes: {', '.join(platform.environments)}."
    if default := default_environment(platform):
        return dg.Field(str, default_value=default, description=description)
    return dg.Field(str, description=description)


def environment_of(launch: Launch) -> ActiveEnvironment:
    try:
        return find_environment(launch.project, launch.settings.get("environment"))
    except NbpError as error:
        raise TaskError(ErrorCode.INVALID_PARAMETER, str(error)) from None


def window_of(launch: Launch) -> windows.Span | None:
    workflow = launch.workflow
    if workflow.window is None:
        return None
    first, last = (
        launch.tags.get(f"dagster/asset_partition_range_{end}") for end in ("start", "end")
    )
    try:
        if first != last:
            raise NbpError(
                f"A run processes one window, and this one was given {first} to {last}. "
                "Use `nbp backfill`, or a backfill in the web UI."
            )
        key = launch.partition_key or first or windows.default_key(workflow, launch.trigger_time)
        return windows.window_of_key(workflow, str(key))
    except NbpError as error:
        raise TaskError(ErrorCode.INVALID_PARAMETER, str(error)) from None


def tables_of(task_run: TaskRun) -> Tables:
    """The environment's outputs, each at the one version that this attempt sees."""
    return _tables.get(_attempt_key(task_run)) or _fresh_tables(task_run)


def _attempt_key(task_run: TaskRun) -> tuple[str, str, str]:
    return task_run.launch.run_id, task_run.launch.workflow.name, task_run.task.name


def _fresh_tables(task_run: TaskRun) -> Tables:
    launch = task_run.launch
    published = {
        name.lower(): folder
        for result in task_run.upstream.values()
        if result.run_id in (launch.run_id, *launch.earlier_run_ids)
        for name, folder in result.outputs.items()
    }
    return Tables(environment_of(launch), published, launch.workflow.output_aliases)


def prepare(task_run: TaskRun, attempt: Attempt) -> None:
    attempt.files_root = environment_of(task_run.launch).files_root
    attempt.has_window = task_run.launch.workflow.window is not None
    if may_lose_data(task_run.launch.workflow, task_run.task):
        source, label = attempt.source.as_pinned(attempt.source.path), attempt.source.label
        if task_run.task.script:
            refuse_data_errors(task_run, [script_piece(read_text(source, label), label)])
        else:
            notebook = read_plain(source, label)
            is_complete = not api_usage(notebook).inclusions
            refuse_data_errors(task_run, notebook_pieces(notebook, label), is_complete=is_complete)


def refuse_data_errors(task_run: TaskRun, pieces: list[Piece], *, is_complete: bool = True) -> None:
    """`nbp validate` may never have been run, and it cannot read code in Git."""
    workflow, task = task_run.launch.workflow, task_run.task
    for remark in data_errors(workflow, task, pieces, is_complete=is_complete):
        if remark.stops_task:
            raise TaskError(ErrorCode.INVALID_WORKFLOW, f"{remark.message} {remark.hint}")


class Staging:
    """The drafts of one attempt's outputs."""

    def __init__(self, task_run: TaskRun, drafts: list[Draft]) -> None:
        self._task_run = task_run
        self._drafts = drafts

    def publish(self, outcome: Outcome) -> Iterator[dg.Output[Draft]]:
        """Checks and stores every output before the IO manager commits the first."""
        for step in (Draft.seal, Draft.store):
            for draft in self._drafts:
                step(draft)
                if self._task_run.cancel.is_set():
                    message = "The task was stopped before its outputs were published."
                    raise TaskError(ErrorCode.CANCELED, message)
        context = self._task_run.context
        for draft in self._drafts:
            draft.together = self._drafts
            if (
                name := _out_name(draft.output)
            ) in context.op_execution_context.selected_output_names:
                yield dg.Output(draft, output_name=name)
            else:
                # A task publishes all its outputs, whichever of its assets were selected.
                partition = self._task_run.launch.partition_key
                context.log_event(
                    dg.AssetMaterialization(
                        draft.output.key, metadata=commit(draft), partition=partition
                    )
                )
            outcome.published[draft.output.name] = draft.address


@contextmanager
def staged(task_run: TaskRun) -> Iterator[Staging]:
    """Sets an attempt's system parameters, and afterwards deletes what it did not publish."""
    launch, task, variables = task_run.launch, task_run.task, task_run.system_parameters
    tables, window = _fresh_tables(task_run), window_of(launch)
    span = window or inherited_window(launch) or windows.day_of(launch.trigger_time)
    variables.update(tables.catalog.environment.variables | span.variables)
    task_run.references["backfill"] = _backfill_members(span.start)
    slot, part = slot_of(launch), launch.tags.get(tags.PART, "")
    producer = Producer(launch.workflow.name, task.name, launch.run_id, slot, window, part)
    with ExitStack() as stack:
        _tables[_attempt_key(task_run)] = tables
        stack.callback(_tables.pop, _attempt_key(task_run))
        drafts = []
        for output in task.outputs:
            _check_sole_writer(launch, tables.catalog, output)
            mode = output.mode_with(launch.workflow.window)
            drafts.append(Draft(tables.catalog, output, mode, producer))
            stack.callback(drafts[-1].close)
            tables.own[output.key] = drafts[-1].starting_point
            variables.update(
                dict.fromkeys(map(location_name, output.names), str(drafts[-1].location))
            )
        if drafts:
            variables["location"] = str(drafts[0].location)
        for name in task.inputs:
            folder = _input_folder(task_run, tables, name)
            if task.notebook or task.script:
                folder = stack.enter_context(private_folder(folder))
            variables[input_name(name)] = str(folder)
        yield Staging(task_run, drafts)


def _backfill_members(start: datetime) -> dict[str, Any]:
    return {
        "year": start.year,
        "month": start.month,
        "day": start.day,
        "hour": start.hour,
        "minute": start.minute,
        "second": start.second,
        "iso_weekday": start.isoweekday(),
        "is_weekday": start.isoweekday() <= 5,
        "iso_date": start.date().isoformat(),
        "iso_datetime": start.isoformat(),
        "timestamp_ms": int(start.timestamp()) * 1000,
    }


def _input_folder(task_run: TaskRun, tables: Tables, name: str) -> Path:
    if table := tables.get(name):
        return table.folder
    key = task_run.launch.workflow.output_key(name)
    if any(output.key == key for output in task_run.task.outputs):
        # A task that builds on its own last result has to start from nothing.
        return view_of(tables.catalog, name, (), ())
    writers = _writers(task_run.launch.project, name)
    remedy = f'Run "{writers[0]}" there first.' if writers else suggest(name, tables.names())
    raise TaskError(
        ErrorCode.INPUT_NOT_FOUND,
        f'The input "{name}" has not been published in the environment '
        f'"{tables.catalog.environment.name}". {remedy}',
    )


def _writers(project: Project, name: str) -> list[str]:
    return [
        workflow.name
        for workflow in workflows_mentioning(project, name)
        if any(output.key == name.lower() for task in workflow.tasks for output in task.outputs)
    ]


def _check_sole_writer(launch: Launch, catalog: Catalog, output: Output) -> None:
    """A run loads only its own workflow, so the log is what tells of a second writer."""
    latest = catalog.latest(output.name)
    if latest is None or latest.workflow == launch.workflow.name:
        return
    if latest.workflow in _writers(Project(launch.project.root), latest.name):
        raise TaskError(
            ErrorCode.INVALID_WORKFLOW,
            f'The output "{output.name}" would overwrite "{latest.name}" of the workflow '
            f'"{latest.workflow}". Rename one of them.',
        )
