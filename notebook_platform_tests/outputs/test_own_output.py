import uuid
from contextlib import suppress

import pytest

from notebook_platform.base.errors import TaskError
from notebook_platform.outputs.own_output import OwnOutput
from notebook_platform.outputs.publisher import Draft, Producer
from notebook_platform.outputs.reader import Table
from notebook_platform.registry.models.outputs import Mode, Output
from notebook_platform_tests.outputs.publishers import (
    draft,
    finish,
    publish,
    query,
    span,
    write_files,
)


@pytest.mark.parametrize(
    ("mode", "window", "run", "seen"),
    [
        ("append", None, "b", ["a"]),
        ("append", None, "c", ["a", "b"]),
        ("append", "2026-01-02", "c", ["a"]),
        ("replace", None, "b", ["a"]),
        ("replace", None, "c", ["b"]),
        ("replace_range", "2026-01-02", "b", ["a"]),
        ("replace_range", "2026-01-02", "c", ["a"]),
        ("replace", "2026-01-02", "c", ["a"]),
    ],
)
def test_work_that_is_done_again_does_not_build_on_itself(catalog, mode, window, run, seen):
    publish(catalog, [1], mode, window=window and "2026-01-01", run="a")
    for _ in range(2):
        publish(catalog, [2], mode, window=window, run="b")
    start = OwnOutput(draft(catalog, {}, mode, window=window, run=run)).starting_point()
    assert [write.idempotency_key for write in start.writes] == seen


def test_a_repair_of_the_first_run_starts_from_nothing(catalog):
    publish(catalog, [1], run="a")
    assert OwnOutput(draft(catalog, {}, run="a")).starting_point() is None


def attempt(catalog, mode, day=None):
    """A draft under the rule, and its view of its own output."""
    window = day and f"2026-01-0{day}"
    made = draft(catalog, {"a.txt": "a"}, mode, window=window)
    own = OwnOutput(made)
    made.rules.append(own.check)
    return made, own


def build(catalog, mode, *days):
    for day in days:
        made, own = attempt(catalog, mode, day)
        own.starting_point()
        finish(made)


MODES = pytest.mark.parametrize("mode", ["replace", "replace_range", "append"])


@MODES
@pytest.mark.parametrize("reads", [True, False])
def test_an_old_window_is_refused_even_if_the_code_goes_on_without_the_output(catalog, mode, reads):
    build(catalog, mode, 1, 2, 3)
    made, own = attempt(catalog, mode, 2)
    if reads:
        with suppress(TaskError):
            own.starting_point()
    command = "nbp backfill sales --from 2026-01-02 --to 2026-01-03 --replay$"
    with pytest.raises(TaskError, match=command):
        finish(made)
    assert catalog.latest("Orders").number == 3


@pytest.mark.parametrize(
    ("mode", "mine", "other", "message"),
    [
        ("replace", None, None, "has changed since"),
        ("replace", 3, 2, "has changed since"),
        ("replace_range", 2, 1, "has changed since"),
        ("append", 2, 3, "--replay"),
    ],
)
def test_a_run_that_was_overtaken_publishes_nothing(catalog, mode, mine, other, message):
    build(catalog, mode, mine and 1)
    made, own = attempt(catalog, mode, mine)
    own.starting_point()
    build(catalog, mode, other)
    with pytest.raises(TaskError, match=message):
        finish(made)
    assert catalog.latest("Orders").number == 2


@pytest.mark.parametrize(("mode", "day"), [("append", None), ("replace", 2), ("replace_range", 2)])
def test_overlapping_runs_with_the_same_start_both_publish(catalog, mode, day):
    build(catalog, mode, day and 1)
    made, own = attempt(catalog, mode, day)
    own.starting_point()
    build(catalog, mode, day)
    assert finish(made).number == 3


@MODES
def test_a_window_that_was_taken_back_cannot_be_skipped_but_one_that_never_ran_can(catalog, mode):
    build(catalog, mode, 1, 3, 4)
    catalog.roll_back("Orders", 1)
    with pytest.raises(TaskError, match=r"--from 2026-01-03 --to 2026-01-05$"):
        build(catalog, mode, 5)


def test_a_rerun_after_a_rollback_starts_from_what_the_restored_version_was_built_on(catalog):
    build(catalog, "replace", 1, 2)
    catalog.roll_back("Orders", 1)
    build(catalog, "replace", 1, 2)
    catalog.roll_back("Orders", 2)
    assert attempt(catalog, "replace", 2)[1].starting_point().version.number == 1


def test_a_start_that_was_cleaned_away_is_not_taken_for_nothing(catalog):
    build(catalog, "replace", 1, 2)
    catalog.expire_before("Orders", 2)
    with pytest.raises(TaskError, match="deleted by `nbp clean`"):
        build(catalog, "replace", 2)


def counter(catalog, key, window=None, call=""):
    """A merge that has read its output, and adds one to a key's n."""
    producer = Producer("sales", "a", "run", str(uuid.uuid4()), window and span(window), call)
    made = Draft(catalog, Output(name="Orders", mode="merge", key="ID"), Mode.MERGE, producer)
    own = OwnOutput(made)
    made.rules.append(own.check)
    start, rows = own.starting_point(), []
    if start and start.writes:
        rows = Table(catalog, start).to_arrow().to_pylist()
    before = sum(row["n"] for row in rows if row["id"] == key)
    write_files(made.location, {"a.parquet": {"id": [key], "n": [before + 1]}})
    return made


@pytest.mark.parametrize("window", [None, "2026-01-01"])
def test_a_merge_may_not_replace_a_row_that_came_after_it_read(catalog, window):
    first, same, other = (counter(catalog, int(call[0]), window, call) for call in ("1", "1b", "2"))
    finish(first)
    finish(other)
    with pytest.raises(TaskError, match="has changed since"):
        finish(same)
    finish(counter(catalog, 1, window, "1b"))
    assert query(catalog, "FROM t ORDER BY id") == [(1, 2), (2, 1)]


def test_a_compaction_of_what_a_merge_has_read_does_not_refuse_it(catalog):
    for _ in range(9):
        finish(counter(catalog, 1))
    for _ in range(3):
        finish(counter(catalog, 2))
    late = counter(catalog, 1)
    before = {write.id for write in catalog.current("Orders").writes}
    for _ in range(4):
        finish(counter(catalog, 2))
    assert any(one.compacted and one.id not in before for one in catalog.current("Orders").writes)
    finish(late)
    assert query(catalog, "FROM t ORDER BY id") == [(1, 10), (2, 7)]


def test_a_rerun_of_a_windows_calls_gives_each_what_it_saw_the_first_time(catalog):
    for call in ("eu", "us") * 2:
        finish(counter(catalog, 1, "2026-01-01", call))
    assert query(catalog, "FROM t") == [(1, 2)]
