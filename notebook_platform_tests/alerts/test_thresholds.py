from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from notebook_platform.alerts.thresholds import Timeline, breaches, deadline_of
from notebook_platform.registry.loader import workflow_file
from notebook_platform.registry.models.alerts import Alert

HELSINKI = ZoneInfo("Europe/Helsinki")
DUE = datetime(2026, 3, 29, 2, 0, tzinfo=HELSINKI)
"""An hour before the clocks go from 03:00 to 04:00."""


def minutes(count):
    return DUE.astimezone(UTC) + timedelta(minutes=count)


def passed(now, started=None, **threshold):
    timeline = Timeline(DUE, minutes(0), None if started is None else minutes(started))
    alert = Alert(to="oncall", **threshold)
    return [breach.words for breach in breaches(alert, timeline, minutes(now))]


def test_run_time_leaves_out_the_queue():
    assert passed(200, running_longer_than="90m") == []
    assert passed(200, started=111, running_longer_than="90m") == []
    expected = ["has been running for more than 1h 30m"]
    assert passed(200, started=109, running_longer_than="90m") == expected


def test_queue_time_stops_at_the_start():
    assert passed(11, queued_longer_than="10m") == ["has been queued for more than 10m"]
    assert passed(60, started=9, queued_longer_than="10m") == []
    assert passed(60, started=11, queued_longer_than="10m")


def test_deadlines_count_from_when_the_run_was_due_across_daylight_saving():
    assert passed(119, not_done_within="2h") == []
    assert passed(121, not_done_within="2h") == ["missed its deadline of 2h after the run was due"]
    assert passed(179, not_done_by="06:00") == []
    assert passed(181, not_done_by="06:00") == ["missed its deadline of 2026-03-29 06:00 EEST"]


def test_time_of_day_is_the_next_one_in_the_alerts_zone():
    tomorrow = datetime(2026, 3, 30, 2, 0, tzinfo=HELSINKI)
    assert deadline_of(Alert(to="a", not_done_by="2:00"), DUE) == tomorrow
    in_utc = Alert(to="a", not_done_by="01:00", timezone="UTC")
    assert deadline_of(in_utc, DUE) == minutes(60)


@pytest.mark.parametrize(
    ("alert", "expected"),
    [
        ("{on: FAILURE, to: oncall}", None),
        ("{on: failure, to: [nobody, a@example.com], disabled: true}", None),
        ("{on: failure, to: oncal}", 'Did you mean "oncall"?'),
        ("{on: failure, to: a@example.com}", "No mail server is set up"),
        ("{on: failed, to: oncall}", 'Did you mean "failure"?'),
        ("{on: failure, to: 'slack://a/b'}", "Put it under destinations:"),
        ("{to: oncall}", "nothing to report"),
        ("{to: oncall, not_done_by: 6pm}", "not a time of day"),
        ("{to: oncall, running_longer_than: 2h}", "The timeout ends the work before"),
    ],
)
def test_validation_explains_an_alert_that_could_not_work(sandbox, alert, expected):
    sandbox.write("platform.yaml", "destinations: {oncall: {url: {env: ONCALL_URL}}}")
    sandbox.workflow("daily", f"timeout: 1h\ntasks: [{{name: a, script: a.py}}]\nalerts: [{alert}]")
    said = [
        f"{one.message} {one.hint}" for one in workflow_file(sandbox.project, "daily").diagnostics
    ]
    assert [expected in text for text in said] == ([True] if expected else [])


@pytest.mark.parametrize("key", ["on: missed", "no_success_for: 1d"])
def test_a_task_cannot_have_a_workflows_alert(sandbox, key):
    sandbox.write("platform.yaml", "destinations: {oncall: {url: {env: ONCALL_URL}}}")
    sandbox.workflow("daily", f"tasks: [{{name: a, script: a.py, alerts: {{{key}, to: oncall}}}}]")
    [error] = workflow_file(sandbox.project, "daily").errors
    assert "is about a whole workflow" in error.message
