"""Runs one attempt of a task as the body of its Dagster op."""

import signal
import threading
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

import dagster as dg

from notebook_platform.base.errors import ErrorCode
from notebook_platform.dagster_compat.plan import report_from_step
from notebook_platform.execution.attempt import Outcome
from notebook_platform.execution.secrets import redactor_of
from notebook_platform.orchestration.context.run_config import (
    LoadedWorkflow,
    run_context_of,
    with_parameters,
)
from notebook_platform.orchestration.context.run_context import RunContext
from notebook_platform.orchestration.context.task_context import TaskContext
from notebook_platform.orchestration.features import loop_outputs, managed_outputs, table_writes
from notebook_platform.orchestration.run_launcher import is_resumable
from notebook_platform.orchestration.runs import recovery
from notebook_platform.orchestration.state.attempt_records import record_metadata, summary_metadata
from notebook_platform.orchestration.state.history import (
    History,
    asset_metadata,
    link_metadata,
    task_metadata,
)
from notebook_platform.orchestration.state.materializations import materializations
from notebook_platform.orchestration.state.ownership import is_own
from notebook_platform.orchestration.state.redacted_events import redact_log, redact_stored_events
from notebook_platform.orchestration.state.results import TaskResult
from notebook_platform.orchestration.tasks import loop
from notebook_platform.orchestration.tasks.outcomes import outcome_of, result_line, result_of
from notebook_platform.orchestration.tasks.retries import should_retry
from notebook_platform.orchestration.tasks.runners import run_task, runner_of
from notebook_platform.registry.models.workflow import Task
from notebook_platform.registry.names import safe_name, settings_key
from notebook_platform.registry.states import TaskState

TASK_OUTPUT = "task"

inherited: dict[tuple[str, str], tuple[RunContext, History]] = {}
"""The context and history that a forked step gets from its run worker, by run id and workflow."""


def task_key(workflow: str, task: str) -> dg.AssetKey:
    return dg.AssetKey([safe_name(workflow), safe_name(task)])


def execute_task(
    dagster: dg.AssetExecutionContext, loaded: LoadedWorkflow, task: Task
) -> Iterator[Any]:
    cancel = threading.Event()
    _stop_on_signals(cancel)
    run_context, history = _context_and_history(dagster, loaded)
    redactor = redactor_of(run_context.project)
    redact_stored_events(dagster.instance, redactor)
    redact_log(dagster.log, redactor)
    context = _task_context(dagster, run_context, history, task, cancel)
    workflow, outcome = run_context.workflow.name, Outcome()
    asset = task_key(workflow, task.name)
    started = history.task(workflow, task.name).started or context.started
    try:
        context.folder.mkdir(parents=True, exist_ok=True)
        allocator = getattr(dagster.resources, settings_key(loaded.workflow.name))
        with allocator.allocate(dagster) as grant, managed_outputs.staged(context) as staging:
            context = replace(context, grant=grant)
            outcome = loop.run(context) if task.for_each else run_task(context)
            if outcome.error_code is None and cancel.is_set():
                outcome.error_code, outcome.message = ErrorCode.CANCELED, "it was canceled"
            if outcome.error_code is None and task.outputs:
                recovery.announce(context, _result(context, outcome, started), asset)
                with loop_outputs.kept_until_decided(context):
                    yield from staging.publish(outcome)
    except Exception as error:
        history.refresh()
        if recovery.report_commit(
            run_context.project, history, workflow, task.name, context.attempt
        ):
            dagster.log.warning(f"After {task.name} had published: {outcome_of(error).message}")
            return
        failure = outcome_of(error)
        outcome.error_code, outcome.message = failure.error_code, failure.message
        outcome.traceback = failure.traceback

    # "From failure" repeats a step that has ever failed in its run, even if it then succeeded.
    if is_cut_short := bool(outcome.error_code) and cancel.is_set() and _may_resume(history):
        outcome.error_code, outcome.message = ErrorCode.CANCELED, "it was told to stop"
    result = _result(context, outcome, started)
    stored = task_metadata(result, dagster.run, is_final=False) | record_metadata(context.folder)
    report_from_step(dagster, result_line(task, result), stored)
    if outcome.error_code is None:
        metadata = asset_metadata(result, dagster.run) | summary_metadata(context.folder)
        if TASK_OUTPUT in dagster.op_execution_context.selected_output_names:
            has_value = runner_of(task).outputs_notebook(task)
            value = outcome.notebook.read_bytes() if outcome.notebook and has_value else None
            yield dg.Output(value, TASK_OUTPUT, metadata=metadata)
        else:
            yield dg.AssetMaterialization(
                asset, metadata=metadata, partition=run_context.partition_key
            )
        table_writes.keep(context)
        return
    description = "\n\n".join(filter(None, (result_line(task, result), result.traceback)))
    failure_event = dg.Failure(description, link_metadata(result, dagster.run), allow_retries=False)
    counted = history.counted_attempts(workflow, task.name, context.attempt)
    is_asked = is_cut_short or counted <= outcome.retries_asked
    if is_asked or should_retry(task, outcome.error_code, counted):
        raise dg.RetryRequested(
            context.attempt, outcome.retry_delay_asked or task.retry_delay
        ) from failure_event
    raise failure_event


