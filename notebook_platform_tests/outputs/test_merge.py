"""`mode: merge` keeps one row for each key: that of the latest window or run."""

import pytest
from pydantic import ValidationError

from notebook_platform.registry.models.outputs import Output
from notebook_platform_tests.outputs.publishers import draft, finish, publish, query, refusal
from notebook_platform_tests.outputs.readers import assert_reads


def write(rows, **options):
    columns = {"id": list(rows), "v": list(rows.values())} if isinstance(rows, dict) else rows[0]
    return {"files": {"a.parquet": columns}, "mode": "merge", "key": ["id"], **options}


def merge(catalog, rows, day=None, **options):
    return publish(catalog, **write(rows, window=day and f"2026-01-0{day}", **options))


def held(catalog):
    rows = query(catalog, "SELECT id, v FROM t")
    assert len(rows) == len(dict(rows)) == catalog.latest("orders").rows
    return dict(rows)


def test_rows_of_the_same_key_are_replaced_and_others_added(catalog):
    merge(catalog, {1: "a", 2: "a"})
    assert merge(catalog, {2: "b", 3: "b"}).rows == 3
    assert_reads(catalog, {"id": [1, 2, 3], "v": ["a", "b", "b"]})


def test_the_later_window_wins_and_a_rerun_takes_back_what_it_no_longer_holds(catalog):
    merge(catalog, {1: "third"}, 3)
    merge(catalog, {1: "first", 2: "first"}, 1)
    merge(catalog, {1: "second", 2: "second", 3: "second"}, 2)
    assert held(catalog) == {1: "third", 2: "second", 3: "second"}
    merge(catalog, {4: "again"}, 2)
    assert held(catalog) == {1: "third", 2: "first", 4: "again"}


def test_a_repair_does_not_undo_a_later_run(catalog):
    merge(catalog, {1: "a", 2: "a"}, run="a")
    merge(catalog, {1: "b"}, run="b")
    merge(catalog, {1: "a", 2: "mended"}, run="a")
    assert held(catalog) == {1: "b", 2: "mended"}


def test_overlapping_runs_both_count(catalog):
    slow = draft(catalog, **write({1: "slow", 2: "slow"}))
    slow.seal()
    slow.store()
    merge(catalog, {2: "quick", 3: "quick"})
    slow.commit()
    assert held(catalog) == {1: "slow", 2: "slow", 3: "quick"}


def test_a_rollback_brings_replaced_rows_back(catalog):
    merge(catalog, {1: "a"})
    merge(catalog, {1: "b", 2: "b"})
    catalog.roll_back("orders", 1)
    merge(catalog, {3: "c"})
    assert held(catalog) == {1: "a", 3: "c"}


def test_replaced_rows_are_freed_and_only_the_latest_runs_can_be_repaired(catalog):
    expected = {}
    for run in range(20):
        rows = {0: f"{run}", 1: f"{run}", 2: f"{run}"} | ({100 + run: "once"} if run < 2 else {})
        merge(catalog, rows, run=f"run{run}")
        expected |= rows
        assert held(catalog) == expected
    assert sum(one.rows for one in catalog.current("orders").writes) <= 2 * 5 + 6 * 3
    assert "Start a new run" in refusal(catalog, **write({0: "old"}, run="run1")).message
    merge(catalog, {0: "mended"}, run="run19")
    assert held(catalog) == expected | {0: "mended", 1: "18", 2: "18"}
    catalog.roll_back("orders", 1)
    assert held(catalog) == {0: "0", 1: "0", 2: "0", 100: "once"}


def test_a_compaction_is_dropped_if_a_rival_changed_what_it_covers(catalog):
    for run in range(8):
        merge(catalog, {0: f"{run}"})
    slow = draft(catalog, **write({1: "slow"}))
    slow.seal()
    slow.store()
    assert len(catalog.storage.children("orders/data")) == 10
    catalog.roll_back("orders", 1)
    slow.commit()
    assert held(catalog) == {0: "0", 1: "slow"}


def test_a_key_may_be_several_columns_a_folder_and_of_any_format(catalog):
    options = {"mode": "merge", "key": ["Region", "position"]}
    publish(catalog, {"region=eu/a.csv": "position,rank\n1,1\n2,1\n"}, **options)
    files = {"region=eu/a.csv": "position,rank\n2,2\n", "region=us/a.csv": "position,rank\n1,3\n"}
    publish(catalog, files, **options)
    assert_reads(catalog, {"rank": [1, 2, 3], "position": [1, 2, 1], "region": ["eu", "eu", "us"]})


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"id": [1, None, None]}, "the key (id) has a null in 2 of the rows"),
        ({"id": [7, 7, 7, 8]}, "3 rows share 1 of the keys, such as id = 7"),
        ({"ids": [1]}, 'no column "id", which its key names. Did you mean "ids"?'),
    ],
)
def test_keys_that_do_not_identify_rows_are_refused(catalog, columns, message):
    merge(catalog, {1: "a"})
    assert message in refusal(catalog, **write([columns])).message
    assert held(catalog) == {1: "a"}


def test_a_key_that_two_files_of_a_write_share_is_refused(catalog):
    files = {"1.parquet": {"id": [1]}, "2.parquet": {"id": [1.0]}}
    assert "2 rows share" in refusal(catalog, files, "merge", key=["id"]).message


def test_a_full_load_can_be_merged_into_only_if_its_keys_are_unique(catalog):
    publish(catalog, {"a.parquet": {"id": [1, 1], "v": ["a", "a"]}})
    assert "earlier data" in refusal(catalog, **write({1: "b"})).message
    assert "earlier data" in refusal(catalog, **write([{"id": []}])).message
    publish(catalog, {"a.parquet": {"id": [1, 2], "v": ["a", "a"]}})
    merge(catalog, {1: "b"}, 1)
    assert held(catalog) == {1: "b", 2: "a"}


def test_replaced_rows_do_not_come_back_with_another_key_or_mode(catalog):
    merge(catalog, {1: "a"})
    for change in ({"key": ["v"]}, {"mode": "append", "key": []}):
        assert "merged by id" in refusal(catalog, **write({1: "b"}) | change).message
    finish(draft(catalog, **write({1: "b"}) | {"mode": "replace", "key": []}))
    assert held(catalog) == {1: "b"}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"mode": "merge"}, "Add key"),
        ({"key": "id"}, "Add mode: merge"),
        ({"mode": "merge", "key": ["id", "ID"]}, "twice"),
        ({"mode": "merge", "key": "id", "table": False}, "Remove table: false"),
    ],
)
def test_keys_and_modes_must_agree(keys, message):
    with pytest.raises(ValidationError, match=message):
        Output.model_validate({"name": "Orders", **keys})
