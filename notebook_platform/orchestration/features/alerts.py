"""Raises a run's alerts as its events happen."""

import logging
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import cached_property

from notebook_platform.alerts.messages import MAX_FAILURES, Fact, Failure, Message, Tone, compose
from notebook_platform.alerts.outbox import Outbox, PendingAlert
from notebook_platform.alerts.thresholds import Timeline, breaches, duration_in_words, has_threshold
from notebook_platform.orchestration.context.run_context import RunContext
from notebook_platform.orchestration.features import alert_sender
from notebook_platform.orchestration.features.observer import RunObserver
from notebook_platform.orchestration.state.history import History
from notebook_platform.orchestration.state.results import RunResult, TaskResult
from notebook_platform.outputs.check_results import warnings_in
from notebook_platform.registry.last_valid import alert_settings, remember_alert_settings
from notebook_platform.registry.models.alerts import Alert
from notebook_platform.registry.models.workflow import Task
from notebook_platform.registry.states import TaskState

# The event, its verb and its tone, by the name of a run's or a task's final state.
_ENDINGS: dict[str, tuple[str, str, Tone]] = {
    "SUCCESS": ("success", "succeeded", "success"),
    "FAILED": ("failure", "failed", "failure"),
    "CANCELED": ("canceled", "was canceled", "warning"),
}
_Subject = str | None
"""A task's name, or `None` for the run."""


