from datetime import UTC, datetime
from itertools import pairwise

import pytest

from notebook_platform.base.errors import NbpError
from notebook_platform.orchestration.defs.partitions import partitions_of
from notebook_platform.registry import windows
from notebook_platform.registry.models.workflow import Workflow
from notebook_platform_tests.outputs.publishers import span, windowed

NOW = datetime(2026, 12, 1, 0, 30, tzinfo=UTC)
# Havana and Santiago change their clocks at midnight, and Kolkata's offset is not whole hours.
ZONES = ["UTC", "Europe/Helsinki", "America/Havana", "America/Santiago", "Asia/Kolkata"]


@pytest.mark.parametrize("zone", ZONES)
@pytest.mark.parametrize("every", ["hour", "day", "week", "month"])
def test_windows_are_dagsters_partitions_through_both_clock_changes(every, zone):
    workflow = windowed(every, "2026-03-01" if every != "month" else "2026-02-14", timezone=zone)
    definition = partitions_of(workflow)
    first, last = windows.first_window(workflow), windows.closed_window(workflow, NOW)
    ours = windows.windows_from_to(workflow, first.key, last.key, NOW)
    assert [one.key for one in ours] == definition.get_partition_keys(current_time=NOW)
    assert windows.default_key(workflow, NOW) == ours[-1].key
    for one, later in pairwise(ours):
        assert one.end == later.start
        if every != "hour" or one.start.utcoffset() != later.end.utcoffset():
            assert windows.window_of_key(workflow, later.key) == later
            assert windows.window_key(workflow, later.key, NOW) == later.key
            assert definition.time_window_for_partition_key(later.key).start.timestamp() == (
                later.start.timestamp()
            )


@pytest.mark.parametrize(
    ("text", "every", "dates", "times"),
    [
        ("2026-03-29", "day", ("03-29", "03-29"), ("03-29T00:00:00+02:00", "03-30T00:00:00+03:00")),
        (
            "2026-01-10",
            "week",
            ("01-08", "01-14"),
            ("01-08T00:00:00+02:00", "01-15T00:00:00+02:00"),
        ),
        ("2026-02", "month", ("02-01", "02-28"), ("02-01T00:00:00+02:00", "03-01T00:00:00+02:00")),
        (
            "2026-01-05 23:30",
            "hour",
            ("01-05",) * 2,
            ("01-05T23:00:00+02:00", "01-06T00:00:00+02:00"),
        ),
        ("2026-01-05T23Z", "day", ("01-06",) * 2, ("01-06T00:00:00+02:00", "01-07T00:00:00+02:00")),
    ],
)
def test_dates_include_their_end_and_times_exclude_it(text, every, dates, times):
    values = span(text, every, timezone="Europe/Helsinki").variables
    names = ("partitionDate", "fromDate", "toDate", "fromTime", "toTime")
    assert [values[name] for name in names] == [f"2026-{end}" for end in (dates[0], *dates, *times)]


def test_the_window_that_just_closed_is_in_the_schedules_zone():
    schedule = {"name": "nightly", "cron": "0 2 * * *", "timezone": "America/New_York"}
    given = windowed().model_dump(exclude_unset=True) | {"schedules": [schedule]}
    assert windows.closed_window(Workflow.model_validate(given), NOW).key == "2026-11-29"
    assert windows.closed_window(windowed(), NOW.replace(minute=0)).key == "2026-11-30"


def test_start_and_end_bound_the_windows():
    workflow = windowed(end="2026-01-03")
    assert windows.closed_window(workflow, NOW) is None
    assert windows.default_key(workflow, NOW) == "2026-01-03"
    assert partitions_of(workflow).get_partition_keys()[-1] == "2026-01-03"
    with pytest.raises(NbpError, match="first closes at 2027-01-02"):
        windows.default_key(windowed(start="2027-01-01"), NOW)


def test_a_range_of_dates_covers_all_their_hours():
    hourly = windowed("hour", timezone="Europe/Helsinki")
    assert len(windows.windows_from_to(hourly, "2026-10-25", "2026-10-25", NOW)) == 25
    assert len(windows.windows_from_to(hourly, "2026-01-01T22", "2026-01-02T01", NOW)) == 4
    with pytest.raises(NbpError, match="Swap"):
        windows.windows_from_to(hourly, "2026-01-02", "2026-01-01", NOW)


@pytest.mark.parametrize(
    ("every", "text", "message"),
    [
        ("day", "31.1.2026", "not a date"),
        ("day", "2026-02-30", "not a date"),
        ("day", "9999-12-31", "not a date"),
        ("day", "2025-12-31", "before window.start"),
        ("day", "2026-12-01", "does not close until"),
        ("hour", "2026-01-05", "Give an hour"),
        ("hour", "2026-03-29T03", "skip"),
    ],
)
def test_a_date_that_names_no_closed_window_is_refused(every, text, message):
    with pytest.raises(NbpError, match=message):
        windows.window_key(windowed(every, timezone="Europe/Helsinki"), text, NOW)
