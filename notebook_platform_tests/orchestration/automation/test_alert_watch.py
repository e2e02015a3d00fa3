"""The scheduler's looks at a real instance, at chosen times, with alerts going to a real webhook."""

import errno
import os
import time
from datetime import UTC, datetime, timedelta

import dagster as dg
import pytest
from dagster._core.definitions.run_request import InstigatorType
from dagster._core.events import EngineEventData
from dagster._core.scheduler.instigation import TickData, TickStatus
from dagster._daemon.types import DaemonHeartbeat
from dagster_shared.error import SerializableErrorInfo

from notebook_platform.alerts.delivery import deliver
from notebook_platform.alerts.outbox import Outbox
from notebook_platform.dagster_compat.runs import report_for_step
from notebook_platform.orchestration.automation import alert_watch, heartbeat
from notebook_platform.orchestration.automation.status import Status
from notebook_platform.orchestration.features import alert_sender
from notebook_platform.orchestration.state import tags
from notebook_platform.orchestration.state.history import WorkflowRecord, task_metadata
from notebook_platform.orchestration.state.instance import open_instance
from notebook_platform.orchestration.state.results import TaskResult
from notebook_platform.registry.loader import load_workflow
from notebook_platform.registry.names import step_key
from notebook_platform_tests.projects import Sandbox, wait_for
from notebook_platform_tests.servers.inboxes import WebhookServer

TASKS = "tasks: [{name: a, condition: {left: 1, op: '==', right: 1}}]\n"
ON_FAILURE = "alerts: {on: failure, to: oncall}\n"
START = datetime(2026, 1, 5, 0, 30, tzinfo=UTC)


class Scheduler:
    def __init__(self, sandbox, instance, hook):
        self.sandbox, self.instance, self.hook, self.now = sandbox, instance, hook, START
        self.platform = f"destinations: {{oncall: {{url: '{hook.address}/hook'}}}}\n"
        sandbox.write("platform.yaml", self.platform)

    def write(self, text):
        self.sandbox.workflow("daily", TASKS + text)

    def look(self, **later):
        """Looks once, after a time, and gives the titles of the new alerts."""
        self.now += timedelta(**later)
        known = len(self.hook.titles)
        alert_watch.watch_alerts(self.sandbox.project, self.instance, self.now)
        return self.hook.titles[known:]

    def stay_up(self, minutes):
        return [title for _ in range(minutes) for title in self.look(minutes=1)]

    def add_run(self, more_tags=()):
        run_tags = {tags.WORKFLOW: "daily", **dict(more_tags)}
        status = dg.DagsterRunStatus.STARTED
        return self.instance.add_run(dg.DagsterRun("daily", tags=run_tags, status=status))

    def fire(self, due, window=None):
        facts = {"dagster/schedule_name": "daily__default", tags.TRIGGER_TIME: due.isoformat()}
        self.add_run(facts | ({tags.PARTITION: window} if window else {}))

    def succeed(self):
        run = self.add_run()
        self.instance.report_dagster_event(dg.DagsterEvent("PIPELINE_SUCCESS", "daily"), run.run_id)

    def turn(self, *, on):
        workflow = load_workflow(self.sandbox.project, "daily")
        status = Status(self.sandbox.project, self.instance)
        status.turn("daily", (*workflow.schedules, *workflow.triggers)[0], on=on)

    @property
    def text(self):
        return self.hook.received[-1]["message"]


@pytest.fixture
def scheduler(sandbox, monkeypatch):
    monkeypatch.setattr(alert_sender, "dispatch", lambda outbox, **_: deliver(outbox, print))
    with WebhookServer() as hook, open_instance(sandbox.project) as instance:
        yield Scheduler(sandbox, instance, hook)


def test_times_that_an_outage_skipped_make_one_alert(scheduler):
    scheduler.write(ON_FAILURE + "schedules: {every: hour}")
    assert scheduler.look() + scheduler.look(hours=3) == []
    scheduler.fire(START.replace(hour=3, minute=0))
    assert scheduler.look(seconds=5) == ["daily missed 2 runs"]
    assert "Due: 2026-01-05 01:00:00 UTC to 2026-01-05 02:00:00 UTC" in scheduler.text
    assert "Reason: The scheduler was down." in scheduler.text
    assert scheduler.stay_up(6) == []


def test_windows_that_are_made_up_are_not_missed(scheduler):
    scheduler.write(ON_FAILURE + "window: {every: day, start: 2026-01-06}\nschedules: {every: day}")
    assert scheduler.look() + scheduler.look(days=3) == []
    for day in (7, 8):
        scheduler.fire(datetime(2026, 1, day, tzinfo=UTC), f"2026-01-0{day - 1}")
    assert scheduler.stay_up(6) == []


