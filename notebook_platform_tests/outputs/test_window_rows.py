from datetime import UTC, date, datetime
from functools import partial

import pyarrow as pa
import pytest

from notebook_platform.base.errors import TaskError
from notebook_platform.outputs.window_rows import check_rows
from notebook_platform_tests.outputs.publishers import draft, finish, span

HELSINKI = {"timezone": "Europe/Helsinki"}
DAY = span("2026-03-29", **HELSINKI)
WEEK = span("2026-01-01", "week")
# Clocks go back at the end of the first, and forward at the end of the second.
FIRST_THREE = span("2026-10-25T03+03:00", "hour", **HELSINKI)
LAST_TWO = span("2026-03-29T02", "hour", **HELSINKI)


def write(catalog, files, window=DAY, mode="replace_range", **options):
    made = draft(catalog, files, mode, window=window, **options)
    made.rules.append(partial(check_rows, made.output))
    return finish(made)


def utc(*parts):
    return datetime(2026, *parts, tzinfo=UTC)


def naive(*parts):
    return utc(*parts).replace(tzinfo=None)


@pytest.mark.parametrize(
    ("window", "inside", "outside"),
    [
        (DAY, [date(2026, 3, 29)], [date(2026, 3, 28), date(2026, 3, 30), None]),
        (WEEK, [date(2026, 1, 1), date(2026, 1, 7)], [date(2026, 1, 8)]),
        (DAY, [naive(3, 29), naive(3, 29, 23, 59)], [naive(3, 28, 23, 59), naive(3, 30)]),
        (DAY, [utc(3, 28, 22), utc(3, 29, 20, 59)], [utc(3, 28, 21, 59), utc(3, 29, 21)]),
        (DAY, ["2026-03-29", "2026-03-29 23:59:59.5"], ["2026-03-30T00:00", "29.3.2026", ""]),
        (DAY, ["2026-03-28T22:00:00Z", "2026-03-28 17:00:00-05"], ["2026-03-29T21:00:00+00:00"]),
        (DAY, ["2026-03-28T22:00Z", "2026-03-29T00:00+02:00"], ["2026-03-29T21:00Z"]),
        (DAY, [20260329], [20260330, 7]),
        (FIRST_THREE, [utc(10, 25, 0, 30)], [utc(10, 25, 1)]),
        (FIRST_THREE, [naive(10, 25, 3, 30)], [naive(10, 25, 4)]),
        (LAST_TWO, [naive(3, 29, 2, 59)], [naive(3, 29, 3, 30), naive(3, 29, 1, 59)]),
        (LAST_TWO, [date(2026, 3, 29)], [date(2026, 3, 28)]),
    ],
)
def test_rows_outside_the_window_are_counted_and_nothing_is_published(
    catalog, window, inside, outside
):
    with pytest.raises(TaskError, match=rf'^{len(outside)} new rows? of "Orders" \w+ outside the'):
        write(catalog, {"a.parquet": {"At": inside + outside}}, window, date_column="at")
    assert catalog.latest("Orders") is None
    assert write(catalog, {"a.parquet": {"At": inside}}, window, date_column="at").number == 1


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.csv": "day\n2026-03-29\n2026-03-01\n"}, '"day" holds 2026-03-01'),
        ({"day=2026-03-02/a.parquet": {"n": [1]}}, '"day" holds 2026-03-02'),
        ({"a.parquet": {"day": [None]}}, '"day" holds null'),
        ({"a.parquet": {"days": [1]}}, 'no column "day".*"days"'),
        ({"model.bin": "weights"}, "not a table"),
    ],
)
def test_the_refusal_names_a_value_or_what_is_missing(catalog, files, message):
    with pytest.raises(TaskError, match=message):
        write(catalog, files, date_column="day")


@pytest.mark.parametrize("files", [{}, {"a.parquet": {"n": pa.array([], "int64")}}])
def test_a_window_with_no_rows_passes(catalog, files):
    assert write(catalog, files, date_column="day", allow_empty=True).rows == 0


@pytest.mark.parametrize(
    "folder",
    [
        "day=2026-03-28",
        "shop=a/event_date=2026-03-30",
        "dt=20260328",
        "date=2026-03-28%2000%3A00%3A00",
        "year=2026/month=3/day=28",
        "month=2026-02",
    ],
)
def test_a_folder_that_plainly_is_the_date_is_checked_unasked(catalog, folder):
    with pytest.raises(TaskError, match=f"such as {folder}.*date_column: none"):
        write(catalog, {f"{folder}/a.parquet": {"n": [1]}})


@pytest.mark.parametrize(
    ("folder", "options"),
    [
        ("day=2026-03-29", {}),
        ("year=2026/month=03", {}),
        ("due_date=2026-05-01", {}),
        ("day=3", {}),
        ("day=2026-05-01", {"date_column": "none"}),
        ("day=2026-05-01", {"date_column": "sent"}),
        ("day=2026-05-01", {"snapshot": True}),
        ("day=2026-05-01", {"mode": "replace"}),
    ],
)
def test_other_folders_pass(catalog, folder, options):
    assert write(catalog, {f"{folder}/a.parquet": {"sent": ["2026-03-29"]}}, **options).rows == 1
