"""A copy must lead to its own data and history, wherever the original kept its."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import dagster as dg
import pytest

from notebook_platform.backup import capture, restoration
from notebook_platform.backup.relocation import Moves
from notebook_platform.orchestration.run_launcher import NotebookRunLauncher
from notebook_platform.orchestration.state import tags
from notebook_platform.orchestration.state.instance import instance_in, open_instance
from notebook_platform.orchestration.state.locations import location_of
from notebook_platform.orchestration.state.ownership import is_own
from notebook_platform.runtime.integrations.spark.databricks_sql import loaded_files
from notebook_platform.runtime.integrations.spark.writes.journal import Journal, Write
from notebook_platform.service import NbpError, Platform
from notebook_platform.service.requests import RunRequest
from notebook_platform_tests.backup.copies import add_run, copy_of, stamps
from notebook_platform_tests.backup.daemons import daemons
from notebook_platform_tests.outputs.publishers import catalog_of, numbers, publish
from notebook_platform_tests.projects import Sandbox, wait_for
from notebook_platform_tests.servers.s3_server import BUCKET, KEY, SECRET, s3_server
from notebook_platform_tests.tables.stored import Warehouse

Status = dg.DagsterRunStatus


def test_outputs_outside_the_project_move_into_the_copy(sandbox, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    (sandbox.project.state / "outputs").symlink_to(disk)
    settings = f"""
        environments:
          default: {{}}
          far: {{storage: {tmp_path}/lake}}  # A comment stays.
          beside: {{storage: ../beside}}
          whole: {{storage: {sandbox.root}/whole}}
          near: {{storage: near}}
        """
    sandbox.write("platform.yaml", settings)
    names = list(sandbox.project.platform.environments)
    for name in names:
        publish(catalog_of(sandbox, name), [1], "append")
    copy, restored = copy_of(sandbox)
    assert list(restored.storages) == ["far", "beside", "whole"]
    assert "# A comment stays." in (copy.root / "platform.yaml").read_text()
    again, restored = copy_of(copy, "again")
    assert not restored.storages
    for name in names:
        publish(catalog_of(copy, name), [2], "append")
        found = [numbers(catalog_of(one, name)) for one in (sandbox, copy, again)]
        assert found == [[1], [1, 2], [1]]
    assert not list((tmp_path / "lake/_staging").iterdir())


@pytest.mark.service
def test_outputs_in_a_bucket_are_copied_as_of_the_moment(sandbox, monkeypatch):
    with s3_server() as address:
        options = {"endpoint_url": address, "key": {"env": "KEY"}, "secret": {"env": "SECRET"}}
        monkeypatch.setenv("KEY", KEY)
        monkeypatch.setenv("SECRET", SECRET)
        lake = {"storage": f"s3://{BUCKET}/sales", "storage_options": options}
        sandbox.write("platform.yaml", json.dumps({"environments": {"prod": lake}}))
        catalog, take, cleans = catalog_of(sandbox), capture.Capture.take, False
        publish(catalog, [1], "append")

        def take_and_publish(*arguments):
            moment = take(*arguments)
            version = publish(catalog, [2], "append")
            if cleans:
                catalog.expire_before("orders", version.number)
            return moment

        monkeypatch.setattr(capture.Capture, "take", take_and_publish)
        copy, _ = copy_of(sandbox)
        cleans = True
        with pytest.raises(NbpError, match='`nbp clean` deleted version 2 of "orders"'):
            copy_of(sandbox, "late")
    publish(catalog_of(copy), [3], "append")
    assert numbers(catalog_of(copy)) == [1, 3]


def test_stored_paths_lead_into_the_copy_and_what_stays_shared_is_named(sandbox, tmp_path):
    root, warehouse = sandbox.root, Warehouse(sandbox)
    sandbox.write("platform.yaml", "environments: {default: {mlflow_url: 'https://me:pw@ml.test'}}")
    for name, folder in {"inside": root / ".nbp/files/t", "outside": tmp_path / "t"}.items():
        warehouse.define(name, location=f"file:{folder}")
        warehouse.write(name, {"n": [1]})
    (root / "near").symlink_to(root / "workflows")
    (root / "far").symlink_to(tmp_path / "t")
    with open_instance(sandbox.project) as instance:
        journal = f".nbp/runs/{add_run(instance).run_id}/tasks/w/t/writes-0"
    entry = warehouse.store.definition(warehouse.key("inside"))
    Journal(root / journal, root / ".nbp").store(Write("t", f"{root}/data/t", definitions=[entry]))
    sandbox.write(".nbp/files/stream/offsets/0", "")
    sandbox.write(".nbp/files/stream/sources/0/.0.crc", "")
    sandbox.write(".nbp/files/stream/sources/0/0", f'v1\n{{"path":"file://{root}/in/a.csv"}}')
    with closing(sqlite3.connect(sandbox.write(".nbp/mlflow/mlflow.db", ""))) as store, store:
        store.execute("CREATE TABLE runs AS SELECT ? AS artifact_uri", [f"{root}/.nbp/mlflow/a"])

    copy, restored = copy_of(sandbox, "a copy")
    assert Warehouse(copy).folder("inside") == copy.root / ".nbp/files/t"
    [write] = Journal(copy.root / journal, copy.root / ".nbp").writes()
    assert write.address == f"{copy.root}/data/t"
    assert write.definitions == [Warehouse(copy).store.definition(warehouse.key("inside"))]
    [sources] = (copy.root / ".nbp/files/stream/sources/0").iterdir()
    assert sources.read_text() == f'v1\n{{"path":"{copy.root.as_uri()}/in/a.csv"}}'
    with closing(sqlite3.connect(copy.root / ".nbp/mlflow/mlflow.db")) as store:
        assert store.execute("SELECT * FROM runs").fetchall() == [(f"{copy.root}/.nbp/mlflow/a",)]
    assert (copy.root / "near").resolve() == copy.root / "workflows"
    assert restored.left_out == [
        'The MLflow store of the environment "default", at https://ml.test',
        f'The rows of the table main.outside of the environment "default", at file:{tmp_path}/t',
        f"{tmp_path}/t, to which the link far leads",
    ]


@pytest.mark.parametrize(
    ("text", "is_uri", "moved"),
    [
        ("/old one", False, "/new one"),
        ("/old one/t", False, "/new one/t"),
        ("file:/old%20one/t", True, "file:/new%20one/t"),
        ("file:///disk/t", True, "file:///new%20one/.nbp/t"),
        ("FROM delta.`/disk/t`", False, "FROM delta.`/new one/.nbp/t`"),
        ("/disk2/t", False, "/disk2/t"),
        ("/other/disk/t", False, "/other/disk/t"),
        ("dbfs:/disk/t", True, "dbfs:/disk/t"),
        ("s3://disk/t", True, "s3://disk/t"),
    ],
)
def test_only_a_path_in_a_copied_folder_moves(text, is_uri, moved):
    moves = Moves({"/old one": "", "/disk": ".nbp"}, Path("/new one"))
    assert moves.text(text, is_uri=is_uri) == moved


def test_copy_into_knows_the_files_that_it_loaded_in_the_original():
    loaded = {"file:/old/in/a.csv", "file:/older/b.csv", "dbfs:/old/c.csv"}
    assert loaded_files.moved(loaded, {"/old": "/new"}) == {"file:/new/in/a.csv"}


def test_a_queued_run_that_would_load_the_originals_definitions_does_not_start(sandbox):
    code = "from notebook_platform.definitions import load_definitions\n"
    file = sandbox.write("team.py", f"{code}defs = load_definitions({str(sandbox.root)!r})")
    sandbox.workflow(
        "w", "tasks: [{name: t, sql: SELECT 1}]\ntriggers: {file_arrival: {path: in, settle: 0}}"
    )
    with daemons(sandbox, python_file=str(file), attribute="defs") as daemon:
        daemon.tick()
        wait_for(lambda: sandbox.write("in/a", "") and daemon.tick(), "the trigger's run")
    assert {one.state for one in copy_of(sandbox)[1].unfinished_runs} == {"FAILED"}


def test_a_run_that_the_api_queued_runs_in_the_copy_and_keeps_its_key(sandbox):
    sandbox.write("mark.py", "open('ran', 'w').close()")
    sandbox.workflow("w", "tasks: [{name: t, script: mark.py}]")
    launcher = {"module": NotebookRunLauncher.__module__, "class": "NotebookRunLauncher"}
    sandbox.write(".nbp/dagster/dagster.yaml", json.dumps({"run_launcher": launcher}))
    run_id = Platform(sandbox.root).submissions.start("w", RunRequest(), "key").run_id
    copy, _ = copy_of(sandbox)
    assert Platform(copy.root).submissions.start("w", RunRequest(), "key").run_id == run_id
    with daemons(copy) as daemon:
        daemon.launch()
        wait_for(lambda: daemon.instance.get_run_by_id(run_id).is_finished, "the run")
    assert [(one.root / "ran").exists() for one in (sandbox, copy)] == [False, True]
    assert [one.action for one in Platform(copy.root).audit.list()] == [
        "project.restore",
        "run.start",
    ]


def test_a_copy_keeps_its_own_part_of_a_shared_instance(sandbox, tmp_path, monkeypatch):
    (home := tmp_path / "home").mkdir()
    places = {"storage": {"sqlite": {"base_dir": str(sandbox.root / "databases")}}}
    (home / "dagster.yaml").write_text(json.dumps(places | {"code_servers": {"reload_timeout": 7}}))
    monkeypatch.setenv("DAGSTER_HOME", str(home))
    other, runs = Sandbox(tmp_path / "other"), {}
    for one in (other, sandbox):
        one.workflow("w", "tasks: [{name: t, sql: SELECT 1}]\ntriggers: {file_arrival: {path: in}}")
        Platform(one.root).schedules.pause("w")
        with open_instance(one.project) as instance:
            location, facts = location_of(one.project, instance), {tags.PROJECT: str(one.root)}
            runs[one.root] = [
                add_run(instance, status, tags=facts).run_id
                for status in (Status.STARTED, Status.SUCCESS)
            ]
    with open_instance(other.project) as instance:
        instance.report_run_failed(instance.get_run_by_id(runs[other.root][0]))
        [last] = instance.fetch_run_status_changes(dg.DagsterEventType.RUN_FAILURE, 1).records

    copy, restored = copy_of(sandbox, dagster_home=tmp_path / "new home")
    assert (
        restored.runs == 2 and f"Set DAGSTER_HOME to {tmp_path}/new home" in restored.next_steps[0]
    )
    before = stamps(sandbox.root), stamps(home)
    monkeypatch.setenv("DAGSTER_HOME", str(restored.dagster_home))
    with open_instance(copy.project) as instance:
        assert sorted(instance.get_run_ids()) == sorted(runs[sandbox.root])
        assert all(run.is_finished and is_own(copy.project, run) for run in instance.get_runs())
        found = location_of(copy.project, instance)
        assert (found.name, found.key_prefix, found.others) == (location.name, "nbp.1/", {})
        assert len(instance.all_instigator_state()) == 1
        assert instance.code_server_reload_timeout == 7
        [failure, *_] = instance.fetch_run_status_changes(
            dg.DagsterEventType.RUN_FAILURE, 1
        ).records
        assert failure.storage_id > last.storage_id
    assert [one.paused for one in Platform(copy.root).schedules.list()] == [True]
    assert (stamps(sandbox.root), stamps(home)) == before


@pytest.mark.service
@pytest.mark.parametrize("databases", ["postgresql"], indirect=True)
def test_postgresql_needs_an_empty_database_and_a_failure_leaves_it_so(
    sandbox, databases, tmp_path, monkeypatch
):
    with open_instance(sandbox.project) as instance:
        run, own = add_run(instance), instance.run_storage.postgres_url
        instance.report_engine_event("Tab\t, line\n, back\\slash and größe", run)
    file, url = Platform(sandbox.root).backups.create(tmp_path / "b.tar").file, databases()

    def refusal(url):
        with pytest.raises(NbpError) as raised:
            Platform.restore(file, tmp_path / "copy", postgres_url=url)
        assert not (tmp_path / "copy").exists() and own.split(":")[2].partition("@")[0] not in str(
            raised.value
        )
        return str(raised.value)

    assert "give its address as --postgres-url" in refusal(None)
    assert "is not empty" in refusal(own)
    assert "does not exist" in refusal(f"{url}_missing")
    assert "no address of a PostgreSQL database" in refusal("dbname=x")
    with monkeypatch.context() as patch:
        patch.setattr(restoration, "take_over", lambda *arguments: (tmp_path / "none").read_text())
        assert "none'. Nothing was restored" in refusal(url)
    home = Platform.restore(file, tmp_path / "copy", postgres_url=url).dagster_home
    assert (home / "dagster.yaml").stat().st_mode & 0o077 == 0
    with instance_in(home) as instance, open_instance(sandbox.project) as original:
        assert instance.all_logs(run.run_id)[:1] == original.all_logs(run.run_id)
        assert [one.get_run_by_id(run.run_id).status for one in (instance, original)] == [
            Status.FAILURE,
            Status.STARTED,
        ]
