"""Reads what became of a run from Dagster's event log, which is the only record of it.

Beside Dagster's own step events, the log holds engine events with a JSON record: one about each
workflow in the run, one for each attempt or decision of a task, and one before a task publishes.
"""

from collections.abc import Mapping
from datetime import UTC, datetime
from functools import cached_property
from typing import Any
from urllib.parse import urlencode

import dagster as dg
from pydantic import BaseModel

from notebook_platform.base.errors import ErrorCode, NbpError
from notebook_platform.dagster_compat.runs import root_cause
from notebook_platform.orchestration.state import tags
from notebook_platform.orchestration.state.identity import rebased
from notebook_platform.orchestration.state.instance import LOCATION_NAME
from notebook_platform.orchestration.state.read_from import source_in
from notebook_platform.orchestration.state.records import (
    as_record,
    for_display,
    from_record,
)
from notebook_platform.orchestration.state.results import RunResult, TaskResult
from notebook_platform.orchestration.state.scratch_runs import data_name
from notebook_platform.registry.names import step_key
from notebook_platform.registry.states import RunState, TaskState

NOTEBOOK_FILE_LABEL = "Notebook file"
ANNOUNCEMENT = "nbp publishing"
WORKFLOW_RECORD = "nbp workflow"
TASK_RECORD = "nbp result"
ITERATION_RECORD = "nbp iteration"
_Kind = dg.DagsterEventType
_READ_KINDS = {
    _Kind.ENGINE_EVENT,
    _Kind.STEP_START,
    _Kind.STEP_RESTARTED,
    _Kind.STEP_OUTPUT,
    _Kind.STEP_SUCCESS,
    _Kind.STEP_FAILURE,
    _Kind.STEP_UP_FOR_RETRY,
    _Kind.RESOURCE_INIT_FAILURE,
    _Kind.RUN_START,
    _Kind.RUN_FAILURE,
}
_DAGSTER_ERRORS: dict[str | None, ErrorCode] = {
    "DagsterExecutionHandleOutputError": ErrorCode.OUTPUT_ERROR,
    "DagsterExecutionInterruptedError": ErrorCode.CANCELED,
}
_NOT_SELECTED = TaskResult(
    state=TaskState.EXCLUDED, error_code=ErrorCode.NOT_SELECTED, message="it was not selected"
)


class WorkflowRecord(BaseModel):
    """One workflow's facts in a run. A later record for it replaces the earlier one."""

    workflow: str
    tasks: list[str]
    root: str | None = None
    """The project's folder, which changes if it is moved while the run waits to be resumed."""
    not_planned: list[str] = []
    parameters: dict[str, str] = {}
    environment: str | None = None
    window: str | None = None
    """The window's bounds, in words."""
    started: datetime | None = None
    """When the workflow started, or `None` while the run waits in the queue."""
    message: str | None = None

    def metadata(self) -> dict[str, Any]:
        return {WORKFLOW_RECORD: as_record(self.model_dump(mode="json"))}


def task_metadata(result: TaskResult, run: dg.DagsterRun, *, is_final: bool) -> dict[str, Any]:
    """Returns a task's result as event metadata. A step's own is final once Dagster agrees."""
    record = {"final": is_final, **result.model_dump(mode="json", exclude_defaults=True)}
    return {**link_metadata(result, run), **_tables(result), TASK_RECORD: as_record(record)}


def link_metadata(result: TaskResult, run: dg.DagsterRun) -> dict[str, Any]:
    links = {"Executed notebook": notebook_url(result.notebook, run)} if result.notebook else {}
    return {label: dg.MetadataValue.url(url) for label, url in (links | result.links).items()}


def _tables(result: TaskResult) -> dict[str, str]:
    used = {"Tables read": result.tables_read, "Tables written": result.tables_written}
    return {label: ", ".join(names) for label, names in used.items() if names}


def asset_metadata(result: TaskResult, run: dg.DagsterRun) -> dict[str, Any]:
    """Returns the metadata of the materialization of a task's own asset."""
    metadata = link_metadata(result, run) | _tables(result)
    if result.notebook:
        metadata[NOTEBOOK_FILE_LABEL] = dg.MetadataValue.notebook(result.notebook)
    if result.values:
        metadata["Task values"] = for_display(result.values)
    if result.started and result.ended:
        metadata["Seconds"] = round((result.ended - result.started).total_seconds(), 3)
    return metadata


def notebook_url(path: str, run: dg.DagsterRun) -> str:
    location = run.remote_job_origin.location_name if run.remote_job_origin else LOCATION_NAME
    return f"/notebook?{urlencode({'path': path, 'repoLocName': location})}"


