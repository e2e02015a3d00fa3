"""Decides which of a workflow's tasks in a run start, wait, retry or never run."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path

import dagster as dg

from notebook_platform.base.errors import ErrorCode, TaskError
from notebook_platform.dagster_compat.outages import is_outage
from notebook_platform.dagster_compat.plan import GatedPlan
from notebook_platform.execution.attempt import NOTEBOOK_FILE, Outcome
from notebook_platform.orchestration.context.progress import Progress, current_progress
from notebook_platform.orchestration.context.run_config import (
    LoadedWorkflow,
    run_context_of,
    with_parameters,
)
from notebook_platform.orchestration.features.observers import Observers
from notebook_platform.orchestration.run_launcher import is_resumable
from notebook_platform.orchestration.runs.dead_workers import close_abandoned_runs
from notebook_platform.orchestration.runs.recovery import recover
from notebook_platform.orchestration.runs.repair_checks import check_kept
from notebook_platform.orchestration.state.history import History, WorkflowRecord, task_metadata
from notebook_platform.orchestration.state.results import TaskResult
from notebook_platform.orchestration.tasks.outcomes import outcome_of, result_line, result_of
from notebook_platform.orchestration.tasks.retries import should_retry
from notebook_platform.registry.conditions import Decision, Standing, decide_task
from notebook_platform.registry.names import step_key
from notebook_platform.registry.states import TaskState

_DEAD_WORKER_SECONDS = 5


class TaskScheduler:
    def __init__(
        self,
        loaded: LoadedWorkflow,
        planned: Collection[str],
        plan: GatedPlan,
        history: History,
        read_events: Callable[[], None],
    ) -> None:
        self.workflow = workflow = loaded.workflow
        self._plan, self._history, self._read_events = plan, history, read_events
        self._progress = current_progress.get() or Progress()
        keyed = {step_key(workflow.name, task.name): task for task in workflow.ordered_tasks}
        self.tasks = {key: task for key, task in keyed.items() if key in planned}
        self._key_of = {task.name: key for key, task in keyed.items()}
        self._undecided = dict(self.tasks)
        self._to_decide = dict.fromkeys(self.tasks)
        self._ready: dict[str, float] = {}
        """Tasks whose condition is met, with the time before which they may not start."""
        self._delays: dict[str, float] = {}
        """That time for each task whose retry was waiting when an earlier worker stopped."""
        self._running: set[str] = set()
        self._attempts: dict[str, int] = defaultdict(int)
        self._waits: dict[str | None, str] = {}
        self._after_failure: set[str] = set()
        self._dependants: dict[str, list[str]] = defaultdict(list)
        for key in self.tasks:
            for upstream in plan.upstream_steps[key]:
                self._dependants[upstream].append(key)
        self._deadline: float | None = None
        self._has_left_queue = False
        self._next_dead_worker_check = 0.0
        self.stopped_by: Outcome | None = None

        self._record = WorkflowRecord(
            workflow=workflow.name,
            root=str(loaded.project.root),
            tasks=list(workflow.task_by_name),
            not_planned=[task.name for key, task in keyed.items() if key not in planned],
        )
        self.run_context = run_context_of(history.instance, history.run, loaded.project, workflow)
        self._start_error: Exception | None = None
        try:
            if loaded.error:
                raise TaskError(ErrorCode.INVALID_WORKFLOW, loaded.error)
            self.run_context = with_parameters(self.run_context)
            window = self.run_context.window
            place = {
                "environment": self.run_context.environment.name,
                "window": window and f"{window.start.isoformat()} to {window.end.isoformat()}",
            }
            record = self._record.model_copy(update=place)
            check_kept(history, workflow, record)
            self._record = record
        except Exception as error:
            self._start_error = error
        if earlier := history.workflows.get(workflow.name):
            self._record.started = earlier.started
        parameters = self.run_context.parameters
        self._record.parameters = {name: one.text for name, one in parameters.items()}
        self.observers = Observers(self.run_context, plan.context.log)
        self._progress.run_created(self.run_context)

    def folder(self, key: str) -> Path:
        """Returns the folder of a task's latest attempt."""
        names = (self.run_context.run_id, self.workflow.name, self.tasks[key].name)
        return self.run_context.project.attempt_folder(*names, self._attempts[key])

    def resume(self, ends: Mapping[str, dg.DagsterEvent]) -> Iterator[dg.DagsterEvent]:
        """Keeps the tasks that ended under an earlier worker, and yields their steps' ends."""
        for key in self.tasks:
            result = self._result(key)
            self._attempts[key] = result.attempts
            if not result.state.is_final or result.state is TaskState.CANCELED:
                self._plan.count_attempts(key, result.attempts)
                if result.ended and result.error_code not in (None, ErrorCode.CANCELED):
                    waited = (datetime.now(UTC) - result.ended).total_seconds()
                    self._delays[key] = time.monotonic() + self.tasks[key].retry_delay - waited
                continue
            self._note_failure_upstream(key)
            if key in ends:
                self._plan.begin(key)
                self._plan.end(ends[key])
                self._task_ended(key)
                yield ends[key]
            else:
                self._pass_over(key, result.state)

    def interrupt(self, key: str) -> None:
        """Leaves a task whose attempt was stopped open for the run's next worker."""
        if self._result(key).state is not TaskState.SUCCESS:
            outcome = Outcome(ErrorCode.CANCELED, "the run's worker was stopped")
            outcome.notebook = self._notebook(key)
            self._fail(key, outcome, retries=True)

    def reconsider(self) -> None:
        """Rechecks the tasks that wait for steps outside the workflow, which end unannounced."""
        for upstream in self._dependants.keys() - self.tasks.keys():
            self._to_decide.update(dict.fromkeys(self._dependants[upstream]))

    def startable(self) -> Iterator[str]:
        """Applies the run conditions, and yields each task whose attempt must start now."""
        if self.stopped_by or not (self._has_left_queue or self._leave_queue()):
            return
        if self.stop_if_late():
            return
        self._decide()
        limit, project = self.workflow.max_concurrent_tasks, self.run_context.project
        for key, not_before in list(self._ready.items()):
            if len(self._running) >= (limit or project.platform.limits.max_concurrent_tasks):
                break
            if not_before <= time.monotonic() and self._try_begin(key):
                yield key
        self._decide()

    def stop_if_late(self) -> bool:
        """Applies the workflow's timeout, and returns whether it has passed."""
        is_late = self._deadline is not None and time.monotonic() > self._deadline
        if is_late:
            message = f"the run passed its timeout of {self.workflow.timeout:g} seconds"
            self.stop(Outcome(ErrorCode.TIMEOUT, message))
        return is_late

    @property
    def is_over(self) -> bool:
        return not (self._undecided or self._ready or self._running)

    @property
    def can_decide(self) -> bool:
        """Whether `startable` has a run condition to apply right away."""
        return bool(self._to_decide and self._has_left_queue and not self.stopped_by)

    def attempt_launched(self, key: str) -> None:
        task, number = self.tasks[key], self._attempts[key]
        self._progress.attempt_started(task.name, number, self.folder(key))
        self.observers.tell(lambda observer: observer.attempt_started(task, number))

    def recovered(self, key: str) -> dg.DagsterEvent | None:
        """Returns the success of a step that did not report one, if its attempt has published."""
        place = (self.workflow.name, self.tasks[key].name, self._attempts[key])
        success = recover(self.run_context.project, self._history, *place)
        self._read_events()
        return success

    def attempt_ended(self, key: str, event: dg.DagsterEvent | Exception) -> None:
        """Ends or retries a task, given its step's last event or else its worker's error."""
        task, cause = self.tasks[key], self.stopped_by
        self._running.remove(key)
        self.observers.tell(lambda observer: observer.attempt_ended(task))
        if isinstance(event, Exception):
            outcome = outcome_of(event)
            outcome.notebook = self._notebook(key)
            if cause:
                outcome.error_code, outcome.message = cause.error_code, cause.message
            names = (self.workflow.name, task.name)
            counted = self._history.counted_attempts(*names, self._attempts[key])
            retries = should_retry(task, outcome.error_code, counted)
            event = self._fail(key, outcome, retries=retries and not cause)
        elif event.is_step_up_for_retry and self._result(key).error_code is ErrorCode.CANCELED:
            # The step expected its run to be resumed, but it alone was told to stop.
            stop = cause or Outcome(ErrorCode.CANCELED, "it was canceled")
            outcome = Outcome(stop.error_code, stop.message, notebook=self._notebook(key))
            event = self._fail(key, outcome, retries=False)
        elif cause and self._result(key).error_code is ErrorCode.CANCELED:
            # The step knew only that it was told to stop, not why.
            if (code := cause.error_code) is not ErrorCode.CANCELED:
                self._amend(key, state=TaskState.FAILED, error_code=code, message=cause.message)
        elif event.is_step_failure and not self._result(key).notebook and self._notebook(key):
            # A step whose IO manager failed had no chance to report its notebook.
            self._amend(key, notebook=str(self._notebook(key)))
        self._plan.end(event)
        if not event.is_step_up_for_retry:
            self._task_ended(key)
        elif cause:
            self._abort(key, cause)
        else:
            delay = event.step_retry_data.seconds_to_wait or task.retry_delay
            self._ready[key] = time.monotonic() + delay
            self._progress.attempt_failed(task.name, self._result(key))

    def stop(self, cause: Outcome) -> None:
        """Ends the tasks that are not running. The executor stops the workers of the rest."""
        if self.stopped_by or self.is_over:
            return
        self.stopped_by = cause
        self._record.message = cause.message
        self._report_record(f"Stopping: {cause.message}.")
        for key in [*self._ready, *self._undecided]:
            self._abort(key, cause)

    def _leave_queue(self) -> bool:
        try:
            if start_error := self._start_error or self.observers.error:
                raise start_error
            if reason := self.observers.hold(lambda observer: observer.hold_run()):
                if self._note_wait(None, reason):
                    self._report_record(f"Queued: {reason}")
                # A run that is ahead in the queue may have lost its worker.
                if time.monotonic() >= self._next_dead_worker_check:
                    close_abandoned_runs(self.run_context.project, self.run_context.instance)
                    self._next_dead_worker_check = time.monotonic() + _DEAD_WORKER_SECONDS
                return False
            self._start()
            for observer in self.observers.all:
                observer.run_started()
        except Exception as error:
            if is_outage(error) and is_resumable(self._history.run):
                raise
            self._start()
            for key in list(self._undecided):
                self._fail_idle(key, outcome_of(error))
        return True

    def _start(self) -> None:
        if self._has_left_queue:
            return
        self._has_left_queue = True
        verb, now = "Resuming" if self._record.started else "Starting", datetime.now(UTC)
        self._record.started = self._record.started or now
        if self.workflow.timeout:
            used = (now - self._record.started).total_seconds()
            self._deadline = time.monotonic() + self.workflow.timeout - used
        self._report_record(f"{verb} {self.workflow.name}.")

    def _decide(self) -> None:
        while self._to_decide:
            key = next(iter(self._to_decide))
            del self._to_decide[key]
            decision = self._decision(key) if key in self._undecided else None
            if decision is None or decision.state is TaskState.PENDING:
                continue
            del self._undecided[key]
            self._note_failure_upstream(key)
            if decision.state is TaskState.RUNNING:
                self._ready[key] = self._delays.pop(key, 0)
                continue
            self._report_not_run(key, decision.state, decision.error_code, decision.reason)
            self._pass_over(key, decision.state)

    def _pass_over(self, key: str, state: TaskState) -> None:
        # Dagster's re-execution keeps a skipped step, and a repair could change this decision.
        if key in self._after_failure or state is TaskState.UPSTREAM_FAILED:
            self._plan.leave(key)
        else:
            self._plan.skip(key)
        self._task_ended(key)

    def _note_failure_upstream(self, key: str) -> None:
        upstreams = self._plan.upstream_steps[key]
        if any(self._plan.has_failed(one) or one in self._after_failure for one in upstreams):
            self._after_failure.add(key)

    def _decision(self, key: str) -> Decision | None:
        task, plan = self.tasks[key], self._plan
        # A selection of assets can put the producer of an input into the same run.
        for other in plan.upstream_steps[key] - self.tasks.keys():
            if not plan.has_ended(other):
                return None
            if plan.has_failed(other):
                reason = f"{other}, which writes its input, did not succeed"
                return Decision(TaskState.UPSTREAM_FAILED, reason, ErrorCode.UPSTREAM_FAILED)
        standings = {}
        for name in task.upstreams:
            result, upstream = self._history.task(self.workflow.name, name), self._key_of[name]
            if upstream in self.tasks and not plan.has_ended(upstream):
                standings[name] = Standing(TaskState.PENDING)
            elif result.error_code is not ErrorCode.NOT_SELECTED:
                outcome = result.output.get("outcome")
                standings[name] = Standing(result.state, result.error_code, outcome)
        return decide_task(self.workflow, task, standings)

    def _try_begin(self, key: str) -> bool:
        task = self.tasks[key]
        try:
            reason = self.observers.hold(lambda observer: observer.hold_task(task))
        except Exception as error:
            self._fail_idle(key, outcome_of(error))
            return False
        if reason:
            if self._note_wait(key, reason):
                self._plan.report(key, f"{task.name} waits: {reason}", {})
            return False
        del self._ready[key]
        self._attempts[key] += 1
        self._running.add(key)
        self._plan.begin(key)
        return True

    def _note_wait(self, key: str | None, reason: str) -> bool:
        is_new = self._waits.get(key) != reason
        if is_new:
            self._waits[key] = reason
            self._progress.waiting(self.tasks[key].name if key else None, reason)
        return is_new

    def _fail_idle(self, key: str, outcome: Outcome) -> None:
        """Fails a task that is not running."""
        self._plan.begin(key)
        self._plan.end(self._fail(key, outcome, retries=False))
        self._task_ended(key)

    def _abort(self, key: str, cause: Outcome) -> None:
        if self._attempts[key]:
            self._fail_idle(key, cause)
            return
        self._report_not_run(key, TaskState.CANCELED, cause.error_code, str(cause.message))
        self._plan.leave(key)
        self._task_ended(key)

    def _fail(self, key: str, outcome: Outcome, *, retries: bool) -> dg.DagsterEvent:
        task, last = self.tasks[key], self._result(key)
        attempts = self._attempts[key]
        result = result_of(outcome, self.run_context.run_id, attempts, self._executions(key))
        result.started, result.output = last.started, last.output
        result.notebook = result.notebook or last.notebook
        self._report(key, result, is_final=False)
        event = self._plan.report_failure(key, result_line(task, result), retries=retries)
        self._read_events()
        return event

    def _amend(self, key: str, **changes: object) -> None:
        """Corrects the result that a step reported."""
        self._report(key, self._result(key).model_copy(update=changes), is_final=True)

    def _notebook(self, key: str) -> Path | None:
        notebook = self.folder(key) / NOTEBOOK_FILE
        return notebook if notebook.exists() else None

    def _report_not_run(
        self, key: str, state: TaskState, code: ErrorCode | None, reason: str
    ) -> None:
        result = TaskResult(state=state, error_code=code, message=reason)
        result.run_id, result.executions = self.run_context.run_id, self._executions(key)
        self._report(key, result, is_final=True)

    def _executions(self, key: str) -> int:
        before = self._history.before(self.workflow.name, self.tasks[key].name)
        return self._attempts[key] + (before.executions if before else 0)

    def _report(self, key: str, result: TaskResult, *, is_final: bool) -> None:
        metadata = task_metadata(result, self._history.run, is_final=is_final)
        self._plan.report(key, result_line(self.tasks[key], result), metadata)
        self._read_events()

    def _report_record(self, message: str) -> None:
        self._plan.report(None, message, self._record.metadata())
        self._read_events()

    def _result(self, key: str) -> TaskResult:
        return self._history.task(self.workflow.name, self.tasks[key].name)

    def _task_ended(self, key: str) -> None:
        task, result = self.tasks[key], self._result(key)
        self._ready.pop(key, None)
        self._undecided.pop(key, None)
        self._to_decide.update(dict.fromkeys(self._dependants[key]))
        self._progress.task_ended(task.name, result)
        self.observers.tell(lambda observer: observer.task_ended(task, result))
        if self.is_over:
            self.observers.tell(lambda observer: observer.tasks_ended())
