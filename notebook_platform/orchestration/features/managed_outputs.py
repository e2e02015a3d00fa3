"""Gives tasks their system parameters, and makes their outputs Dagster assets."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache, partial
from typing import Any
from uuid import uuid4

import dagster as dg

from notebook_platform.base.errors import ErrorCode, TaskError
from notebook_platform.dagster_compat.plan import report_from_step
from notebook_platform.execution.attempt import LOG_FILE, Outcome
from notebook_platform.execution.secrets import without_secrets
from notebook_platform.orchestration.context.parent_run import idempotency_key_of, inherited_window
from notebook_platform.orchestration.context.run_context import RunContext
from notebook_platform.orchestration.context.task_context import TaskContext
from notebook_platform.orchestration.features import input_folders, output_checks, output_windows
from notebook_platform.orchestration.io_manager import (
    IO_MANAGER_KEY,
    ManagedOutputIOManager,
    writers_of,
)
from notebook_platform.orchestration.state import tags
from notebook_platform.orchestration.state.history import run_result
from notebook_platform.orchestration.state.read_from import source_metadata
from notebook_platform.orchestration.state.results import TaskResult
from notebook_platform.orchestration.state.scratch_runs import hide_from_assets
from notebook_platform.outputs.catalog import Catalog
from notebook_platform.outputs.check_results import as_task_output
from notebook_platform.outputs.input_versions import InputVersion
from notebook_platform.outputs.publisher import Draft, Producer
from notebook_platform.outputs.reader import Table, Tables
from notebook_platform.registry import windows
from notebook_platform.registry.models.outputs import Mode, Output
from notebook_platform.registry.models.workflow import Task, Workflow
from notebook_platform.registry.project import Project
from notebook_platform.registry.references import time_members
from notebook_platform.registry.system_parameters import location_name

_tables: dict[tuple[str, str, str], Tables] = {}
"""What each running attempt reads. A loop's iterations share their task's."""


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


@cache
def resources(project: Project) -> dict[str, Any]:
    manager = ManagedOutputIOManager(project)
    return {IO_MANAGER_KEY: dg.IOManagerDefinition.hardcoded_io_manager(manager)}


def tables_of(context: TaskContext) -> Tables:
    """Returns the environment's outputs, each at the one version that this attempt sees."""
    return _tables.get(_attempt_key(context)) or _fresh_tables(context)


def _attempt_key(context: TaskContext) -> tuple[str, str, str]:
    return context.run.run_id, context.run.workflow.name, context.task.name


def _fresh_tables(context: TaskContext) -> Tables:
    run = context.run
    published = {
        name.lower(): folder for one in _writers(context) for name, folder in one.outputs.items()
    }
    tables = Tables(run.environment, published, run.workflow.output_aliases)
    tables.on_read = partial(_say_where_from, context)
    return tables


def _say_where_from(context: TaskContext, table: Table, version: InputVersion) -> None:
    if notice := version.notice(table.name, context.run.environment.name):
        source = source_metadata(table.name, version.environment)
        report_from_step(context.dagster, notice, source)
        with (context.folder / LOG_FILE).open("a", encoding="utf-8") as log:
            log.write(f"{notice}\n")


def _writers(context: TaskContext) -> list[TaskResult]:
    """Returns the tasks whose `replace` outputs this one reads as they wrote them, oldest first."""
    run, found = context.run, list(context.upstream.values())
    if not (run.window or inherited_window(run)):
        return [one for one in found if one.run_id in (run.run_id, *run.earlier_run_ids)]
    # The output may hold a later window than all the runs that work on this one.
    first = run.instance.get_run_by_id(run.root_run_id)
    caller_id = run.tags.get(tags.CALLER) or (first and first.tags.get(tags.CALLER))
    while caller_id and (caller := run.instance.get_run_by_id(caller_id)):
        found += run_result(run.instance, caller_id).tasks.values()
        caller_id = caller.tags.get(tags.CALLER)
    for one in found:
        child_id = one.output.get("run_id") if "tasks" in one.output else None
        if child_id and run.instance.has_run(child_id):
            found += run_result(run.instance, child_id).tasks.values()
    return sorted((one for one in found if one.outputs), key=lambda one: one.ended or run.created)


