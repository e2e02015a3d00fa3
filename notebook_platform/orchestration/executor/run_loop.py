"""Starts each step's worker when its task may run, and sees it end."""

import gc
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any, NoReturn

import dagster as dg

from notebook_platform.base.errors import ErrorCode
from notebook_platform.dagster_compat import outages, speedups
from notebook_platform.dagster_compat.plan import GatedPlan
from notebook_platform.execution.attempt import Outcome
from notebook_platform.orchestration.context import pinned_workflow
from notebook_platform.orchestration.context.progress import current_progress
from notebook_platform.orchestration.context.run_config import LoadedWorkflow
from notebook_platform.orchestration.executor import pod_worker
from notebook_platform.orchestration.executor.local_worker import (
    STOP_SECONDS,
    LocalWorker,
    can_fork,
)
from notebook_platform.orchestration.executor.task_scheduler import TaskScheduler
from notebook_platform.orchestration.executor.worker import Worker
from notebook_platform.orchestration.run_launcher import is_resumable
from notebook_platform.orchestration.runs import dead_workers
from notebook_platform.orchestration.state import tags
from notebook_platform.orchestration.state.history import History
from notebook_platform.orchestration.tasks import op
from notebook_platform.registry.models.platform import Limits

_POLL_SECONDS = 0.2
_TICK_SECONDS = 1.0
_Status = dg.DagsterRunStatus


@contextmanager
def resumed_after_outage(
    run: dg.DagsterRun, leave: Callable[[], None] = dead_workers.leave_for_resuming
) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if is_resumable(run) and outages.is_outage(error):
            leave()
        raise


def _installation() -> tuple[int, int] | None:
    """Returns what changes when this package is installed again, as in an upgrade."""
    with suppress(FileNotFoundError):
        found = Path(__file__).stat()
        return found.st_ino, found.st_mtime_ns
    return None


