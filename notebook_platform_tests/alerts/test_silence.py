from datetime import UTC, datetime, time
from zoneinfo import ZoneInfo

import pytest

from notebook_platform.alerts.silence import expected_since, latest_time
from notebook_platform.registry.models.alerts import Alert
from notebook_platform.registry.models.schedules import Schedule


def at(day, hour):
    return datetime(2026, 1, day, hour, tzinfo=UTC)


@pytest.mark.parametrize(
    ("cron", "turned_on", "since"),
    [
        (None, None, at(10, 0)),
        ("0 2 * * *", at(1, 0), at(10, 2)),
        ("0 23 * * *", at(1, 0), at(9, 23)),
        ("0 * * * *", at(1, 0), at(9, 6)),
        ("0 2 * * 1-5", at(1, 0), None),
        ("0 2 * * *", at(10, 3), None),
    ],
)
def test_success_is_expected_from_when_the_workflow_was_due_that_day(cron, turned_on, since):
    schedules = [(Schedule(cron=cron), turned_on)] if cron else []
    saturday = at(10, 6)
    assert expected_since(time(6), UTC, saturday, schedules) == since


def test_deadline_at_midnight_is_about_the_day_before():
    assert expected_since(time(0), UTC, at(10, 0), []) == at(9, 0)


def test_deadline_that_the_clock_skips_comes_as_the_gap_ends():
    noon = datetime(2026, 3, 29, 12, tzinfo=UTC)
    assert latest_time(time(3, 30), ZoneInfo("Europe/Helsinki"), noon) == noon.replace(hour=1)


@pytest.mark.parametrize(
    ("keys", "events"),
    [
        ({"on": "failure"}, ["missed", "invalid"]),
        ({"on": "invalid"}, ["invalid"]),
        ({"not_done_by": "00:00"}, ["missed"]),
        ({"on": "success"}, []),
    ],
)
def test_who_hears_of_runs_that_do_not_happen(keys, events):
    alert = Alert(to="oncall", **keys)
    assert [event for event in ("missed", "invalid") if alert.hears_of(event)] == events
