"""MLflow on the embedded store and on a real tracking server."""

import importlib.util
import os
import signal
import subprocess
from contextlib import suppress
from urllib.request import urlopen

import pytest

from notebook_platform.orchestration.features.mlflow import MAX_LINKS, links_to
from notebook_platform_tests.projects import free_port, require, states, wait_for

TRAIN = """
    import mlflow
    mlflow.set_tracking_uri(mlflowUrl)
    mlflow.set_experiment("sales")
    with mlflow.start_run(run_name=name):
        mlflow.log_metric("error", 0.5)
        mlflow.log_text(name, "name.txt")
        dbutils.notebook.exit("done")
"""


@pytest.fixture(scope="module")
def client_for():
    require(importlib.util.find_spec("mlflow"), "mlflow is not installed")
    from mlflow import MlflowClient

    return MlflowClient


def runs_by_name(client):
    experiments = [experiment.experiment_id for experiment in client.search_experiments()]
    return {run.info.run_name: run for run in client.search_runs(experiments)}


@pytest.fixture(scope="module")
def embedded(module_sandbox, client_for):
    sandbox = module_sandbox
    sandbox.notebook("notebooks/train.ipynb", TRAIN)
    start = "import mlflow, os; mlflow.start_run(run_name=dbutils.widgets.get('name'))\n"
    sandbox.write("fails.py", start + "assert os.environ['MLFLOW_DISABLE_TELEMETRY'] != 'true'")
    sandbox.notebook("dies.ipynb", start + "os.kill(os.getpid(), 9)")
    sandbox.workflow(
        "models",
        """
        tasks:
          - {name: a, notebook: notebooks/train.ipynb, parameters: {name: a}}
          - {name: b, notebook: notebooks/train.ipynb, parameters: {name: b}}
          - {name: fails, script: fails.py, parameters: {name: fails}}
          - {name: dies, notebook: dies.ipynb, parameters: {name: dies}}
        """,
    )
    # What a task leaves when it is killed while it makes the store.
    sandbox.write(".nbp/mlflow/.draft-0", "half made")
    run = sandbox.json("run", "models", code=1, env={"MLFLOW_DISABLE_TELEMETRY": "false"})
    return run, runs_by_name(client_for(f"sqlite:///{sandbox.root}/.nbp/mlflow/mlflow.db"))


def test_tasks_can_be_the_first_to_use_the_embedded_store_together(embedded):
    run, tracked = embedded
    assert states(run) == {"a": "SUCCESS", "b": "SUCCESS", "fails": "FAILED", "dies": "FAILED"}
    assert tracked["a"].info.experiment_id == tracked["b"].info.experiment_id != "0"
    assert tracked["a"].data.metrics == {"error": 0.5}


def test_a_run_ends_as_its_task_did(embedded):
    ends = {name: run.info.status for name, run in embedded[1].items()}
    assert ends == {"a": "FINISHED", "b": "FINISHED", "fails": "FAILED", "dies": "KILLED"}


def test_runs_are_tagged_with_their_task_and_linked_from_it(embedded):
    run, tracked = embedded
    for name, task in run["tasks"].items():
        tags = tracked[name].data.tags
        assert [tags[f"nbp.{key}"] for key in ("workflow", "task", "run_id")] == [
            *("models", name, run["run_id"])
        ]
        [link] = task["links"].values()
        assert link.endswith(f"/runs/{tracked[name].info.run_id}")
    assert tracked["a"].data.tags["mlflow.source.name"] == "notebooks/train.ipynb"


def test_artifacts_stay_in_the_projects_state(embedded, module_sandbox):
    files = module_sandbox.root.glob(".nbp/mlflow/artifacts/*/*/artifacts/name.txt")
    assert sorted(file.read_text() for file in files) == ["a", "b"]
    assert not list(module_sandbox.root.rglob("mlruns"))


def test_a_scratch_run_reads_the_real_runs_and_changes_only_its_copy(embedded, module_sandbox):
    sandbox = module_sandbox
    script = """
        import mlflow
        [old] = mlflow.search_runs(None, "run_name = 'a'", search_all_experiments=True).run_id
        with mlflow.start_run(old):
            dbutils.jobs.taskValues.set("read", mlflow.artifacts.load_text(f"runs:/{old}/name.txt"))
            mlflow.log_text("changed", "name.txt")
            mlflow.log_metric("error", 9)
    """
    sandbox.write("again.py", script)
    real = [file for file in (sandbox.root / ".nbp/mlflow").rglob("*") if file.is_file()]
    before = [file.read_bytes() for file in real]
    [task] = sandbox.json("run", "again.py", "--scratch")["tasks"].values()
    assert task["values"] == {"read": "a"}
    assert [file.read_bytes() for file in real] == before


def test_links_hold_no_password_and_leave_out_nested_runs():
    def run(number, is_nested):
        ids = {"experiment_id": "1", "run_id": f"r{number}", "name": "n"}
        return {"address": "https://me:secret@ml.example/base/", "is_nested": is_nested, **ids}

    assert links_to([run(0, False), run(1, True)]) == {
        "MLflow run n (r0)": "https://ml.example/base/#/experiments/1/runs/r0"
    }
    assert len(links_to([run(number, False) for number in range(100)])) == MAX_LINKS


@pytest.fixture
def server(sandbox, client_for, tmp_path):
    port = free_port()
    address = f"http://127.0.0.1:{port}"

    def is_up():
        assert process.poll() is None, (tmp_path / "server.log").read_text()
        with suppress(OSError), urlopen(f"{address}/health"):
            return True

    with (tmp_path / "server.log").open("w") as log:
        process = sandbox.start(
            *("mlflow", "server", "--host", "127.0.0.1", "--port", port, "--workers", 1),
            *("--backend-store-uri", f"sqlite:///{tmp_path}/server.db"),
            *("--artifacts-destination", tmp_path / "artifacts"),
            env={"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
            stdout=log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        wait_for(is_up, "the tracking server", timeout=400)
        yield address
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@pytest.mark.service
def test_an_environment_sends_its_runs_to_its_tracking_server(
    sandbox, server, client_for, tmp_path
):
    sandbox.write("platform.yaml", f"environments: {{prod: {{mlflow_url: '{server}'}}}}")
    sandbox.notebook("train.ipynb", TRAIN)
    sandbox.workflow("models", "tasks: [{name: t, notebook: train.ipynb, parameters: {name: n}}]")
    run = sandbox.json("run", "models")

    tracked = runs_by_name(client_for(server))["n"]
    assert tracked.data.tags["nbp.run_id"] == run["run_id"]
    assert tracked.data.tags["nbp.environment"] == "prod"
    assert list(run["tasks"]["t"]["links"].values()) == [
        f"{server}/#/experiments/{tracked.info.experiment_id}/runs/{tracked.info.run_id}"
    ]
    assert list((tmp_path / "artifacts").rglob("name.txt"))
    assert not list(sandbox.root.rglob("mlflow.db"))
