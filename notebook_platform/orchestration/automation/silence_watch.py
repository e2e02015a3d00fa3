"""Raises the alerts about what did not happen: a valid file, a due run, or a success."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta, tzinfo
from functools import cached_property, lru_cache
from pathlib import Path
from zoneinfo import ZoneInfo

import dagster as dg
from pydantic import BaseModel

from notebook_platform.alerts.messages import MAX_FAILURES, Fact, compose
from notebook_platform.alerts.outbox import NO_RUN, Outbox, PendingAlert
from notebook_platform.alerts.silence import expected_since, latest_time, missed_times
from notebook_platform.alerts.thresholds import duration_in_words
from notebook_platform.base.errors import ErrorCode, NbpError
from notebook_platform.dagster_compat.health import TickLog
from notebook_platform.execution.secrets import without_secrets
from notebook_platform.orchestration.automation.registry_changes import last_change, stamps_of
from notebook_platform.orchestration.automation.requests import dagster_name
from notebook_platform.orchestration.automation.status import Status
from notebook_platform.orchestration.state import tags
from notebook_platform.orchestration.state.history import run_result
from notebook_platform.orchestration.state.locations import location_of
from notebook_platform.orchestration.state.ownership import own_runs
from notebook_platform.registry import last_valid
from notebook_platform.registry.calendars.ticks import ticks_between
from notebook_platform.registry.findings import Diagnostic
from notebook_platform.registry.loader import load_registry, own_errors
from notebook_platform.registry.models.alerts import MAIL_SERVER, Alert, is_email_address
from notebook_platform.registry.models.schedules import Schedule, Trigger
from notebook_platform.registry.models.workflow import Workflow
from notebook_platform.registry.project import Project
from notebook_platform.registry.states import RunState
from notebook_platform.registry.windows import closed_window

GRACE = timedelta(minutes=5)
"""How long a due run may be late, or a trigger may fail, while the scheduler is up."""
SAVE_GRACE = timedelta(seconds=10)
"""How long a file may be invalid, as it is in the middle of a save or a checkout."""
_REMINDER = timedelta(hours=1)
_SECOND = timedelta(seconds=1)
_PLATFORM = "platform.yaml"


class Mark(BaseModel, frozen=True):
    """Records how far one thing has been watched."""

    since: datetime
    """When its trouble began, or up to when all is accounted for."""
    told: datetime | None = None


Marks = dict[str, dict[str, Mark]]
"""The marks of each file. One that a look does not renew is dropped, as in a pause."""


@dataclass(frozen=True)
class _Watched:
    label: str
    workflow: Workflow
    alerts: Sequence[Alert]
    errors: Sequence[Diagnostic]


@lru_cache(maxsize=1)
def _read_registry(root: Path, stamps: str) -> list[_Watched]:
    """Returns the workflows that have alerts. It reads them again when the stamps change."""
    project, watched, needed = Project(root), [], set()
    for file in load_registry(project).files if last_valid.may_have_alerts(project) else ():
        last_valid.remember(project, file)
        if workflow := last_valid.standing_form(project, file):
            alerts = [alert for alert in workflow.alerts if not alert.disabled]
            needed |= {name for alert in alerts for name in alert.to}
            if alerts:
                label = str(file.file.relative_to(root))
                watched.append(_Watched(label, workflow, alerts, own_errors(project, file)))
    needed |= {MAIL_SERVER for name in needed if is_email_address(name)}
    last_valid.remember_alert_settings(project, needed)
    return watched


@dataclass
class SilenceWatch:
    """One look at the workflows that have alerts.

    An alert's event comes from marks that are already stored, so a look that is cut off and made
    again doubles nothing.
    """

    project: Project
    instance: dg.DagsterInstance
    now: datetime
    looked: datetime
    """The time of the look before."""
    awake_since: datetime
    """When the scheduler last came up."""
    watcher: str
    """An id that keeps this project's keys apart from another's with the same receiver."""

    def look(self, before: Marks) -> Marks:
        """Raises the alerts that are due, and returns the marks for the next look."""
        watched = _read_registry(self.project.root, repr(stamps_of(self.project)))
        marks: Marks = {}
        for one in watched:
            old = before.get(one.label, {})
            try:
                marks[one.label] = dict(self._look_at(one, old))
            except Exception:
                # An error in one workflow must not silence the alerts of all the others.
                logging.getLogger(__name__).exception(f"Cannot raise the alerts of {one.label}.")
                marks[one.label] = old
        if errors := self.project.platform_file.errors:
            alerts = [alert for one in watched for alert in one.alerts]
            mark = before.get(_PLATFORM, {}).get("invalid")
            marks[_PLATFORM] = {"invalid": self._check_file(_PLATFORM, alerts, errors, mark)}
        return marks

    def _look_at(self, watched: _Watched, old: dict[str, Mark]) -> Iterator[tuple[str, Mark]]:
        workflow, alerts = watched.workflow, watched.alerts
        if watched.errors:
            yield (
                "invalid",
                self._check_file(workflow.name, alerts, watched.errors, old.get("invalid")),
            )
        elif self.project.platform_file.errors and "invalid" in old:
            # Some mistakes cannot be seen without platform.yaml.
            yield "invalid", old["invalid"]
        schedules = [one for one in workflow.schedules if self._switches.is_on(workflow.name, one)]
        triggers = [one for one in workflow.triggers if self._switches.is_on(workflow.name, one)]
        if hearing := [alert for alert in alerts if alert.hears_of("missed")]:
            for schedule in schedules:
                prefix = f"schedule {schedule.name}: "
                key = prefix + schedule.in_words()
                # A time that had passed when it was written into the file was not missed.
                is_edited = key not in old and any(one.startswith(prefix) for one in old)
                since = max(self.looked, last_change(self.project)) if is_edited else self.looked
                mark = old.get(key) or Mark(since=since)
                yield key, self._check_schedule(workflow, schedule, hearing, mark)
            for trigger in triggers:
                key = f"trigger {trigger.name}"
                if failing := self._check_trigger(workflow, trigger, hearing, old.get(key)):
                    yield key, failing
        if (workflow.schedules or workflow.triggers) and not (schedules or triggers):
            return
        for alert in alerts:
            if clock := alert.no_success_by:
                key = f"by {clock} {alert.timezone} {alert.to}"
                mark = old.get(key) or Mark(since=self.now)
                yield key, self._check_deadline(workflow, schedules, alert, clock, mark)
            if limit := alert.no_success_for:
                key = f"for {limit} {alert.to}"
                mark = old.get(key) or Mark(since=self.now)
                yield key, self._check_age(workflow, alert, limit, mark)

    def _check_file(
        self, name: str, alerts: Iterable[Alert], errors: Sequence[Diagnostic], mark: Mark | None
    ) -> Mark:
        mark = mark or Mark(since=self.now)
        if mark.told or self.now - mark.since < SAVE_GRACE:
            return mark
        shown = errors[:MAX_FAILURES]
        lines = (
            f"{one.file}:{one.line}: {self._redacted(one.message) or one.message}" for one in shown
        )
        facts: list[Fact] = [("Mistake", line) for line in lines]
        facts.append(("Mistakes not shown", len(errors) - len(shown)))
        facts.append(("Remedy", "Runs fail until it is mended. `nbp validate` says how."))
        hearing = [alert for alert in alerts if alert.hears_of("invalid")]
        self._raise(hearing, name, "has become invalid", "invalid", mark.since, facts)
        return Mark(since=mark.since, told=self.now)

    def _check_schedule(
        self, workflow: Workflow, schedule: Schedule, alerts: Sequence[Alert], mark: Mark
    ) -> Mark:
        if not any(ticks_between(schedule, mark.since + _SECOND, self.now)):
            return mark
        name = dagster_name(workflow.name, schedule.name)
        since = max(mark.since, self._turned_on(workflow, schedule))
        times, windows = self._started_by(name, since)

        def has_run(due: datetime) -> bool:
            if due in times or workflow.window is None:
                return due in times
            span = closed_window(workflow, due)
            return span is None or span.key in windows

        # Without a window, nothing is made up once a later time has its run.
        lost_until = since if workflow.window else max(times, default=since)
        is_reminder_due = not mark.told or self.now - mark.told >= _REMINDER
        if is_reminder_due and self.now - self.awake_since >= GRACE:
            lost_until = max(lost_until, self.now - GRACE)
        due = ticks_between(schedule, since + _SECOND, self.now)
        missed, last = missed_times(due, has_run, lost_until)
        if missed:
            first, latest = (_in_words(one, schedule.zone) for one in (missed[0], missed[-1]))
            facts: list[Fact] = [
                ("Schedule", f"{schedule.name}. {schedule.in_words()}"),
                ("Due", first if len(missed) == 1 else f"{first} to {latest}"),
                ("Reason", self._why_missed(name, missed[0])),
            ]
            words = "missed a run" if len(missed) == 1 else f"missed {len(missed)} runs"
            # A look that is made again may find more, which the first alert has not named.
            topic = f"{name} {len(missed)}"
            self._raise(alerts, workflow.name, words, topic, missed[0], facts, schedule.zone)
        if last is None:
            return Mark(since=since, told=mark.told)
        return Mark(since=last, told=None if has_run(last) else self.now)

    def _started_by(self, name: str, since: datetime) -> tuple[set[datetime], set[str | None]]:
        """Returns the due times and the windows of the runs that a schedule has lately started."""
        wanted = dg.RunsFilter(tags={"dagster/schedule_name": name}, created_after=since - GRACE)
        runs = [record.dagster_run for record in own_runs(self.project, self.instance, wanted)]
        texts = filter(None, (run.tags.get(tags.TRIGGER_TIME) for run in runs))
        times = {datetime.fromisoformat(text).astimezone(UTC) for text in texts}
        # The web UI's preview can launch a future time's run.
        return {one for one in times if one <= self.now}, {r.tags.get(tags.PARTITION) for r in runs}

    def _why_missed(self, name: str, due: datetime) -> str:
        errors = [why for at, why in self._ticks.failures(name, 1) if at >= due]
        if errors:
            return self._redacted(errors[0])
        return "The scheduler was down." if due < self.awake_since else "The scheduler is behind."

    def _check_trigger(
        self, workflow: Workflow, trigger: Trigger, alerts: Sequence[Alert], mark: Mark | None
    ) -> Mark | None:
        name = dagster_name(workflow.name, trigger.name)
        if (error := self._ticks.lasting_error(name)) is None:
            return None
        mark = mark or Mark(since=self.now)
        if mark.told or self.now - max(mark.since, self.awake_since) < GRACE:
            return mark
        facts: list[Fact] = [
            ("Trigger", f"{trigger.name}. {trigger.in_words()}"),
            ("Failing since", _in_words(mark.since, trigger.zone)),
            ("Error", self._redacted(error)),
        ]
        words = "has a trigger that keeps failing"
        self._raise(alerts, workflow.name, words, name, mark.since, facts, trigger.zone)
        return Mark(since=mark.since, told=self.now)

    def _check_deadline(
        self, workflow: Workflow, running: Sequence[Schedule], alert: Alert, clock: time, mark: Mark
    ) -> Mark:
        zone = _zone_of(workflow, alert)
        deadline = latest_time(clock, zone, self.now)
        if deadline <= mark.since:
            return mark
        schedules = [(one, self._turned_on(workflow, one)) for one in running]
        since = expected_since(clock, zone, deadline, schedules)
        if since and not self._latest_success(workflow, since, deadline):
            words = f"had no success by {deadline.astimezone(zone):%Y-%m-%d %H:%M %Z}"
            facts = [("Expected since", _in_words(since, zone)), *self._latest_run(workflow)]
            self._raise([alert], workflow.name, words, "deadline", deadline, facts, zone)
        return Mark(since=deadline)

    def _check_age(self, workflow: Workflow, alert: Alert, limit: float, mark: Mark) -> Mark:
        if (self.now - mark.since).total_seconds() <= limit:
            return mark
        # All that had ended well before the last look was seen then.
        since = max(mark.since, self.looked - GRACE) if mark.told else mark.since
        if success := self._latest_success(workflow, since + _SECOND, self.now):
            return Mark(since=success)
        if mark.told:
            return mark
        zone, words = (
            _zone_of(workflow, alert),
            f"has had no success for {duration_in_words(limit)}",
        )
        facts = [("Expected since", _in_words(mark.since, zone)), *self._latest_run(workflow)]
        self._raise([alert], workflow.name, words, f"age {limit}", mark.since, facts, zone)
        return Mark(since=mark.since, told=self.now)

    def _latest_success(
        self, workflow: Workflow, since: datetime, until: datetime
    ) -> datetime | None:
        """Returns when the whole workflow last succeeded between two times, if it did."""
        wanted = dg.RunsFilter(
            tags={tags.WORKFLOW: workflow.name},
            statuses=[dg.DagsterRunStatus.SUCCESS],
            updated_after=since - GRACE,
        )
        for record in own_runs(self.project, self.instance, wanted):
            run, ended = record.dagster_run, datetime.fromtimestamp(record.end_time or 0, UTC)
            if since <= ended <= until:
                result = run_result(self.instance, run.run_id)
                codes = {task.error_code for task in result.tasks.values()}
                if result.state is RunState.SUCCESS and ErrorCode.NOT_SELECTED not in codes:
                    return ended
        return None

    def _latest_run(self, workflow: Workflow) -> list[Fact]:
        wanted = dg.RunsFilter(tags={tags.WORKFLOW: workflow.name})
        for record in own_runs(self.project, self.instance, wanted):
            run = record.dagster_run
            return [("Latest run", f"{run.run_id}, {run_result(self.instance, run.run_id).state}")]
        return [("Latest run", "none")]

    @cached_property
    def _ticks(self) -> TickLog:
        location = location_of(self.project, self.instance)
        return TickLog(self.instance, location.name, is_own=location.is_own)

    @cached_property
    def _switches(self) -> Status:
        return Status(self.project, self.instance)

    def _turned_on(self, workflow: Workflow, schedule: Schedule) -> datetime:
        progress = self._ticks.progress(dagster_name(workflow.name, schedule.name))
        return progress.turned_on if progress else datetime.fromtimestamp(0, UTC)

    def _redacted(self, text: str) -> str:
        with suppress(NbpError):
            return str(without_secrets(self.project, [[text]])[0][0])
        # Without a valid platform.yaml, nobody knows what is a secret.
        return ""

    def _raise(
        self,
        alerts: Iterable[Alert],
        name: str,
        words: str,
        topic: str,
        moment: datetime,
        facts: Sequence[Fact],
        zone: tzinfo = UTC,
    ) -> None:
        link = last_valid.alert_settings(self.project).url
        facts = [*facts, ("Project", self.project.root.name), ("Time", _in_words(self.now, zone))]
        message = compose(f"{name} {words}", "failure", link, facts)
        event = repr((self.watcher, name, topic, moment.timestamp()))
        for recipient in dict.fromkeys(name for alert in alerts for name in alert.to):
            alert = PendingAlert(event=event, recipient=recipient, message=message)
            Outbox.of(self.project, NO_RUN, recipient).post(alert)


def _zone_of(workflow: Workflow, alert: Alert) -> ZoneInfo:
    return ZoneInfo(alert.timezone or next((one.timezone for one in workflow.schedules), "UTC"))


def _in_words(moment: datetime, zone: tzinfo) -> str:
    return f"{moment.astimezone(zone):%Y-%m-%d %H:%M:%S %Z}"