def test_schedule_that_starts_nothing_alerts_at_most_hourly(scheduler):
    scheduler.write(ON_FAILURE + "schedules: {every: minute}")
    assert scheduler.look() + scheduler.stay_up(5) == []
    assert scheduler.stay_up(60) == ["daily missed a run"]
    assert scheduler.stay_up(1) == ["daily missed 60 runs"]


def test_a_pause_is_no_miss(scheduler):
    scheduler.now = datetime.now(UTC) - timedelta(days=3)
    scheduler.write(
        "alerts: {on: missed, no_success_for: 1h, to: oncall}\n"
        f"schedules: {{every: day, at: '{scheduler.now + timedelta(hours=12):%H:%M}'}}"
    )
    scheduler.look()
    scheduler.turn(on=False)
    assert scheduler.look(days=1) + scheduler.stay_up(6) == []
    scheduler.turn(on=True)
    assert scheduler.look(days=2) + scheduler.stay_up(6) == []


def test_another_projects_pause_in_a_shared_instance_hides_no_miss(
    scheduler, tmp_path, monkeypatch
):
    monkeypatch.setenv("DAGSTER_HOME", scheduler.instance.root_directory)
    other = Sandbox(tmp_path / "other")
    other.workflow("daily", TASKS + "schedules: {every: hour}")
    [schedule] = load_workflow(other.project, "daily").schedules
    Status(other.project, scheduler.instance).turn("daily", schedule, on=False)
    scheduler.write(ON_FAILURE + "schedules: {every: hour}")
    assert scheduler.look() + scheduler.look(hours=1) + scheduler.stay_up(6) == [
        "daily missed a run"
    ]


def test_trigger_that_keeps_failing_alerts_once_each_time(scheduler):
    scheduler.sandbox.write(
        "platform.yaml", scheduler.platform + "secrets: {s: {k: the-secret-value}}"
    )
    scheduler.write(ON_FAILURE + "triggers: {file_arrival: landing}")
    scheduler.turn(on=True)
    [state] = scheduler.instance.all_instigator_state()

    def tick(status):
        failed = status is TickStatus.FAILURE
        error = SerializableErrorInfo("No access with the-secret-value", [], "OSError")
        names = state.instigator_origin_id, state.instigator_name, InstigatorType.SENSOR
        data = TickData(
            *names,
            status,
            time.time(),
            error=error if failed else None,
            selector_id=state.selector_id,
        )
        scheduler.instance.create_tick(data)

    for _ in range(2):
        tick(TickStatus.SKIPPED)
        tick(TickStatus.FAILURE)
        assert scheduler.stay_up(7) == []
        tick(TickStatus.FAILURE)
        assert scheduler.stay_up(12) == ["daily has a trigger that keeps failing"]
    assert "No access with [REDACTED]" in scheduler.text


def test_each_breakage_alerts_once_by_the_last_valid_alerts(scheduler):
    for broken in ("tasks: [", TASKS + "unknown_key: 1"):
        scheduler.write(ON_FAILURE)
        assert scheduler.look(seconds=5) == []
        scheduler.sandbox.workflow("daily", broken)
        assert scheduler.look(seconds=5) == []
        assert scheduler.look(seconds=10) == ["daily has become invalid"]
        assert scheduler.look(days=30) + scheduler.look(days=30) == []
    assert 'workflows/daily.yaml:2: "unknown_key" is not a known key' in scheduler.text


def test_broken_platform_file_makes_one_alert_for_all_workflows(scheduler):
    scheduler.write(ON_FAILURE)
    scheduler.sandbox.workflow("other", TASKS + ON_FAILURE)
    scheduler.look()
    scheduler.sandbox.write("platform.yaml", "destinations: [")
    assert scheduler.stay_up(3) == ["platform.yaml has become invalid"]


def test_removed_destination_hears_of_it_and_is_then_forgotten(scheduler):
    scheduler.write(ON_FAILURE)
    scheduler.look()
    scheduler.sandbox.write("platform.yaml", "")
    assert scheduler.stay_up(2) == ["daily has become invalid"]
    scheduler.write("")
    scheduler.look()
    assert list(scheduler.sandbox.project.cache.rglob("*.json")) == []


def test_no_success_by_a_time_alerts_on_each_day_without_one(scheduler):
    scheduler.now = datetime.now(UTC)
    # There it is about noon, so the success and the deadline fall on one day.
    offset = 12 - scheduler.now.hour
    deadline = scheduler.now + timedelta(hours=1 + offset)
    scheduler.write(
        f"alerts: {{no_success_by: '{deadline:%H:%M}', timezone: Etc/GMT{-offset:+}, to: oncall}}"
    )
    scheduler.look()
    scheduler.succeed()
    assert scheduler.look(hours=2) == []
    for day in (1, 2):
        [title] = scheduler.look(days=1) + scheduler.look(minutes=1)
        assert title.startswith(
            f"daily had no success by {deadline + timedelta(days=day):%F %H:%M}"
        )