class History:
    """A run's results so far. `refresh` reads only what is new."""

    def __init__(self, instance: dg.DagsterInstance, run: dg.DagsterRun) -> None:
        self.instance = instance
        self.run = run
        self.workflows: dict[str, WorkflowRecord] = {}
        self.announcements: dict[str, Any] = {}
        """The record of what each step last set out to publish."""
        self._by_step: dict[str, TaskResult] = {}
        self._cut_short: set[tuple[str, int]] = set()
        self._unplanned: set[str] = set()
        self._failure: str | None = None
        self._cursor: str | None = None
        self.refresh()

    def refresh(self) -> list[dg.DagsterEvent]:
        found = self.instance.get_records_for_run(
            self.run.run_id, self._cursor, of_type=_READ_KINDS
        )
        self._cursor = found.cursor
        events = []
        for record in found.records:
            events.append(record.event_log_entry.get_dagster_event())
            self._apply(events[-1], datetime.fromtimestamp(record.timestamp, UTC))
        return events

    @cached_property
    def earlier(self) -> "History | None":
        """The history of the run that this one repairs."""
        parent = self.run.parent_run_id and self.instance.get_run_by_id(self.run.parent_run_id)
        return History(self.instance, parent) if parent else None

    @property
    def run_ids(self) -> list[str]:
        """The ids of this run and of those that it repairs."""
        return [self.run.run_id, *(self.earlier.run_ids if self.earlier else ())]

    @property
    def is_stopping(self) -> bool:
        """Whether the executor has begun to stop a workflow, for a cancel or a timeout."""
        return any(record.message for record in self.workflows.values())

    def task(self, workflow: str, task: str) -> TaskResult:
        """Returns a task's result in this run or, where a repair kept it, in an earlier one."""
        key = step_key(workflow, task)
        if key in self._unplanned:
            return self.before(workflow, task) or _NOT_SELECTED
        return self._by_step.get(key) or TaskResult()

    def counted_attempts(self, workflow: str, task: str, attempts: int) -> int:
        """Returns how many attempts count against `retries`. One that a stop cut short does not."""
        return attempts - sum(key == step_key(workflow, task) for key, _ in self._cut_short)

    def _repaired(self, workflow: str) -> "History | None":
        """Returns the history of the latest earlier run that included the workflow."""
        earlier = self.earlier
        while earlier and workflow not in earlier.workflows:
            earlier = earlier.earlier
        return earlier

    def unfinished_output(self, workflow: str, task: str) -> dict[str, Any]:
        """Returns the task's latest `output` in the repaired runs since its last success."""
        history: History | None = self
        while history and (before := history.before(workflow, task)):
            if before.state is TaskState.SUCCESS:
                break
            if before.output:
                return before.output
            history = history._repaired(workflow)
        return {}

    def before(self, workflow: str, task: str) -> TaskResult | None:
        """Returns a task's result as the repaired run left it."""
        earlier = self._repaired(workflow)
        if earlier is None or task not in earlier.workflows[workflow].tasks:
            return None
        result = _closed(earlier.task(workflow, task), earlier.run.status)
        former, root = (run.tags.get(tags.PROJECT) for run in (earlier.run, self.run))
        return relocated(result, [former], root) if former and root and former != root else result

    def result(self, status: dg.DagsterRunStatus) -> RunResult:
        """Returns the run's result, given the status that Dagster has recorded or is about to."""
        record = self.instance.get_run_record_by_id(self.run.run_id)
        if record is None:
            raise NbpError(f"The run {self.run.run_id} has been deleted.")
        end = record.end_time
        ended = datetime.fromtimestamp(end, UTC) if end else datetime.now(UTC)
        workflows = list(self.workflows.values())
        tasks = {}
        for one in workflows:
            prefix = f"{one.workflow}." if len(workflows) > 1 else ""
            for name in one.tasks:
                tasks[prefix + name] = _closed(self.task(one.workflow, name), status)
        started = min((one.started for one in workflows if one.started), default=None)
        message = next((one.message for one in workflows if one.message), None)
        is_unexplained = status is dg.DagsterRunStatus.FAILURE and not any(
            result.state is TaskState.FAILED for result in tasks.values()
        )
        return RunResult(
            run_id=self.run.run_id,
            workflow=", ".join(self.workflows)
            or self.run.tags.get(tags.WORKFLOW, self.run.job_name),
            state=_run_state(status, tasks, has_started=started is not None),
            message=message or (self._failure if is_unexplained else None),
            created=record.create_timestamp,
            started=started,
            ended=ended if status in _FINAL_STATES else None,
            repairs=self.run.parent_run_id,
            window=self.run.tags.get(tags.PARTITION),
            scratch=data_name(self.instance, self.run),
            parameters={name: text for one in workflows for name, text in one.parameters.items()},
            commits=tags.recorded_commits(record.dagster_run.tags),
            tasks=tasks,
            workflows=list(self.workflows),
        )

    def _apply(self, event: dg.DagsterEvent, time: datetime) -> None:
        if event.event_type is _Kind.RUN_START:
            self._cut_short.update(
                (key, result.attempts)
                for key, result in self._by_step.items()
                if result.state in (TaskState.RUNNING, TaskState.CANCELED)
                and result.error_code in (None, ErrorCode.CANCELED)
                and result.attempts
            )
        elif event.event_type is _Kind.RUN_FAILURE:
            error = getattr(event.event_specific_data, "error", None)
            self._failure = error.message.strip() if error else self._failure or event.message
        elif event.is_engine_event and not event.step_key and event.engine_event_data.error:
            # Dagster follows this with a failure that gives no cause, as when a job cannot load.
            self._failure = _why_not_started(event)
        metadata = event.engine_event_data.metadata if event.is_engine_event else {}
        if WORKFLOW_RECORD in metadata:
            stored = from_record(metadata[WORKFLOW_RECORD], self.run.run_id)
            record = WorkflowRecord.model_validate(stored)
            earlier = self.workflows.get(record.workflow)
            if earlier and earlier.root and record.root and earlier.root != record.root:
                for key, result in self._by_step.items():
                    self._by_step[key] = relocated(result, [earlier.root], record.root)
            self.workflows[record.workflow] = record
            self._unplanned.update(step_key(record.workflow, name) for name in record.not_planned)
        elif event.step_key and ANNOUNCEMENT in metadata:
            self.announcements[event.step_key] = metadata[ANNOUNCEMENT]
        elif event.step_key:
            before = self._by_step.get(event.step_key) or TaskResult(run_id=self.run.run_id)
            self._by_step[event.step_key] = _with_event(before, event, metadata, time)


