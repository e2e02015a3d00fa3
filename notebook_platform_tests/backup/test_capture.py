"""Backups that are taken while a writer publishes, logs and cleans up as fast as it can."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from itertools import count

import dagster as dg
import pytest
from dagster._core.remote_origin import RemoteJobOrigin
from deltalake import DeltaTable
from pyarrow.parquet import read_table

from notebook_platform.backup import capture, history
from notebook_platform.backup.sqlite_copies import connect
from notebook_platform.base.atomic import discard, write_file
from notebook_platform.dagster_compat.runs import repository_origin
from notebook_platform.orchestration.state.instance import instance_in, open_instance
from notebook_platform.outputs.retention import Policy, output_garbage
from notebook_platform.service import NbpError, Platform
from notebook_platform_tests.backup.copies import add_run, copy_of
from notebook_platform_tests.outputs.publishers import catalog_of, numbers, publish, stored_together
from notebook_platform_tests.projects import wait_for
from notebook_platform_tests.tables.stored import Warehouse


@contextmanager
def repeating(step):
    """Calls a function with 1, 2, 3 and so on in a thread, and gives the numbers that are done."""
    stop, done = threading.Event(), []

    def repeat():
        for number in count(1):
            step(number)
            done.append(number)
            if stop.is_set():
                return

    with ThreadPoolExecutor(1) as pool:
        writer = pool.submit(repeat)
        try:
            yield done
        finally:
            stop.set()
            writer.result()


def test_history_outputs_tables_and_journals_show_one_moment(sandbox, databases):
    catalog, warehouse = catalog_of(sandbox), Warehouse(sandbox)
    with open_instance(sandbox.project) as instance:
        run = add_run(instance)
        journal = sandbox.project.task_folder(run.run_id, "w", "t") / "writes-0"

        def step(number):
            write_file(journal / f"{number}.json", "")
            warehouse.write("numbers", {"n": [number]})
            first, _ = stored_together(catalog, {"data.parquet": {"n": [number]}})
            first.commit()
            done = dg.AssetMaterialization("orders", metadata={"number": number})
            instance.report_runless_asset_event(done)
            instance.report_engine_event(f"Published {number}", run)
            discard(journal / f"{number}.json")
            policy = Policy(1, datetime.now(UTC), lambda run_id: None)
            for garbage in output_garbage(catalog, policy, dry_run=False):
                garbage.delete()

        with repeating(step) as done:
            wait_for(lambda: len(done) > 1, "the first versions")
            copies = [copy_of(sandbox, name, postgres_url=databases()) for name in "abc"]

    seen = set()
    for copy, restored in copies:
        with instance_in(restored.dagster_home) as instance:
            messages = [one.message for one in instance.all_logs(run.run_id)]
        logged = sum(message.startswith("Published") for message in messages)
        [published] = numbers(catalog_of(copy))
        assert numbers(catalog_of(copy), "Lines") == [published]
        rows = sum(
            read_table(file).num_rows
            for file in DeltaTable(Warehouse(copy).folder("numbers")).file_uris()
        )
        assert logged <= published <= rows <= logged + 1
        # Rows that the history does not count as done can still be undone.
        assert (
            rows == logged
            or (copy.root / journal.relative_to(sandbox.root) / f"{rows}.json").exists()
        )
        seen.add(published)
    assert len(seen) == 3


def test_what_happens_after_the_moment_does_not_reach_the_copy(sandbox, monkeypatch):
    catalog, take = catalog_of(sandbox), capture.Capture.take
    publish(catalog, [1])
    watermark, large = (
        sandbox.write(".nbp/files/watermark", "1"),
        sandbox.write("large", "x" * 2**21),
    )
    landed = sandbox.write("landing/a.csv", "n")
    with open_instance(sandbox.project) as instance:
        run, failed = add_run(instance), add_run(instance, dg.DagsterRunStatus.FAILURE)
        instance.report_engine_event("Before", run)
        origin = RemoteJobOrigin(repository_origin("here"), "job")
        queued, change = add_run(instance, remote_job_origin=origin), dg.DagsterEvent
        instance.report_dagster_event(
            change("PIPELINE_ENQUEUED", "job", message="In"), queued.run_id
        )
        journal = sandbox.write(f".nbp/runs/{failed.run_id}/tasks/w/t/writes-0/1.json", "{}")

        def take_and_go_on(*arguments):
            moment = take(*arguments)
            instance.report_engine_event("After", run)
            instance.report_run_canceled(queued)
            add_run(instance)
            publish(catalog, [2])
            Platform(sandbox.root).outputs.clean(keep=1, older_than="0s")
            policy = Policy(1, datetime.now(UTC), lambda run_id: None)
            assert [one.delete() for one in output_garbage(catalog, policy, dry_run=False)]
            watermark.write_text("2")
            landed.unlink()
            discard(journal.parent)
            wait_for(
                lambda: large.write_text("y") and large.stat().st_mtime > moment.timestamp(),
                "the clock",
            )
            return moment

        monkeypatch.setattr(capture.Capture, "take", take_and_go_on)
        copy, restored = copy_of(sandbox)

    assert numbers(catalog_of(copy)) == [1]
    assert (copy.root / ".nbp/files/watermark").read_text() == "1"
    assert all((copy.root / one.relative_to(sandbox.root)).exists() for one in (landed, journal))
    with open_instance(copy.project) as instance:
        assert set(instance.get_run_ids()) == {run.run_id, failed.run_id, queued.run_id}
        assert [one.message[:11] for one in instance.all_logs(queued.run_id)] == [
            "In",
            "The project",
        ]
        messages = [one.message for one in instance.all_logs(run.run_id)]
    assert "Before" in messages and "After" not in messages
    assert restored.warnings == [
        "large was written during the backup, which may hold only part of it."
    ]


def test_a_table_that_never_rests_is_named_and_holds_up_no_writer(sandbox, monkeypatch, tmp_path):
    monkeypatch.setattr(capture, "PATIENCE_SECONDS", 0)
    monkeypatch.setattr(history, "PAUSE_SECONDS", 0.2)
    warehouse, update = Warehouse(sandbox), capture.Capture._update
    with open_instance(sandbox.project) as instance:

        def update_and_commit(self):
            warehouse.write("numbers", {"n": [1]})
            # In the middle of a pause this waits, and the backup with it, until the pause runs out.
            add_run(instance)
            return update(self)

        monkeypatch.setattr(capture.Capture, "_update", update_and_commit)
        with pytest.raises(NbpError, match=r"numbers/_delta_log kept changing\. Back up again"):
            Platform(sandbox.root).backups.create(tmp_path / "b.tar")
    assert [one.name for one in tmp_path.iterdir()] == ["project"]


def test_a_history_that_stays_locked_is_named(sandbox, monkeypatch, tmp_path):
    monkeypatch.setattr(capture, "PATIENCE_SECONDS", 0)
    with (
        open_instance(sandbox.project) as instance,
        closing(connect(sandbox.root / ".nbp/dagster/history/runs.db")) as rival,
    ):
        rival.execute("BEGIN IMMEDIATE")
        with pytest.raises(NbpError, match=r"runs\.db stayed locked"):
            Platform(sandbox.root, instance=instance).backups.create(tmp_path / "b.tar")
