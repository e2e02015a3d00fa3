"""Whatever is done to an output, each reader gets what a simple model of it holds."""

import pytest

from notebook_platform.outputs import commit_rules, pages
from notebook_platform_tests.outputs.model import MODES, exercise
from notebook_platform_tests.outputs.readers import READERS

RECORDS = {
    name: lambda catalog, read=read: read(catalog).to_pylist() for name, read in READERS.items()
}


@pytest.mark.parametrize(("mode", "is_windowed"), MODES)
def test_every_reader_agrees_with_the_model(sandbox, mode, is_windowed, monkeypatch):
    monkeypatch.setattr(commit_rules, "_FULL_LISTING_EVERY", 4)
    monkeypatch.setattr(pages, "_PAGE_SIZE", 2)
    seen = exercise(sandbox, mode, is_windowed, 0, 3, RECORDS)
    assert seen.keys() >= {"write", "rerun", "rollback"}
    assert seen["killed before"] + seen["killed after"]