def _may_resume(history: History) -> bool:
    """Returns whether the run may be resumed, since neither a cancel nor a timeout stops it."""
    if not is_resumable(history.run):
        return False
    history.refresh()
    run = history.instance.get_run_by_id(history.run.run_id)
    return run is not None and run.status is dg.DagsterRunStatus.STARTED and not history.is_stopping


def _result(context: TaskContext, outcome: Outcome, started: datetime) -> TaskResult:
    result = result_of(outcome, context.run.run_id, context.attempt, context.executions)
    result.started = started
    return result


def _stop_on_signals(cancel: threading.Event) -> None:
    # Dagster would raise at an arbitrary line, with the kernel alive and the notebook half saved.
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: cancel.set())


def _context_and_history(
    dagster: dg.AssetExecutionContext, loaded: LoadedWorkflow
) -> tuple[RunContext, History]:
    if known := inherited.get((dagster.run.run_id, loaded.workflow.name)):
        return known
    history = History(dagster.instance, dagster.run)
    if loaded.workflow.name not in history.workflows:
        raise dg.Failure(
            "Tasks run only under Notebook Platform's executor, which applies their run "
            "conditions. Use execute_job, not execute_in_process or materialize."
        )
    run_context = run_context_of(dagster.instance, dagster.run, loaded.project, loaded.workflow)
    return with_parameters(run_context), history


def _task_context(
    dagster: dg.AssetExecutionContext,
    run_context: RunContext,
    history: History,
    task: Task,
    cancel: threading.Event,
) -> TaskContext:
    workflow, attempt = run_context.workflow, dagster.retry_number + 1
    before = history.before(workflow.name, task.name)
    previous = history.task(workflow.name, task.name) if attempt > 1 else before
    if previous and not previous.output:
        # A repair that ended before it reached the task must not hide its work, as a child's run.
        output = history.unfinished_output(workflow.name, task.name)
        previous = previous.model_copy(update={"output": output})
    return TaskContext(
        dagster=dagster,
        run=run_context,
        task=task,
        attempt=attempt,
        started=datetime.now(UTC),
        folder=run_context.project.attempt_folder(
            run_context.run_id, workflow.name, task.name, attempt
        ),
        upstream=upstream_results(run_context, history, task),
        previous=previous,
        cancel=cancel,
        earlier_executions=before.executions if before else 0,
    )


def upstream_results(
    run_context: RunContext, history: History, task: Task, as_of: datetime | None = None
) -> dict[str, TaskResult]:
    """Returns the results of a task's ancestors, as an attempt gets them now or did then."""
    workflow = run_context.workflow
    upstream = {name: history.task(workflow.name, name) for name in workflow.ancestors(task.name)}
    for name, result in upstream.items():
        if result.error_code is ErrorCode.NOT_SELECTED:
            upstream[name] = _last_success(run_context, history, name, as_of) or result
    return upstream


def _last_success(
    run_context: RunContext, history: History, task: str, as_of: datetime | None
) -> TaskResult | None:
    """Returns the last success of a task that the run left out."""
    # It must be of the same window and environment, or its values would describe other data.
    name, partition = run_context.workflow.name, run_context.partition_key
    for record in materializations(run_context.instance, task_key(name, task), partition):
        if as_of and record.timestamp > as_of.timestamp():
            continue
        if (run := run_context.instance.get_run_by_id(record.run_id)) and is_own(
            run_context.project, run
        ):
            past = History(run_context.instance, run)
            then, result = past.workflows.get(name), past.task(name, task)
            is_alike = then and then.environment == history.workflows[name].environment
            if is_alike and result.state is TaskState.SUCCESS:
                return result
    return None