def test_no_success_for_a_time_alerts_once_for_each_gap(scheduler):
    scheduler.now = datetime.now(UTC) - timedelta(hours=3)
    scheduler.write("alerts: {no_success_for: 2h, to: oncall}")
    assert scheduler.look() + scheduler.look(hours=1) == []
    assert scheduler.look(minutes=90) + scheduler.look(minutes=1) == [
        "daily has had no success for 2h"
    ]
    assert "Latest run: none" in scheduler.text
    scheduler.succeed()
    assert scheduler.look(hours=1) + scheduler.look(hours=1) == []
    assert scheduler.look(hours=1) == ["daily has had no success for 2h"]


def test_end_alerts_are_made_up_after_a_full_disk_and_a_long_outage(scheduler, monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    scheduler.now = datetime.now(UTC)
    scheduler.write("alerts: {on: [success, failure], to: oncall}")
    scheduler.look()
    scheduler.succeed()
    failed = scheduler.add_run()
    # As a worker leaves it that could not store its workflow.
    scheduler.sandbox.write(f".nbp/runs/{failed.run_id}/workflows/daily/daily.yaml", "")
    scheduler.instance.report_run_failed(failed)
    with monkeypatch.context() as full_disk:
        full_disk.setattr(Outbox, "save", refuse)
        assert scheduler.look(days=3) + scheduler.look(hours=1) == []
    assert sorted(scheduler.look(hours=1)) == ["daily failed", "daily succeeded"]
    (scheduler.sandbox.project.state / "alert-watch.json").unlink()
    assert scheduler.look(days=-3) == []


def test_a_run_that_waits_to_be_resumed_is_judged_by_what_it_has_done(scheduler):
    scheduler.sandbox.workflow(
        "daily",
        """
        alerts: {queued_longer_than: 0.001, running_longer_than: 1h, to: oncall}
        tasks:
          - {name: done, sql: SELECT 1, alerts: {not_done_within: 2h, to: oncall}}
          - {name: cut, sql: SELECT 1, alerts: {running_longer_than: 1h, to: oncall}}
          - {name: excluded, sql: SELECT 1, alerts: {not_done_within: 2h, to: oncall}}
        """,
    )
    began = datetime.now(UTC) - timedelta(hours=3)
    run, instance = scheduler.add_run({tags.TRIGGER_TIME: began.isoformat()}), scheduler.instance
    record = WorkflowRecord(workflow="daily", tasks=["done", "cut", "excluded"], started=began)
    instance.report_engine_event("Starting.", run, EngineEventData(record.metadata()))
    results = {
        "done": TaskResult(state="SUCCESS", started=began, ended=began + timedelta(minutes=1)),
        "cut": TaskResult(state="RUNNING", started=began),
        "excluded": TaskResult(state="EXCLUDED"),
    }
    for name, result in results.items():
        metadata = task_metadata(result, run, is_final=True)
        report_for_step(instance, run, step_key("daily", name), "So far.", metadata)
    instance.report_dagster_event(dg.DagsterEvent("PIPELINE_STARTING", "daily"), run.run_id)
    assert scheduler.look() == [
        "daily has been running for more than 1h",
        "daily/cut has been running for more than 1h",
    ]


def test_old_receipts_and_drafts_are_removed(scheduler):
    old = [
        scheduler.sandbox.write(f".nbp/alerts/{name}", "") for name in ("sent/a.json", ".draft-1")
    ]
    new = scheduler.sandbox.write(".nbp/alerts/sent/b.json", "")
    for file in old:
        os.utime(file, (0, 0))
    scheduler.look()
    assert [file.exists() for file in (*old, new)] == [False, False, True]


def test_heartbeat_is_called_only_while_all_is_well_and_holds_up_nothing(scheduler):
    instance, hook, root = scheduler.instance, scheduler.hook, scheduler.sandbox.root
    settings = f"heartbeat: {{url: '{hook.address}/ping', every: 1h}}\n"
    scheduler.sandbox.write("platform.yaml", settings)
    scheduler.look()
    for kind in instance.get_required_daemon_types():
        instance.add_daemon_heartbeat(DaemonHeartbeat(time.time(), kind, "id", []))
    scheduler.sandbox.write("platform.yaml", settings + "unknown_key: 1")
    scheduler.look()
    assert root not in heartbeat._latest

    scheduler.sandbox.write("platform.yaml", settings)
    hook.answers.clear()
    scheduler.look()
    wait_for(lambda: hook.requests, "the heartbeat")
    hook.answers.set()
    heartbeat._latest[root][1].join()
    scheduler.look()
    heartbeat._latest[root][1].join()
    assert [(request.method, request.path) for request in hook.requests] == [("GET", "/ping")]
