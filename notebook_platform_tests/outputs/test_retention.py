from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from notebook_platform.base.errors import NbpError
from notebook_platform.outputs import commit_rules
from notebook_platform.outputs.retention import Policy, output_garbage
from notebook_platform_tests.outputs.publishers import draft, files_in, numbers, publish, table


def clean(catalog, versions=1, since=None, ends=None, dry_run=False):
    policy = Policy(versions, since or datetime.now(UTC), (ends or {}).get)
    found = list(output_garbage(catalog, policy, dry_run=dry_run))
    for garbage in () if dry_run else found:
        garbage.delete()
    return [garbage.kind for garbage in found]


def kept(catalog):
    return [version.number for version in catalog.history("orders")]


def test_the_newest_versions_stay_and_a_dry_run_changes_nothing(catalog):
    for number in range(1, 6):
        publish(catalog, [number])
    before = files_in(Path(catalog.storage.root))
    assert clean(catalog, 2, dry_run=True) == ["old version"] * 3
    assert files_in(Path(catalog.storage.root)) == before
    assert clean(catalog, 2) == ["old version"] * 3
    assert (kept(catalog), clean(catalog, 2)) == ([5, 4], [])
    with pytest.raises(NbpError, match="deleted by `nbp clean`"):
        catalog.roll_back("orders", 3)
    assert catalog.roll_back("orders", 4).number == 6
    assert numbers(catalog) == [4]


def test_a_version_stays_while_it_was_recently_current(catalog):
    publish(catalog, [1])
    publish(catalog, [2])
    since = datetime.now(UTC)
    publish(catalog, [3])
    clean(catalog, since=since)
    assert kept(catalog) == [3, 2]


def test_old_files_that_the_current_version_holds_stay(catalog, monkeypatch):
    monkeypatch.setattr(commit_rules, "_FULL_LISTING_EVERY", 3)
    for day in (1, 2, 3, 4, 5, 6, 7, 1):
        publish(catalog, {"n.txt": str(day)}, "replace_range", window=f"2026-01-0{day}")
    assert clean(catalog) == ["old version"]
    assert Path(catalog.storage.root, "orders/versions/0000000003.json").stat().st_size == 0
    publish(catalog, {"n.txt": "8"}, "replace_range", window="2026-01-08")
    assert sorted(file.read_text() for file in table(catalog).folder.iterdir()) == list("12345678")


def test_unpublished_files_go_only_when_their_run_is_surely_over(catalog):
    now = datetime.now(UTC)
    ends = {"over": now - timedelta(days=1), "just": now, "live": now + timedelta(days=1)}
    staged, stored = {}, {}
    for run in (*ends, "unknown"):
        staged[run] = draft(catalog, {"a": "x"}, run=run).location
        made = draft(catalog, {"a": "x"}, run=run)
        made.seal()
        made.store()
        stored[run] = Path(made.address)
    foreign = Path(catalog.storage.root, "orders/data/notes.txt")
    foreign.write_text("not ours")
    assert clean(catalog, ends=ends) == ["unpublished"] * 3
    assert [run for run, folder in staged.items() if folder.exists()] == ["live", "unknown"]
    assert [run for run, folder in stored.items() if folder.exists()] == ["just", "live", "unknown"]
    assert foreign.exists()


def test_cleaning_during_a_rollback_spares_its_files(catalog):
    publish(catalog, [1])
    publish(catalog, [2])
    append = catalog._append
    catalog._append = lambda *arguments: (clean(catalog), append(*arguments))[1]
    catalog.roll_back("orders", 1)
    assert numbers(catalog) == [1]


def test_a_reader_keeps_its_version_after_that_is_cleaned(catalog):
    publish(catalog, {"n.txt": "1"})
    folder = table(catalog).folder
    publish(catalog, {"n.txt": "2"})
    assert clean(catalog) == ["old version"]
    assert (folder / "n.txt").read_text() == "1"
