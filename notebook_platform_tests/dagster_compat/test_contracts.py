"""What the executor assumes of Dagster's internals. Look here first after an upgrade."""

import inspect
import re
from importlib import import_module

import dagster as dg
import pytest

from notebook_platform.dagster_compat import compute_logs, runs, speedups
from notebook_platform.dagster_compat.plan import RetryMode, gate
from notebook_platform.dagster_compat.repository import lazy_repository
from notebook_platform_tests.projects import REPOSITORY


def test_private_imports_stay_in_one_package():
    private = re.compile(r"^\s*(from|import) dagster\w*\.(\w+\.)*_", re.MULTILINE)
    files = (REPOSITORY / "notebook_platform").rglob("*.py")
    assert {file.parent.name for file in files if private.search(file.read_text())} == {
        "dagster_compat"
    }


@pytest.fixture
def instance(tmp_path):
    speedups.apply()
    with dg.DagsterInstance.local_temp(str(tmp_path), {"telemetry": {"enabled": False}}) as made:
        yield made


def test_a_run_waits_for_the_table_of_runs_as_long_as_for_its_events(instance):
    for connect in (instance.run_storage.connect, instance.event_log_storage.index_connection):
        with connect() as connection:
            assert connection.exec_driver_sql("PRAGMA busy_timeout").scalar() == 30_000


class Backwards(dg.Executor):
    """Fails `first`, skips `second`, leaves `third` and runs `fourth`, which Dagster never would."""

    retries = RetryMode.ENABLED

    def execute(self, plan_context, execution_plan):
        with gate(plan_context, execution_plan, {"first", "second", "third", "fourth"}) as plan:
            assert plan.get_steps_to_execute() == []
            plan.begin("first")
            plan.end(plan.report_failure("first", "again", retries=True))
            plan.begin("first")
            yield (failure := plan.report_failure("first", "enough"))
            plan.end(failure)
            plan.skip("second")
            plan.leave("third")
            plan.begin("fourth")
            assert not plan.is_complete
            plan.execute_here("fourth")
            plan.mark_success("fourth")


def chain(names=("first", "second", "third", "fourth")):
    def op(name):
        return dg.op(name=name, ins={"after": dg.In(dg.Nothing)}, out=dg.Out(dg.Nothing))(
            lambda: None
        )

    @dg.job(tags={"ours": ""}, executor_def=dg.executor(name="backwards")(lambda _: Backwards()))
    def job():
        last = []
        for name in names:
            last = [op(name)(*last)]

    return job


def create(instance, steps=None):
    options = {"location": "here", "run_config": {}, "tags": {}, "steps": steps, "parent": None}
    job = dg.build_reconstructable_job(__name__, "chain")
    return job, runs.create_run(
        instance, job, run_id="0" * 8 + "-0000" * 3 + "-" + "0" * 12, **options
    )


def test_a_gated_step_follows_its_caller_and_only_a_skipped_one_is_kept_by_reexecution(instance):
    job, run = create(instance)
    runs.execute_run(instance, job, run)
    ends = {
        one.step_key: one.status.value
        for one in instance.get_run_step_stats(run.run_id)
        if one.status
    }
    assert ends == {"first": "FAILURE", "second": "SKIPPED", "fourth": "SUCCESS"}
    state = import_module("dagster._core.execution.plan.state").KnownExecutionState
    again, _ = state.build_resume_retry_reexecution(instance, instance.get_run_by_id(run.run_id))
    assert set(again) == {"first", "third", "fourth"}
    assert run.remote_job_origin.location_name == "here"


@pytest.mark.parametrize(
    ("steps", "planned"), [(None, ["first", "new"]), (["first", "third"], ["first"])]
)
def test_a_run_is_planned_from_the_job_as_it_is_now(instance, steps, planned):
    _, run = create(instance, steps)
    runs.plan_from_latest_job("ours")
    edited = dg.build_reconstructable_job(__name__, "chain", (["first", "new"],))
    assert (
        runs.api._get_execution_plan_from_run(edited, run, instance).step_keys_to_execute == planned
    )
    assert "_get_execution_plan_from_run(" in inspect.getsource(runs.api.execute_run_iterator)


def test_a_code_server_serves_a_projects_notebooks_and_no_others(tmp_path, monkeypatch):
    server = import_module("dagster._grpc.server")
    monkeypatch.setattr(server, "get_notebook_data", server.get_notebook_data)
    (tmp_path / "project").mkdir()
    for name in ("project/a.ipynb", "project/a.txt", "b.ipynb"):
        (tmp_path / name).write_text(name)
    runs.serve_notebooks_from(tmp_path / "project")
    assert "get_notebook_data(" in inspect.getsource(server.DagsterApiServer.ExternalNotebookData)
    assert server.get_notebook_data(str(tmp_path / "project/a.ipynb")) == b"project/a.ipynb"
    for name in ("project/a.txt", "project/../b.ipynb"):
        with pytest.raises(Exception, match=r"extension|Access denied"):
            server.get_notebook_data(str(tmp_path / name))


def test_printed_text_reaches_the_compute_logs(instance, monkeypatch):
    module = import_module("dagster._core.storage.local_compute_log_manager")
    monkeypatch.setattr(module, "mirror_stream_to_file", module.mirror_stream_to_file)
    compute_logs.capture_directly()
    with instance.compute_log_manager.capture_logs(["key"]):
        compute_logs.write("stdout", "é")
        compute_logs.write("stderr", "warning")
        data = instance.compute_log_manager.get_log_data(["key"])
    assert (data.stdout.decode(), data.stderr.decode()) == ("é", "warning")


def test_sqlite_engines_and_migrations_are_made_once(instance):
    for connect in (instance.run_storage.connect, instance.event_log_storage.index_connection):
        engines = set()
        for _ in range(2):
            with connect() as connection:
                engines.add(connection.engine)
        assert [type(engine.pool).__name__ for engine in engines] == ["NullPool"]
    sql = import_module("dagster._core.storage.sql")
    storage = import_module("dagster._core.storage.event_log.sqlite.sqlite_event_log")
    config = sql.get_alembic_config(storage.__file__)
    assert sql.ScriptDirectory.from_config(config) is sql.ScriptDirectory.from_config(config)


def test_one_job_is_built_without_the_rest():
    repository = lazy_repository(pytest.fail, lambda name: chain(), lambda: ["job"])
    assert repository.job_names == ["job"]
    assert repository.get_maybe_subset_job_def("job").name == "job"
