"""A file of an output that is missing or cut off is named by every reader."""

from pathlib import Path

import pytest

from notebook_platform.base.errors import TaskError
from notebook_platform_tests.outputs.publishers import catalog_of, publish, table
from notebook_platform_tests.outputs.readers import READERS, assert_reads


def cut(file):
    file.chmod(0o644)
    file.write_bytes(file.read_bytes()[:-3])


@pytest.mark.parametrize("damage", [Path.unlink, cut])
@pytest.mark.parametrize(
    ("content", "pattern"),
    [
        ([1], "data/*/data.parquet"),
        ({"a.csv": "n\n1\n22\n"}, "data/*/a.csv"),
        ({"a.csv": "n\n1\n22\n"}, "data/*/.nbp-rows/*"),
        ([1], "versions/*1.json"),
        ([1], "versions/*2.json"),
        ([1], "versions/*3.json"),
    ],
)
def test_no_reader_gets_fewer_rows(sandbox, catalog, damage, content, pattern):
    for _ in range(3):
        publish(catalog, content, "append")
    assert table(catalog).rows.data
    file = next(Path(catalog.storage.root, "orders").glob(pattern))
    damage(file)
    assert catalog.names() == ["orders"]
    for read in READERS.values():
        with pytest.raises(TaskError) as raised:
            read(catalog_of(sandbox))
        assert str(file) in raised.value.message


def test_a_damaged_window_is_mended_by_its_rerun(catalog):
    publish(catalog, [1], "replace_range", window="2026-01-01")
    cut(next(Path(catalog.storage.root).glob("orders/data/*/*")))
    publish(catalog, [2], "replace_range", window="2026-01-02")
    publish(catalog, [1], "replace_range", window="2026-01-01")
    assert_reads(catalog, {"n": [1, 2]})


@pytest.mark.parametrize("damage", [Path.unlink, cut])
def test_what_the_cache_loses_is_made_again(catalog, damage):
    for values in ([1], [2]), ([1], [2.5]):
        files = {"a.parquet": {"id": values[0], "n": values[1]}}
        publish(catalog, files, "merge", key=["id"])
    assert_reads(catalog, {"id": [1], "n": [2.5]})
    for file in catalog.files.cache.glob("*/[0-9]*"):
        damage(file)
    assert_reads(catalog, {"id": [1], "n": [2.5]})
