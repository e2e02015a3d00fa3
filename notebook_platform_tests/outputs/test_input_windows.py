import pytest

from notebook_platform.base.errors import TaskError
from notebook_platform.outputs.input_windows import pick
from notebook_platform.registry.models.outputs import Input
from notebook_platform_tests.outputs.publishers import publish, span

WEEK = span("2026-01-01", "week")


def hold(catalog, windows, mode="replace_range"):
    for window in windows:
        window = f"2026-01-{window:02}" if isinstance(window, int) else window
        publish(catalog, {"a.txt": "a"}, mode, window=window)


def picked(catalog, how, window):
    window = span(f"2026-01-{window:02}") if isinstance(window, int) else window
    wanted = Input(name="Orders", windows=how)
    state = pick(catalog.environment.project, wanted, window, catalog.current("Orders"))
    return sorted(write.window.key[8:] if write.window else "" for write in state.writes)


@pytest.mark.parametrize(
    ("held", "how", "window", "expected"),
    [
        ([4, 2, 3], "current", 3, ["03"]),
        ([4, 2, 3], "through", 3, ["02", "03"]),
        ([2, 3], "current", span("2026-01-03", timezone="Asia/Tokyo"), ["03"]),
        (range(1, 9), "current", WEEK, [f"0{day}" for day in range(1, 8)]),
        ([WEEK, span("2026-01-08", "week")], "through", 13, ["01"]),
        ([1, 2], "through", span("2026-01-02T05", "hour"), ["01"]),
    ],
)
def test_a_run_reads_the_windows_that_it_asks_for(catalog, held, how, window, expected):
    hold(catalog, held)
    assert picked(catalog, how, window) == expected


def test_hours_make_up_a_day_of_another_zone_that_has_23(catalog):
    hours = [f"2026-03-{day}T{hour:02}" for day in (28, 29) for hour in range(24)]
    hold(catalog, [span(hour, "hour") for hour in hours[21:46]])
    found = picked(catalog, "current", span("2026-03-29", timezone="Europe/Helsinki"))
    assert (len(found), found[0], found[-1]) == (23, "28-22:00", "29-20:00")


@pytest.mark.parametrize(
    ("held", "how", "window", "message"),
    [
        ([1, 3], "current", 2, 'no data for 2026-01-02. Run "sales"'),
        ([1], "through", 2, "no data for 2026-01-02"),
        ([3], "through", 2, "no data for 2026-01-02"),
        ([1, 3], "through", 3, "no data for 2026-01-02"),
        ([1, 2, 3, 4, 5, 6], "current", WEEK, "no data for 2026-01-07"),
        ([WEEK], "through", 14, "no data for 2026-01-08"),
        ([WEEK], "current", 2, "its week 2026-01-01 reaches outside the run's day"),
        ([None], "through", 2, "its data has no windows"),
    ],
)
def test_a_window_that_is_not_there_is_named(catalog, held, how, window, message):
    hold(catalog, held, "append")
    with pytest.raises(TaskError, match=message):
        picked(catalog, how, window)


def test_days_outside_the_writers_range_are_not_missed(sandbox, catalog):
    hold(catalog, [3, 4])
    window = "window: {every: day, start: 2026-01-03, end: 2026-01-04}"
    sandbox.workflow("sales", window + "\ntasks: [{name: a, sql: SELECT 1, outputs: Orders}]")
    assert picked(catalog, "current", WEEK) == ["03", "04"]


def test_rows_from_before_the_workflow_had_windows_count_as_earlier(catalog):
    hold(catalog, [None, 1], "append")
    assert (picked(catalog, "through", 1), picked(catalog, "current", 1)) == (["", "01"], ["01"])


@pytest.mark.parametrize("how", ["current", "through"])
def test_a_replace_output_serves_only_the_window_that_it_holds(catalog, how):
    hold(catalog, [1, 2], "replace")
    assert picked(catalog, how, 2) == ["02"]
    with pytest.raises(TaskError, match="holds only the day 2026-01-02"):
        picked(catalog, how, 1)
