"""A task's two outputs, where the storage refuses a version at the worst moment."""

from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest

from notebook_platform.base.errors import TaskError
from notebook_platform.outputs import manifest
from notebook_platform.outputs.retention import Policy, output_garbage
from notebook_platform.outputs.storage import LocalStorage
from notebook_platform_tests.outputs.publishers import numbers, publish, stored_together


@contextmanager
def refusing(name):
    create = LocalStorage.create

    def guarded(storage, path, content):
        if path.startswith(f"{name}/versions"):
            raise PermissionError(path)
        return create(storage, path, content)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(LocalStorage, "create", guarded)
        yield


def pair(catalog, number):
    return stored_together(catalog, {"data.parquet": {"n": [number]}}, "append")


def both(catalog):
    return numbers(catalog, "Orders"), numbers(catalog, "Lines")


def fail_at(catalog, name):
    pair(catalog, 1)[0].commit()
    drafts = pair(catalog, 2)
    with refusing(name), pytest.raises(TaskError, match="PermissionError"):
        drafts[0].commit()
    for made in drafts:
        made.close()


def test_a_failure_at_the_first_output_publishes_neither_and_is_forgotten(catalog, monkeypatch):
    fail_at(catalog, "orders")
    pair(catalog, 3)[0].commit()
    assert both(catalog) == ([1, 3], [1, 3])
    assert len(catalog.storage.children("_batches")) == 1
    monkeypatch.setattr(manifest, "LATE_COMMIT", timedelta(0))
    assert both(catalog) == ([1, 3], [1, 3])
    assert catalog.storage.children("_batches") == []


def test_a_reader_that_may_not_write_gets_the_version_before(catalog):
    fail_at(catalog, "lines")
    with refusing("lines"):
        assert both(catalog) == ([1, 2], [1])
    assert both(catalog) == ([1, 2], [1, 2])


def test_the_missing_version_comes_before_a_later_publishers(catalog):
    fail_at(catalog, "lines")
    publish(catalog, [3], name="Lines")
    assert both(catalog) == ([1, 2], [3])
    assert catalog.latest("lines").number == 3


def test_cleaning_never_deletes_files_that_a_batch_still_owes(catalog):
    fail_at(catalog, "lines")
    policy = Policy(1, datetime.now(UTC), lambda run_id: datetime(2000, 1, 1, tzinfo=UTC))
    with refusing("lines"), pytest.raises(TaskError):
        list(output_garbage(catalog, policy, dry_run=False))
    assert list(output_garbage(catalog, policy, dry_run=False)) == []
    assert both(catalog) == ([1, 2], [1, 2])


def test_a_rival_that_changes_the_second_outputs_columns_stops_both(catalog):
    drafts = pair(catalog, 1)
    publish(catalog, ["text"], "append", name="Lines")
    with pytest.raises(TaskError, match="does not fit"):
        drafts[0].commit()
    assert catalog.latest("orders") is None
