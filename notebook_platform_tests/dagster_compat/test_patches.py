"""Dagster's patched and overridden members exist, and a team's own jobs are left alone."""

import inspect
import pkgutil
import runpy
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest
from alembic.config import Config
from alembic.script import ScriptDirectory

from notebook_platform.dagster_compat import (
    code_server,
    compute_logs,
    kubernetes_steps,
    outages,
    plan,
    runs,
    speedups,
)
from notebook_platform.runtime.integrations.patches import PatchError

CORE = "dagster._core"
STORAGES = ("runs.sqlite.sqlite_run_storage", "event_log.sqlite.sqlite_event_log")
# Each target has its first parameters, and the call that patches or overrides it.
TARGETS = {
    f"{CORE}.execution.api._get_execution_plan_from_run": (
        ["job", "dagster_run", "instance"],
        lambda: runs.plan_from_latest_job("ours"),
    ),
    "dagster._grpc.server.get_notebook_data": (
        ["notebook_path"],
        lambda: runs.serve_notebooks_from(Path("unused")),
    ),
    f"{CORE}.storage.local_compute_log_manager.mirror_stream_to_file": (
        ["stream", "filepath"],
        compute_logs.capture_directly,
    ),
    **{
        f"{CORE}.storage.{storage}.create_engine": (["url"], speedups.apply.__wrapped__)
        for storage in STORAGES
    },
    "alembic.script.base.ScriptDirectory.from_config": (["config"], speedups.apply.__wrapped__),
    f"{CORE}.execution.plan.active.ActiveExecution._update": (
        ["self"],
        lambda: runpy.run_path(plan.__file__),
    ),
    "dagster._grpc.proxy_server.DagsterProxyApiServicer._query": (
        ["self", "api_name"],
        code_server.end_with_worker,
    ),
    "dagster_postgres.utils.retry_pg_connection_fn": (
        ["fn", "retry_limit"],
        outages.wait_for_postgres.__wrapped__,
    ),
    "dagster_postgres.utils.create_engine": (["url"], outages.check_pooled_connections.__wrapped__),
    "dagster_k8s.executor.K8sStepHandler._get_k8s_step_job_name": (
        ["self", "step_handler_context"],
        lambda: kubernetes_steps.step_job(None, "name", "namespace", {}),
    ),
}


@pytest.mark.parametrize("target", TARGETS)
def test_a_target_has_its_parameters_and_may_not_vanish(target, monkeypatch):
    expected, patch = TARGETS[target]
    found = list(inspect.signature(pkgutil.resolve_name(target)).parameters)
    assert found[: len(expected)] == expected
    monkeypatch.delattr(target)
    with pytest.raises(PatchError, match=rf"^\w+ \d\S+ has no {target},"):
        patch()


def test_a_teams_own_migrations_are_read_afresh(tmp_path):
    speedups.apply()
    config = Config()
    config.set_main_option("script_location", str(tmp_path))
    assert ScriptDirectory.from_config(config) is not ScriptDirectory.from_config(config)


def test_a_teams_own_job_runs_as_it_did_before_load_definitions(sandbox):
    sandbox.workflow("w", "tasks: [{name: a, sql: SELECT 1}]")
    team = """
        import dagster as dg

        def own_job(names):
            @dg.job(name="own", executor_def=dg.in_process_executor)
            def job():
                for name in names:
                    dg.op(name=name)(lambda: print("printed", flush=True))()
            return job
    """
    script = """
        import dagster as dg
        from dagster._core.execution import api

        def outcome(instance):
            # The job gains an op after its run is made. A workflow's run would take that op in.
            old, new = (dg.build_reconstructable_job("team", "own_job", (names,), {}, ".") for names in (["a"], ["a", "b"]))
            run = instance.create_run_for_job(old.get_definition(), api.create_execution_plan(old))
            events = list(api.execute_run_iterator(new, run, instance))
            (key,) = (one.logs_captured_data.file_key for one in events if one.event_type_value == "LOGS_CAPTURED")
            logs = instance.compute_log_manager.get_log_data([run.run_id, "compute_logs", key])
            return [one.step_key for one in events if one.is_step_success], len(events), logs.stdout

        with dg.instance_for_test() as instance:
            before = outcome(instance)
            from notebook_platform.definitions import load_definitions
            load_definitions(".")
            assert outcome(instance) == before, before
            assert (before[0], before[2]) == (["a"], b"printed\\n"), before
    """
    sandbox.write("team.py", dedent(team))
    done = subprocess.run(
        [sys.executable, "-c", dedent(script)], cwd=sandbox.root, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr[-2000:]