class Alerter(RunObserver):
    def __init__(self, run_context: RunContext, *, is_scheduler: bool = False) -> None:
        super().__init__(run_context)
        self._is_scheduler = is_scheduler
        workflow = run_context.workflow
        declared = [(None, workflow.alerts), *((task.name, task.alerts) for task in workflow.tasks)]
        self._alerts: dict[_Subject, list[Alert]] = {
            subject: enabled
            for subject, alerts in declared
            if (enabled := [alert for alert in alerts if not alert.disabled])
            and not run_context.scratch
        }
        self._raised: set[tuple[str, str]] = set()
        self._unposted: list[PendingAlert] = []
        self._outboxes: set[Outbox] = set()
        self._has_started = False
        self._ended: set[str] = set()
        self._ready_since: dict[str, datetime] = {}
        if self._alerts:
            remember_alert_settings(run_context.project)

    def run_started(self) -> None:
        self._has_started = True
        try:
            self._raise_start(None)
        except Exception:
            # The executor fails the run for an error here, and no alert may do that.
            logging.getLogger(__name__).exception("The start alert failed; the run goes on.")

    def hold_task(self, task: Task) -> None:
        self._ready_since.setdefault(task.name, datetime.now(UTC))

    def attempt_started(self, task: Task, number: int) -> None:
        if number == 1:
            self._raise_start(task.name)

    def task_ended(self, task: Task, result: TaskResult) -> None:
        self._ended.add(task.name)
        self._raise_check_warning(task.name, result)
        if task.name in self._alerts:
            self._stop_watching(task.name, result.started)
            self._raise_task_end(task.name, result)
        self._dispatch()

    def tick(self) -> None:
        if not self._alerts:
            return
        for subject, timeline in self._timelines.items():
            # The executor does not ask about a task that waits for a free slot.
            if subject and self._is_unblocked(subject):
                self._ready_since.setdefault(subject, datetime.now(UTC))
            self._check_thresholds(subject, timeline)
        self._dispatch()

    def run_ended(self, result: RunResult) -> None:
        if not self._alerts:
            return
        if self._has_started:
            self._stop_watching(None, result.started)
        workflow = self.run_context.workflow
        tasks = result.tasks_of(workflow.name, workflow.task_by_name)
        # A worker that was killed has not reported its tasks.
        for name, one in tasks.items():
            if one.run_id == self.run_context.run_id:
                self._raise_check_warning(name, one)
                if name in self._alerts:
                    self._raise_task_end(name, one)
        failures = [_failure(name, one) for name, one in tasks.items() if one.state == "FAILED"]
        facts = [("Reason", result.message), _duration(result)]
        self._raise_end(None, result, facts, failures)
        self._dispatch(is_last=not self._is_scheduler)

    @cached_property
    def _planned(self) -> set[str]:
        return {task.name for task in self.run_context.planned_tasks()}

    @cached_property
    def _timelines(self) -> dict[_Subject, Timeline]:
        """The timelines of the run and of its planned tasks, for those with thresholds."""
        run = self.run_context
        watched = [one for one, alerts in self._alerts.items() if any(map(has_threshold, alerts))]
        if not watched or not (stored := run.instance.get_run_by_id(run.run_id)):
            return {}
        # A repair keeps its trigger time, whose deadline would be missed before it began.
        due = run.created if run.earlier_run_ids else run.trigger_time
        due = due.astimezone(run.trigger_time.tzinfo)
        # A run that is resumed has come some way under an earlier worker.
        history, timelines = History(run.instance, stored), dict[_Subject, Timeline]()
        for subject in watched:
            if subject is None:
                record = history.workflows.get(run.workflow.name)
                timelines[None] = Timeline(due, run.created, record.started if record else None)
            elif subject in self._planned:
                result = history.task(run.workflow.name, subject)
                # A task that a stop cut short starts again.
                if not result.state.is_final or result.state is TaskState.CANCELED:
                    timelines[subject] = Timeline(due, None, result.started)
                elif result.started:
                    timelines[subject] = Timeline(due, None, result.started, result.ended)
        return timelines

    def _is_unblocked(self, name: str) -> bool:
        task = self.run_context.workflow.task_by_name[name]
        return self._has_started and self._planned.intersection(task.upstreams) <= self._ended

    def _raise_start(self, subject: _Subject) -> None:
        if subject not in self._alerts:
            return
        if timeline := self._timelines.get(subject):
            timeline.started = timeline.started or datetime.now(UTC)
            self._check_thresholds(subject, timeline)
        alerts = self._alerts_on(subject, "start")
        self._raise(subject, "start", alerts, self._message(subject, "started", "info"))
        self._dispatch()

    def _stop_watching(self, subject: _Subject, started: datetime | None) -> None:
        # A threshold may have passed since the last tick. A task that never ran has passed none.
        if (timeline := self._timelines.pop(subject, None)) and started:
            self._check_thresholds(subject, timeline)

    def _check_thresholds(self, subject: _Subject, timeline: Timeline) -> None:
        if subject:
            timeline.queued = self._ready_since.get(subject)
        for alert in self._alerts[subject]:
            for breach in breaches(alert, timeline, datetime.now(UTC)):
                message = self._message(subject, breach.words, "warning")
                self._raise(subject, breach.event, [alert], message)

    def _raise_task_end(self, name: str, result: TaskResult) -> None:
        failures = [_failure(name, result)] if result.state is TaskState.FAILED else []
        facts = [("Reason", None if failures else result.message), _duration(result)]
        self._raise_end(name, result, facts, failures)

    def _raise_check_warning(self, name: str, result: TaskResult) -> None:
        event = "check_warning"
        alerts = [*self._alerts_on(None, event), *self._alerts_on(name, event)]
        if alerts and result.state is TaskState.SUCCESS and (found := warnings_in(result.output)):
            facts: list[Fact] = [("Check", one.headline(output)) for output, one in found]
            facts[MAX_FAILURES:] = [("Checks not shown", len(facts[MAX_FAILURES:]))]
            message = self._message(name, "published data that failed a check", "warning", facts)
            self._raise(name, event, alerts, message)

    def _raise_end(
        self,
        subject: _Subject,
        result: RunResult | TaskResult,
        facts: Sequence[Fact],
        failures: Sequence[Failure],
    ) -> None:
        if result.state in _ENDINGS:
            event, verb, tone = _ENDINGS[result.state]
            message = self._message(subject, verb, tone, facts, failures, result.ended)
            self._raise(subject, event, self._alerts_on(subject, event), message)

    def _alerts_on(self, subject: _Subject, event: str) -> list[Alert]:
        return [alert for alert in self._alerts.get(subject, ()) if event in alert.on]

    def _raise(
        self, subject: _Subject, event: str, alerts: Iterable[Alert], message: Message
    ) -> None:
        event = repr((self.run_context.workflow.name, subject, event))
        for recipient in (recipient for alert in alerts for recipient in alert.to):
            if (event, recipient) not in self._raised:
                self._raised.add((event, recipient))
                self._unposted.append(
                    PendingAlert(event=event, recipient=recipient, message=message)
                )

    def _message(
        self,
        subject: _Subject,
        words: str,
        tone: Tone,
        facts: Sequence[Fact] = (),
        failures: Sequence[Failure] = (),
        time: datetime | None = None,
    ) -> Message:
        run = self.run_context
        time = (time or datetime.now(UTC)).astimezone(run.trigger_time.tzinfo)
        name = run.workflow.name + (f"/{subject}" if subject else "")
        facts = [
            *facts,
            ("Window", run.partition_key),
            ("Time", f"{time:%Y-%m-%d %H:%M:%S %Z}"),
            ("Run", run.run_id),
            ("Repair of", run.earlier_run_ids[0] if run.earlier_run_ids else None),
        ]
        link = f"{alert_settings(run.project).url.rstrip('/')}/runs/{run.run_id}"
        return compose(f"{name} {words}", tone, link, facts, failures)

    def _dispatch(self, *, is_last: bool = False) -> None:
        """Stores and sends the alerts that were raised. What a full disk refuses waits here."""
        run = self.run_context
        try:
            while self._unposted:
                alert = self._unposted[0]
                outbox = Outbox.of(run.project, run.run_id, alert.recipient)
                self._outboxes.add(outbox)
                if outbox.post(alert):
                    self._log(f"Alerting {alert.recipient}: {alert.message.title}.")
                del self._unposted[0]
        finally:
            for outbox in self._outboxes:
                alert_sender.dispatch(outbox, is_last=is_last)

    def _log(self, line: str) -> None:
        run = self.run_context
        # The alert may well be about a database that is down.
        with suppress(Exception):
            if stored := run.instance.get_run_by_id(run.run_id):
                run.instance.report_engine_event(line, stored)


def _failure(name: str, result: TaskResult) -> Failure:
    return Failure(name, result.error_code, result.message, result.cell, result.attempts)


def _duration(result: RunResult | TaskResult) -> Fact:
    started, ended = result.started, result.ended
    return "Duration", started and ended and duration_in_words((ended - started).total_seconds())
