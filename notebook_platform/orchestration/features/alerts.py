"""Raises a run's alerts as its events happen."""

import logging
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from functools import cached_property

from notebook_platform.alerts.messages import Fact, Failure, Message, Tone, compose
from notebook_platform.alerts.outbox import Outbox, PendingAlert
from notebook_platform.alerts.thresholds import Timeline, breaches, duration_in_words
from notebook_platform.alerts.transport import readable_platform
from notebook_platform.orchestration.context.run_context import RunContext
from notebook_platform.orchestration.features import alert_sender
from notebook_platform.orchestration.features.observer import RunObserver
from notebook_platform.orchestration.state.results import RunResult, TaskResult
from notebook_platform.registry.models.alerts import Alert
from notebook_platform.registry.models.workflow import Task
from notebook_platform.registry.names import step_key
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
    def __init__(self, run_context: RunContext) -> None:
        super().__init__(run_context)
        workflow = run_context.workflow
        declared = [(None, workflow.alerts), *((task.name, task.alerts) for task in workflow.tasks)]
        self._alerts: dict[_Subject, list[Alert]] = {
            subject: enabled
            for subject, alerts in declared
            if (enabled := [alert for alert in alerts if not alert.disabled])
        }
        self._raised: set[tuple[str, str]] = set()
        self._outboxes: set[Outbox] = set()
        self._has_started = False
        self._ended: set[str] = set()
        self._ready_since: dict[str, datetime] = {}

    def run_started(self) -> None:
        self._has_started = True
        try:
            self._started(None)
        except Exception:
            # The executor fails the run for an error here, and no alert may do that.
            logging.getLogger(__name__).exception("The start alert failed; the run goes on.")

    def hold_task(self, task: Task) -> None:
        self._ready_since.setdefault(task.name, datetime.now(UTC))

    def attempt_started(self, task: Task, number: int) -> None:
        if number == 1:
            self._started(task.name)

    def task_ended(self, task: Task, result: TaskResult) -> None:
        self._ended.add(task.name)
        if task.name in self._alerts:
            self._stop_watching(task.name, result.started)
            self._task_ended(task.name, result)
            self._dispatch()

    def tick(self) -> None:
        if not self._alerts:
            return
        for subject, timeline in self._timelines.items():
            # The executor does not ask about a task that waits for a free slot.
            if subject and self._is_unblocked(subject):
                self._ready_since.setdefault(subject, datetime.now(UTC))
            self._check(subject, timeline)
        self._dispatch()

    def run_ended(self, result: RunResult) -> None:
        if not self._alerts:
            return
        if self._has_started:
            self._stop_watching(None, result.started)
        tasks = self._own_results(result)
        # A worker that was killed has not told of its tasks.
        for name in filter(None, self._alerts):
            if name in tasks and tasks[name].run_id == self.run_context.run_id:
                self._task_ended(name, tasks[name])
        failures = [_failure(name, one) for name, one in tasks.items() if one.state == "FAILED"]
        facts = [("Reason", result.message), _duration(result.started, result.ended)]
        self._ending(None, result.state, facts, failures)
        self._dispatch(last_call=True)

    @cached_property
    def _planned(self) -> set[str]:
        """A repair, or a selection, leaves some of the workflow's tasks out."""
        workflow, run = (
            self.run_context.workflow,
            self.run_context.instance.get_run_by_id(self.run_context.run_id),
        )
        keys = set(run.step_keys_to_execute or ()) if run else set()
        names = workflow.task_by_name
        return {name for name in names if not keys or step_key(workflow.name, name) in keys}

    @cached_property
    def _timelines(self) -> dict[_Subject, Timeline]:
        """Of all that has alerts and has not ended."""
        run_context = self.run_context
        # A repair keeps its trigger time, whose deadline would be missed before it began.
        due = run_context.created if run_context.earlier_run_ids else run_context.trigger_time
        return {
            subject: Timeline(
                due.astimezone(run_context.trigger_time.tzinfo),
                None if subject else run_context.created,
            )
            for subject in self._alerts
            if subject is None or subject in self._planned
        }

    def _is_unblocked(self, name: str) -> bool:
        upstreams = self._planned.intersection(
            self.run_context.workflow.task_by_name[name].upstreams
        )
        return self._has_started and upstreams <= self._ended

    def _own_results(self, result: RunResult) -> dict[str, TaskResult]:
        # A selection of assets can put several workflows into one run.
        workflow = self.run_context.workflow
        prefix = "" if result.workflow == workflow.name else f"{workflow.name}."
        found = {name: result.tasks.get(prefix + name) for name in workflow.task_by_name}
        return {name: task for name, task in found.items() if task}

    def _started(self, subject: _Subject) -> None:
        if subject not in self._alerts:
            return
        if timeline := self._timelines.get(subject):
            timeline.started = datetime.now(UTC)
            self._check(subject, timeline)
        listeners = self._listeners(subject, "start")
        self._raise(subject, "start", listeners, self._message(subject, "started", "info"))
        self._dispatch()

    def _stop_watching(self, subject: _Subject, started: datetime | None) -> None:
        # A threshold may have passed since the last tick. A task that never ran has passed none.
        if (timeline := self._timelines.pop(subject, None)) and started:
            self._check(subject, timeline)

    def _check(self, subject: _Subject, timeline: Timeline) -> None:
        if subject:
            timeline.queued = self._ready_since.get(subject)
        for alert in self._alerts[subject]:
            for breach in breaches(alert, timeline, datetime.now(UTC)):
                message = self._message(subject, breach.words, "warning")
                self._raise(subject, breach.event, [alert], message)

    def _task_ended(self, name: str, result: TaskResult) -> None:
        facts = [_duration(result.started, result.ended)]
        if result.state is TaskState.FAILED:
            self._ending(name, result.state, facts, [_failure(name, result)])
        else:
            self._ending(name, result.state, [("Reason", result.message), *facts], [])

    def _ending(
        self, subject: _Subject, state: str, facts: Sequence[Fact], failures: Sequence[Failure]
    ) -> None:
        if state in _ENDINGS:
            event, verb, tone = _ENDINGS[state]
            message = self._message(subject, verb, tone, facts, failures)
            self._raise(subject, event, self._listeners(subject, event), message)

    def _listeners(self, subject: _Subject, event: str) -> list[Alert]:
        return [alert for alert in self._alerts.get(subject, ()) if event in alert.on]

    def _raise(
        self, subject: _Subject, event: str, alerts: Iterable[Alert], message: Message
    ) -> None:
        run_context, event = (
            self.run_context,
            repr((self.run_context.workflow.name, subject, event)),
        )
        for recipient in (recipient for alert in alerts for recipient in alert.to):
            if (event, recipient) not in self._raised:
                outbox = Outbox.of(run_context.project, run_context.run_id, recipient)
                letter = PendingAlert(event=event, recipient=recipient, message=message)
                is_new = outbox.post(letter)
                self._raised.add((event, recipient))
                self._outboxes.add(outbox)
                if is_new:
                    self._log(f"Alerting {recipient}: {message.title}.")

    def _message(
        self,
        subject: _Subject,
        words: str,
        tone: Tone,
        facts: Sequence[Fact] = (),
        failures: Sequence[Failure] = (),
    ) -> Message:
        run_context = self.run_context
        name = run_context.workflow.name + (f"/{subject}" if subject else "")
        now = datetime.now(run_context.trigger_time.tzinfo)
        facts = [
            *facts,
            ("Window", run_context.partition_key),
            ("Time", f"{now:%Y-%m-%d %H:%M:%S %Z}"),
            ("Run", run_context.run_id),
            ("Repair of", run_context.earlier_run_ids[0] if run_context.earlier_run_ids else None),
        ]
        link = f"{readable_platform(run_context.project).url.rstrip('/')}/runs/{run_context.run_id}"
        return compose(f"{name} {words}", tone, link, facts, failures)

    def _dispatch(self, *, last_call: bool = False) -> None:
        for outbox in self._outboxes:
            alert_sender.dispatch(outbox, last_call=last_call)

    def _log(self, message: str) -> None:
        if run := self.run_context.instance.get_run_by_id(self.run_context.run_id):
            self.run_context.instance.report_engine_event(message, run)


def _failure(name: str, result: TaskResult) -> Failure:
    return Failure(name, result.error_code, result.message, result.cell, result.attempts)


def _duration(started: datetime | None, ended: datetime | None) -> Fact:
    return "Duration", started and ended and duration_in_words((ended - started).total_seconds())
