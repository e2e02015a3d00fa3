import json
import os
from datetime import date
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

from notebook_platform.base.errors import ErrorCode, NbpError, TaskError
from notebook_platform.outputs import commit_rules
from notebook_platform.outputs.reader import Tables
from notebook_platform_tests.outputs.publishers import (
    catalog_of,
    draft,
    files_in,
    finish,
    numbers,
    publish,
    query,
    refusal,
    span,
    table,
)
from notebook_platform_tests.projects import Sandbox


def test_each_attempt_gets_its_own_empty_folder(catalog):
    first, second = draft(catalog, {}, run="same"), draft(catalog, {}, run="same")
    assert first.location != second.location
    assert list(first.location.iterdir()) == list(second.location.iterdir()) == []


def test_replace_swaps_the_data_and_leaves_earlier_readers_theirs(catalog):
    publish(catalog, [1, 2])
    reader = Tables(catalog.environment)
    before = reader.get("orders")
    version = publish(catalog, {"other.parquet": {"n": [3]}})
    assert (version.number, version.rows, numbers(catalog)) == (2, 1, [3])
    assert reader.get("ORDERS") == before
    assert files_in(before.folder) == ["data.parquet"]


def test_an_attempt_that_is_not_committed_leaves_nothing(catalog):
    publish(catalog, [1])
    before = files_in(Path(catalog.storage.root))
    made = draft(catalog, {"data.parquet": {"n": [2]}})
    made.seal()
    made.store()
    made.close()
    assert files_in(Path(catalog.storage.root)) == before


@pytest.mark.parametrize("mode", ["replace_range", "append"])
def test_rerunning_a_window_replaces_it_and_keeps_the_rest(catalog, mode):
    for day, values in (("01", [1]), ("02", [2, 2]), ("03", [3]), ("02", [20])):
        version = publish(catalog, values, mode, window=f"2026-01-{day}")
    assert (numbers(catalog), version.rows) == ([1, 3, 20], 3)


def test_append_counts_a_run_once_however_often_it_is_retried_or_repaired(catalog):
    for run, values in (("a", [1]), ("b", [2]), ("b", [3]), ("c", [3])):
        publish(catalog, values, "append", run=run)
    assert numbers(catalog) == [1, 3, 3]


def test_append_copies_no_data_and_writes_a_manifest_of_constant_size(catalog):
    for number in range(12):
        publish(catalog, {"part.bin": str(number)}, "append")
    root = Path(catalog.storage.root, "orders")
    stored = {file.stat().st_ino for file in root.glob("data/*/*")}
    assert {file.stat().st_ino for file in table(catalog).folder.iterdir()} == stored
    sizes = [file.stat().st_size for file in sorted(root.glob("versions/*"))]
    assert len(stored) == 12
    assert max(sizes) < min(sizes) + 20