class Staging:
    """The drafts of one attempt's outputs."""

    def __init__(self, context: TaskContext, drafts: list[Draft]) -> None:
        self._context = context
        self._drafts = drafts
        self._checker = output_checks.Checker(context, drafts)

    def publish(self, outcome: Outcome) -> Iterator[dg.Output[Any] | dg.AssetCheckEvaluation]:
        """Checks and stores every output before the IO manager commits the first."""
        for step in (Draft.seal, Draft.store):
            for draft in self._drafts:
                step(draft)
                if draft.unchanged:
                    yield from self._recheck(draft, outcome)
                    return
                if self._context.cancel.is_set():
                    message = "The task was stopped before its outputs were published."
                    raise TaskError(ErrorCode.CANCELED, message)
        dagster, run = self._context.dagster, self._context.run
        for draft in self._drafts:
            draft.together = self._drafts
        try:
            # A refusal that is raised in the IO manager would not be the task's own failure.
            versions = list(map(self._checker.commit, self._drafts))
        except TaskError:
            yield from self._checker.unpublished_evaluations()
            raise
        finally:
            outcome.output = outcome.output | as_task_output(self._checker.results)
        for draft in self._drafts:
            name = _out_name(draft.output)
            if name in dagster.op_execution_context.selected_output_names:
                yield dg.Output(draft, output_name=name)
            else:
                # A task publishes all its outputs, whichever of its assets were selected.
                output = dg.build_output_context(asset_key=draft.output.key)
                ManagedOutputIOManager(run.project).handle_output(output, draft)
                metadata = output.get_logged_metadata()
                dagster.log_event(
                    dg.AssetMaterialization(
                        draft.output.key, metadata=metadata, partition=run.partition_key
                    )
                )
            outcome.published[draft.output.name] = draft.address
        for version in versions:
            yield from output_checks.evaluations_of(version)
        yield from self._check_outputs()

    def _recheck(
        self, draft: Draft, outcome: Outcome
    ) -> Iterator[dg.Output[Any] | dg.AssetCheckEvaluation]:
        """Applies the checks to an output that gets no new version, as a freshness check needs."""
        try:
            self._checker.recheck(draft)
        finally:
            outcome.output = outcome.output | as_task_output(self._checker.results)
            yield from self._checker.unpublished_evaluations()
        yield from self._check_outputs()

    def _check_outputs(self) -> Iterator[dg.Output[Any]]:
        # Dagster gives each check an output of the op, and would log that these are missing.
        for spec in self._context.dagster.assets_def.check_specs:
            yield dg.Output(None, spec.get_python_identifier())


@contextmanager
def staged(context: TaskContext) -> Iterator[Staging]:
    """Sets an attempt's system parameters, and afterwards deletes what it did not publish."""
    run, task, variables = context.run, context.task, context.system_parameters
    # A step in a pod does not inherit this from its run's worker.
    hide_from_assets(context.dagster.instance, context.dagster.run)
    tables, window = context.tables or _fresh_tables(context), run.window
    span = window or inherited_window(run) or windows.day_of(run.trigger_time)
    variables.update(tables.catalog.environment.variables | span.variables)
    context.references["backfill"] = time_members(span.start)
    key, call_key = idempotency_key_of(run), run.tags.get(tags.CALL_KEY, "")
    producer = Producer(run.workflow.name, task.name, run.run_id, key, window, call_key)
    with ExitStack() as stack:
        _tables[_attempt_key(context)] = tables
        stack.callback(_tables.pop, _attempt_key(context))
        drafts = []
        for output in task.outputs:
            _check_sole_writer(run, tables.catalog, output)
            drafts.append(_draft(context, tables.catalog, output, producer))
            stack.callback(drafts[-1].close)
            drafts[-1].mask = partial(without_secrets, run.project)
            variables.update(
                dict.fromkeys(map(location_name, output.names), str(drafts[-1].location))
            )
        if drafts:
            variables["location"] = str(drafts[0].location)
        output_windows.apply(context, tables, drafts)
        input_folders.provide(context, tables, stack)
        yield Staging(context, drafts)


def _draft(context: TaskContext, catalog: Catalog, output: Output, producer: Producer) -> Draft:
    mode = output.mode_with(context.run.workflow.window)
    if not context.task.spec.is_incremental(output):
        return Draft(catalog, output, mode, producer)
    # Its rows follow those that the output has, so no rerun may take an earlier write's place.
    producer = replace(producer, idempotency_key=uuid4().hex, window=None, call_key="")
    draft = Draft(catalog, output, Mode.REPLACE if context.run.is_afresh else mode, producer)
    draft.is_incremental = not context.run.is_afresh
    return draft


def _check_sole_writer(run: RunContext, catalog: Catalog, output: Output) -> None:
    """Raises `TaskError` if another workflow also writes the output."""
    # A run loads only its own workflow, so the output's log is what tells of a second writer.
    latest = catalog.latest(output.name)
    if latest is None or latest.workflow == run.workflow.name:
        return
    if latest.workflow in writers_of(Project(run.project.root), latest.name):
        raise TaskError(
            ErrorCode.INVALID_WORKFLOW,
            f'The output "{output.name}" would overwrite "{latest.name}" of the workflow '
            f'"{latest.workflow}". Rename one of them.',
        )