def relocated(result: TaskResult, former: list[str], root: str) -> TaskResult:
    """Returns a result whose paths lead into the folder that its project has been moved to."""
    paths = result.model_dump(include={"notebook", "outputs", "output", "values", "exit_value"})
    return result.model_copy(update=rebased(paths, former, root))


def _why_not_started(event: dg.DagsterEvent) -> str:
    error = event.engine_event_data.error
    assert error
    cause = error.message.strip()
    if error.cls_name in ("DagsterInvalidConfigError", "DagsterInvalidSubsetError"):
        # Dagster calls these a framework error, and prints the whole schema.
        shown = " ".join(cause.split())[:400]
        return f"The workflow changed after this run was launched. Launch it again. ({shown})"
    return f"{event.message} {cause}"


def _with_event(
    result: TaskResult, event: dg.DagsterEvent, metadata: Mapping[str, Any], time: datetime
) -> TaskResult:
    if TASK_RECORD in metadata:
        record = from_record(metadata[TASK_RECORD], str(result.run_id))
        state = {} if record["final"] else {"state": TaskState.RUNNING}
        return TaskResult.model_validate({"read_from": result.read_from, **record, **state})
    if source := source_in(metadata, str(result.run_id)):
        return result.model_copy(update={"read_from": result.read_from | source})
    if event.event_type in (_Kind.STEP_START, _Kind.STEP_RESTARTED):
        return TaskResult(
            state=TaskState.RUNNING,
            attempts=result.attempts + 1,
            executions=result.executions + 1,
            started=result.started or time,
            output=result.output,
            run_id=result.run_id,
        )
    if event.is_step_success:
        return result.model_copy(update={"state": TaskState.SUCCESS, "ended": result.ended or time})
    if event.is_step_failure:
        update: dict[str, Any] = {}
        if (code := result.error_code) is None:
            # The step failed outside the task's own code, as when an IO manager raises.
            error = event.step_failure_data.error
            code = _DAGSTER_ERRORS.get(error.cls_name if error else None, ErrorCode.INTERNAL_ERROR)
            message = root_cause(error) if error else event.message
            update = {"error_code": code, "message": message}
        update["state"] = TaskState.CANCELED if code is ErrorCode.CANCELED else TaskState.FAILED
        return result.model_copy(update={**update, "ended": result.ended or time})
    return result


_FINAL_STATES = {
    dg.DagsterRunStatus.SUCCESS: RunState.SUCCESS,
    dg.DagsterRunStatus.FAILURE: RunState.FAILED,
    dg.DagsterRunStatus.CANCELED: RunState.CANCELED,
}


def _closed(result: TaskResult, status: dg.DagsterRunStatus) -> TaskResult:
    """Returns a result that is final if the run has ended, even if its worker never said so."""
    if result.state.is_final or status not in _FINAL_STATES:
        return result
    update: dict[str, Any] = {
        "state": TaskState.CANCELED,
        "error_code": ErrorCode.CANCELED,
        "message": "the run ended before this task did",
    }
    if result.state is TaskState.RUNNING and status is not dg.DagsterRunStatus.CANCELED:
        update |= {"state": TaskState.FAILED, "error_code": ErrorCode.WORKER_DIED}
    return result.model_copy(update=update)


def _run_state(
    status: dg.DagsterRunStatus, tasks: Mapping[str, TaskResult], *, has_started: bool
) -> RunState:
    is_running = has_started and status is not dg.DagsterRunStatus.QUEUED
    state = _FINAL_STATES.get(status, RunState.RUNNING if is_running else RunState.QUEUED)
    # Re-executing a few steps can succeed while a failure that it kept still stands.
    if state is RunState.SUCCESS and any(result.state.is_failure for result in tasks.values()):
        return RunState.FAILED
    return state


def run_result(instance: dg.DagsterInstance, run_id: str) -> RunResult:
    run = instance.get_run_by_id(run_id)
    if run is None:
        raise NbpError(f"There is no run {run_id}. `nbp runs` lists them.")
    # The status is read first: a run that ends in between must not close tasks that are unread.
    return History(instance, run).result(run.status)