def test_a_long_log_reads_the_same_across_its_full_listings(catalog, monkeypatch):
    monkeypatch.setattr(commit_rules, "_FULL_LISTING_EVERY", 4)
    expected = {}
    for number in range(1, 15):
        day = f"2026-01-0{number % 5 + 1}"
        expected[day] = str(number)
        version = publish(catalog, {"n.txt": str(number)}, "replace_range", window=day)
        assert (catalog.latest("orders").number, version.base) == (number, number // 4 * 4 or 1)
        found = sorted(file.read_text() for file in table(catalog).folder.iterdir())
        assert found == sorted(expected.values())


def test_a_publisher_that_loses_the_race_builds_on_the_winner(catalog):
    publish(catalog, [1], "append")
    create = catalog.storage.create

    def after_a_rival(path, content):
        catalog.storage.create = create
        publish(catalog, [2], "append")
        return create(path, content)

    catalog.storage.create = after_a_rival
    assert publish(catalog, [3], "append").number == 3
    assert numbers(catalog) == [1, 2, 3]


def test_a_commit_whose_answer_was_lost_counts_once(catalog):
    create = catalog.storage.create
    catalog.storage.create = lambda path, content: create(path, content) and create(path, content)
    assert publish(catalog, [1], "append", window="2026-01-01").number == 1
    assert catalog.latest("orders").number == 1


@pytest.mark.parametrize(
    "files", [{}, {"data.csv": ""}, {"_SUCCESS": "", "._SUCCESS.crc": "x", "_temporary/0/a": "x"}]
)
def test_an_empty_output_is_refused_and_the_old_data_stays(catalog, files):
    publish(catalog, [1])
    error = refusal(catalog, files)
    assert error.code is ErrorCode.OUTPUT_NOT_WRITTEN
    assert "location_orders" in error.message
    assert numbers(catalog) == [1]


def test_allow_empty_clears_a_window_and_keeps_the_columns(catalog):
    publish(catalog, [1], "replace_range", window="2026-01-01")
    publish(catalog, [2], "replace_range", window="2026-01-02")
    publish(catalog, {}, "replace_range", window="2026-01-01", allow_empty=True)
    assert numbers(catalog) == [2]
    assert publish(catalog, {}, "replace_range", window="2026-01-02", allow_empty=True).rows == 0
    assert query(catalog, "SELECT count(n) FROM t") == [(0,)]


def test_a_table_with_no_rows_counts_as_written(catalog):
    assert publish(catalog, {"data.parquet": {"n": pa.array([], pa.int64())}}).rows == 0


def test_any_files_are_published_as_they_are(catalog):
    files = {"model.pkl": "x", "_delta_log/0.json": "{}", ".hidden": "y", "a b/é [1].txt": "z"}
    version = publish(catalog, files)
    assert (version.rows, version.file_count, version.size) == (None, 4, 5)
    assert files_in(table(catalog).folder) == sorted(files)
    with pytest.raises(TaskError, match="not a table"):
        query(catalog, "FROM t")


def test_files_of_one_name_all_get_another_so_that_none_passes_for_the_whole(catalog):
    publish(catalog, {"data.csv.gz": "", "only.txt": "1"}, "append", window="2026-01-01")
    publish(catalog, {"data.csv.gz": "", "x": "1"}, "append", window="2026-01-02")
    publish(catalog, {"x/y": "1"}, "append", window="2026-01-03")
    assert files_in(table(catalog).folder) == [
        "data-2026-01-01.csv.gz",
        "data-2026-01-02.csv.gz",
        "only.txt",
        "x-2026-01-02",
        "x/y",
    ]


def test_hive_folders_become_columns_and_codes_keep_their_zeros(tmp_path):
    catalog = catalog_of(Sandbox(tmp_path / "team=it's [a]*"))
    for day, code in (("2026-01-01", "01"), ("2026-01-02", "a%2Fb")):
        files = {f"day={day}/code={code}/year=2026/part-0.parquet": {"n": [1]}}
        publish(catalog, files, "replace_range", window=day)
    nulls = {"day=__HIVE_DEFAULT_PARTITION__/code=7/year=2026/part-0.parquet": {"n": [2]}}
    version = publish(catalog, nulls, "replace_range", window="2026-01-03")
    assert version.rows == 3
    assert query(catalog, "FROM t ORDER BY day") == [
        (1, "01", date(2026, 1, 1), 2026),
        (1, "a/b", date(2026, 1, 2), 2026),
        (2, "7", None, 2026),
    ]


def test_csv_and_json_are_tables_too(catalog):
    version = publish(catalog, {"a.csv": "zip,n\n00120,1\n", "notes.txt": "x"})
    assert version.columns == {"zip": "VARCHAR", "n": "BIGINT"}
    assert query(catalog, "FROM t") == [("00120", 1)]
    assert publish(catalog, {"a.jsonl": '{"n": 1}\n{"n": 2}\n'}).rows == 2


def test_a_cut_off_parquet_file_is_refused(catalog):
    error = refusal(catalog, {"good.parquet": {"n": [1]}, "cut.parquet": "PAR1 and no footer"})
    assert "cut.parquet" in error.message
    assert catalog.latest("orders") is None


def test_links_are_published_as_copies(catalog, tmp_path):
    (tmp_path / "folder").mkdir()
    outside = tmp_path / "folder" / "a.txt"
    outside.write_text("old")
    made = draft(catalog, {})
    (made.location / "soft").symlink_to(outside)
    (made.location / "hard").hardlink_to(outside)
    (made.location / "tree").symlink_to(outside.parent)
    finish(made)
    outside.write_text("new")
    folder = table(catalog).folder
    assert [(folder / name).read_text() for name in ("soft", "hard", "tree/a.txt")] == ["old"] * 3


@pytest.mark.parametrize(
    "spoil",
    [
        lambda folder: (folder / "link").symlink_to(folder / "nowhere"),
        lambda folder: (folder / "link").symlink_to(folder),
        lambda folder: os.mkfifo(folder / "pipe"),
        lambda folder: (folder.rmdir(), folder.write_text("data")),
    ],
)
def test_a_location_that_is_not_plain_files_is_refused(catalog, spoil):
    made = draft(catalog, {})
    spoil(made.location)
    with pytest.raises(TaskError, match='"Orders"'):
        finish(made)
    assert list(catalog.storage.staging.iterdir()) == []


def test_data_that_does_not_fit_what_stays_is_refused(catalog):
    publish(catalog, [1], "append")
    message = refusal(catalog, ["x"], "append").message
    assert '"n" is BIGINT, and the new values are VARCHAR, such as "x"' in message
    assert "csv, not parquet" in refusal(catalog, {"a.csv": "n\n1\n"}, "append").message
    assert "no table, not parquet" in refusal(catalog, {"a.pqt": "x"}, "append").message
    publish(catalog, {"a.parquet": {"n": pa.array([None], pa.string())}}, "append")
    assert publish(catalog, ["x"], "append", allow_schema_change=True).rows == 3
    assert publish(catalog, [True]).columns == {"n": "BOOLEAN"}


@pytest.mark.parametrize("folder", ["", "day={}/"])
def test_pandas_reads_every_column_of_writes_whose_columns_differ(catalog, folder):
    days = [
        {"n": pa.array([], pa.null()), "note": pa.array([], pa.float64())},
        {"n": [1], "note": [None]},
        {"n": [2.5], "note": ["x"], "added": [True]},
    ]
    for day, columns in enumerate(days, 1):
        files = {f"{folder.format(day)}a.parquet": columns}
        publish(catalog, files, "replace_range", window=f"2026-01-0{day}")
    view = table(catalog).folder
    frame = pd.read_parquet(view)
    assert (list(frame["n"]), frame["note"][1], frame["added"][1]) == ([1, 2.5], "x", True)
    assert query(catalog, "SELECT n, note, added FROM t ORDER BY n") == [
        (1, None, None),
        (2.5, "x", True),
    ]
    inode = view.stat().st_ino
    assert table(catalog).folder.stat().st_ino == inode


def test_a_delta_table_with_deleted_files_is_not_read_as_plain_parquet(catalog):
    files = {"old.parquet": {"n": [1]}, "new.parquet": {"n": [2]}, "_delta_log/00.json": "{}"}
    assert publish(catalog, files).rows == 2
    assert publish(catalog, files | {"_delta_log/01.json": "{}"}).rows is None


def test_changing_the_window_never_doubles_or_drops_rows(catalog):
    publish(catalog, [0])
    publish(catalog, [1], "replace_range", window="2026-01-05")
    assert numbers(catalog) == [1]
    publish(catalog, [2], "replace_range", window=span("2026-01-05", timezone="Asia/Tokyo"))
    assert numbers(catalog) == [2]
    error = refusal(catalog, [3], "replace_range", window=span("2026-01-05T06", "hour"))
    assert "only part" in error.message
    publish(catalog, [4], "replace_range", window="2026-02-01")
    publish(catalog, [5], "replace_range", window=span("2026-01-20", "month"))
    assert numbers(catalog) == [4, 5]


def test_the_two_like_hours_of_autumn_are_both_kept(catalog):
    for number, hour in enumerate(("2026-10-25T03+03:00", "2026-10-25T03+02:00")):
        window = span(hour, "hour", timezone="Europe/Helsinki")
        publish(catalog, [number], "replace_range", window=window)
    assert numbers(catalog) == [0, 1]


def test_a_task_reads_what_its_own_upstream_published_despite_an_overlapping_run(catalog):
    mine = draft(catalog, {"data.parquet": {"n": [1]}})
    finish(mine)
    publish(catalog, [2])
    assert Tables(catalog.environment, {"orders": mine.address}).get("orders").version == 1


def test_rollback_is_a_new_version_that_later_ones_build_on(catalog):
    for number in (1, 2, 3):
        publish(catalog, [number], "append")
    version = catalog.roll_back("orders", 1)
    assert (version.number, version.restores, version.name, version.rows) == (4, 1, "Orders", 1)
    publish(catalog, [5], "append")
    assert numbers(catalog) == [1, 5]
    catalog.roll_back("orders", 3)
    assert numbers(catalog) == [1, 2, 3]
    with pytest.raises(NbpError, match=r"does not exist\. Use 1 to 6"):
        catalog.roll_back("orders", 9)


def test_a_reader_that_litters_its_input_does_not_reach_the_next(catalog):
    publish(catalog, [1])
    (table(catalog).folder / "data.parquet").rename(table(catalog).folder / "moved")
    assert files_in(table(catalog).folder) == ["data.parquet"]


def test_a_missing_published_file_is_an_error_rather_than_fewer_rows(catalog):
    publish(catalog, [1], "append")
    publish(catalog, [2], "append")
    next(Path(catalog.storage.root).glob("orders/data/*/*")).unlink()
    with pytest.raises(TaskError, match="changed or deleted"):
        table(catalog)


def test_a_newer_format_is_neither_read_nor_written_over(catalog):
    publish(catalog, [1])
    (entry,) = Path(catalog.storage.root).glob("orders/versions/*")
    assert json.loads(entry.read_text())["format"] == 2
    entry.write_text('{"format": 3}')
    assert "Upgrade" in refusal(catalog, [2]).message


def test_environments_share_nothing(sandbox):
    sandbox.write("platform.yaml", "environments: {dev: {default: true}, prod: {storage: data}}")
    publish(catalog_of(sandbox), [1])
    assert catalog_of(sandbox, "prod").names() == []
    publish(catalog_of(sandbox, "prod"), [2])
    assert numbers(catalog_of(sandbox, "dev")) == [1]
    assert (sandbox.root / "data" / "orders").is_dir()


def test_storage_that_cannot_be_used_is_named(sandbox):
    sandbox.write("platform.yaml", "environments: {prod: {storage: platform.yaml/data}}")
    assert "platform.yaml/data" in refusal(catalog_of(sandbox), [1]).message


def test_replace_holds_the_latest_window_and_an_older_run_reads_its_own(catalog):
    publish(catalog, [3], window="2026-01-03")
    older = draft(catalog, {"a.parquet": {"m": ["first"]}}, window="2026-01-01")
    version = finish(older)
    assert (version.columns, version.rows, numbers(catalog)) == ({"n": "BIGINT"}, 1, [3])
    downstream = Tables(catalog.environment, {"orders": older.address}).get("orders")
    assert downstream.to_arrow().to_pydict() == {"m": ["first"]}
    publish(catalog, [33], window="2026-01-03")
    assert numbers(catalog) == [33]