class RunLoop:
    def __init__(self, plan: GatedPlan, workflows: list[LoadedWorkflow], planned: set[str]) -> None:
        self._plan, self._context = plan, plan.context
        self._history = History(self._context.instance, self._context.dagster_run)
        self._unsent: list[dg.DagsterEvent] = []
        self._last_events: dict[str, dg.DagsterEvent] = {}
        self._workers: dict[str, Worker] = {}
        self._kill_at: dict[str, float] = {}
        self._next_tick = time.monotonic() + _TICK_SECONDS
        self._is_canceled = self._has_failure = self._is_warm = False
        self._is_resumable = is_resumable(self._context.dagster_run)
        self._installation = _installation()
        self._earlier_ends: dict[str, dg.DagsterEvent] = {}
        self._schedulers = [
            TaskScheduler(loaded, planned, plan, self._history, self._read_events)
            for loaded in workflows
        ]
        self._scheduler_of = {key: one for one in self._schedulers for key in one.tasks}
        steps = plan.upstream_steps
        self._is_mixed = len(self._schedulers) != 1 or len(self._scheduler_of) < len(steps)

    def run(self) -> Iterator[dg.DagsterEvent]:
        status = _Status.FAILURE
        inherited = {
            (self._context.run_id, one.workflow.name): (one.run_context, self._history)
            for one in self._schedulers
        }
        op.inherited.update(inherited)
        try:
            with resumed_after_outage(self._context.dagster_run, self._suspend):
                self._resume()
                self._heed_early_cancel()
                while self._advance():
                    yield from self._take_unsent()
                    self._wait()
                self._read_events()
            yield from self._take_unsent()
            if self._is_canceled:
                run = self._stored_run()
                if run and run.status in (_Status.CANCELING, _Status.CANCELED):
                    status = _Status.CANCELED
                raise dg.DagsterExecutionInterruptedError("The run was stopped.")
            causes = [one.stopped_by.message for one in self._schedulers if one.stopped_by]
            if causes and not self._has_failure:
                raise dg.Failure(causes[0])
            status = _Status.FAILURE if self._has_failure else _Status.SUCCESS
        finally:
            for worker in self._workers.values():
                worker.kill()
            for key in inherited:
                del op.inherited[key]
            result = self._history.result(status)
            for scheduler in self._schedulers:
                scheduler.observers.tell(lambda observer: observer.run_ended(result))

    def _resume(self) -> None:
        """Keeps the results that the run got under an earlier worker."""
        if self._history.workflows:
            self._earlier_ends = self._plan.replay()
            for scheduler in self._schedulers:
                for event in scheduler.resume(self._earlier_ends):
                    self._send(event)

    def _heed_early_cancel(self) -> None:
        """Cancels the run again if its start, or its return to the queue, overwrote that status."""
        instance, kind = self._context.instance, dg.DagsterEventType.RUN_CANCELING
        if instance.all_logs(self._context.run_id, of_type=kind):
            if (run := self._stored_run()) and run.status is _Status.STARTED:
                instance.report_run_canceling(run)
            self._cancel()

    def _advance(self) -> bool:
        """Ends and starts every step that it can, and returns whether the run goes on."""
        # Events are read after the workers are seen gone, so that none of theirs is missed.
        if gone := [key for key, worker in self._workers.items() if worker.is_gone()]:
            self._read_events()
        # A Ctrl-C can itself be what ended a worker that had only just started.
        if self._plan.check_for_interrupts():
            self._interrupt()
        for key in gone:
            self._finish(key)
        if time.monotonic() >= self._next_tick:
            self._tick()
        if self._is_outdated:
            self._hand_over()
        else:
            self._start_steps()
        self._stop_workers()
        return bool(self._workers) if self._is_canceled else not self._plan.is_complete

    @property
    def _is_outdated(self) -> bool:
        return self._is_resumable and _installation() != self._installation

    def _hand_over(self) -> None:
        """Lets the running steps end, and then leaves the run to the new release.

        A step that started now would mix this process's modules with that release's files.
        """
        for scheduler in self._schedulers:
            scheduler.stop_if_late()
        if not (self._workers or self._is_canceled or self._plan.is_complete):
            self._suspend()

    def _start_steps(self) -> None:
        for scheduler in self._schedulers:
            for key in scheduler.startable():
                self._start_task(scheduler, key)
        if self._is_mixed and not self._is_canceled:
            self._start_other_steps()

    def _wait(self) -> None:
        if progress := current_progress.get():
            progress.refresh()
        if self._is_outdated or not any(scheduler.can_decide for scheduler in self._schedulers):
            local = (worker for worker in self._workers.values() if isinstance(worker, LocalWorker))
            ended = wait([one.sentinel for one in local if one.sentinel], _POLL_SECONDS)
            # A process closes its files a moment before its exit can be seen.
            time.sleep(0.001 if ended else 0)

    def _tick(self) -> None:
        self._next_tick = time.monotonic() + _TICK_SECONDS
        # A running task needs no database, so it need not end because that is away.
        with outages.ignored():
            run = self._stored_run()
            if run is None or run.is_finished or run.status is _Status.CANCELING:
                self._cancel()
        for scheduler in self._schedulers:
            scheduler.observers.tell(lambda observer: observer.tick())
            scheduler.reconsider()

    def _interrupt(self) -> None:
        run = self._stored_run()
        # A launched run that nobody canceled was evicted or shut down. It is resumed, or fails.
        if run and run.status is _Status.STARTED:
            if self._is_resumable and not any(one.stopped_by for one in self._schedulers):
                self._suspend()
            is_by_hand = run.tags.get(tags.FROM_CLI) == run.run_id or not run.remote_job_origin
            if is_by_hand:
                self._context.instance.report_run_canceling(run)
        self._cancel()

    def _suspend(self) -> NoReturn:
        """Stops the steps and this process, and leaves the run for another worker."""
        try:
            for worker in self._workers.values():
                worker.stop()
            kill_at = time.monotonic() + STOP_SECONDS
            while left := [worker for worker in self._workers.values() if not worker.is_gone()]:
                time.sleep(_POLL_SECONDS)
                for worker in left if time.monotonic() > kill_at else ():
                    worker.kill()
            self._read_events()
            # The signal may have reached a kernel too, whose death is then not its task's failure.
            for key in self._workers.keys() & self._scheduler_of.keys():
                self._scheduler_of[key].interrupt(key)
        finally:
            dead_workers.leave_for_resuming()

    def _cancel(self) -> None:
        self._is_canceled = True
        for scheduler in self._schedulers:
            scheduler.stop(Outcome(ErrorCode.CANCELED, "the run was canceled"))

    def _stop_workers(self) -> None:
        for key, worker in self._workers.items():
            scheduler = self._scheduler_of.get(key)
            if key in self._kill_at:
                if time.monotonic() > self._kill_at[key]:
                    worker.kill()
                    self._kill_at[key] = time.monotonic() + STOP_SECONDS
            elif self._is_canceled or (scheduler and scheduler.stopped_by):
                self._kill_at[key] = time.monotonic() + STOP_SECONDS
                worker.stop()

    def _start_task(self, scheduler: TaskScheduler, key: str) -> None:
        run_context = scheduler.run_context
        env = pinned_workflow.worker_environment(run_context)
        try:
            context = self._plan.handler_context(key)
            pod = pod_worker.start_pod(run_context, scheduler.tasks[key], context, env)
            self._workers[key] = pod or self._fork(key, scheduler.folder(key), env)
        except Exception as error:
            scheduler.attempt_ended(key, error)
        else:
            scheduler.attempt_launched(key)

    def _fork(self, key: str, *arguments: Any) -> Worker:
        if can_fork() and not self._is_warm:
            from notebook_platform.execution.runner import preload

            self._is_warm = True
            preload()
            speedups.warm_up(self._context.instance)
            # Collecting in a fork would touch, and so copy, every page that it shares.
            gc.freeze()
        return LocalWorker(self._plan, key, *arguments)

    def _start_other_steps(self) -> None:
        """Runs the ordinary assets that were selected together with tasks."""
        list(self._plan.plan_events_iterator(self._context))
        list(self._plan.concurrency_event_iterator(self._context))
        others = len(self._workers.keys() - self._scheduler_of.keys())
        for other in self._plan.get_steps_to_execute(Limits().max_concurrent_tasks - others):
            earlier = self._earlier_ends.get(other.key)
            if earlier and earlier.is_step_success:
                self._plan.end(earlier)
            else:
                self._workers[other.key] = self._fork(other.key, None, {})

    def _finish(self, key: str) -> None:
        worker, event = self._workers.pop(key), self._last_events.pop(key, None)
        self._kill_at.pop(key, None)
        scheduler = self._scheduler_of.get(key)
        if scheduler and not (event and event.is_step_success):
            event = scheduler.recovered(key) or event
        if event and event.is_step_failure:
            self._send(event)
        if scheduler:
            scheduler.attempt_ended(key, event or worker.failure())
        else:
            self._plan.end(event or self._plan.report_death(key, worker.failure().message))

    def _read_events(self) -> None:
        for event in self._history.refresh():
            is_running = event.step_key in self._workers
            # Dagster fails a run for each failure that it is sent, and this one may be recovered.
            if not (is_running and event.is_step_failure):
                self._send(event)
            if event.is_successful_output:
                self._plan.handle_event(event)
            elif is_running and (
                event.is_step_success or event.is_step_failure or event.is_step_up_for_retry
            ):
                self._last_events[str(event.step_key)] = event

    def _send(self, event: dg.DagsterEvent) -> None:
        self._unsent.append(event)
        self._has_failure |= event.is_step_failure

    def _stored_run(self) -> dg.DagsterRun | None:
        return self._context.instance.get_run_by_id(self._context.run_id)

    def _take_unsent(self) -> list[dg.DagsterEvent]:
        events, self._unsent = self._unsent, []
        return events
