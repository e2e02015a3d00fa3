"""dagstermill's own example notebooks, unchanged."""

import shutil
from importlib.util import find_spec
from pathlib import Path

import dagster as dg
import pytest

from notebook_platform.orchestration.state.instance import open_instance

EXAMPLES = Path(find_spec("dagstermill").origin).parent / "examples" / "notebooks"
TASKS = {
    "hello_world": "",
    "add_two_numbers": "parameters: {a: 10}",
    "mult_two_numbers": 'depends_on: add_two_numbers, parameters: {a: "{{tasks.add_two_numbers.values.result}}"}',
    "hello_world_config": "config: {greeting: hei}",
    "hello_logging": "",
    "hello_world_resource": "",
    "yield_event": "",
    "yield_obj": "",
    "yield_failure": "",
    "yield_retry": "",
    "error_notebook": "",
    "own": "config: {size: 2}",
}


@pytest.fixture(scope="module")
def run(module_sandbox):
    box = module_sandbox
    shutil.copytree(EXAMPLES, box.root, dirs_exist_ok=True)
    box.write("platform.yaml", "secrets: {db: {key: s3cr3t-value}}")
    box.notebook(
        "own.ipynb",
        "import dagster, dagstermill\ncontext = dagstermill.get_context({'size': 1, 'kept': True})",
        "context.log.warning('the key is %s', dbutils.secrets.get('db', 'key'))",
        "dagstermill.yield_result([context.run_id, context.job_name, context.op_config], 'seen')",
        "dagstermill.yield_event(dagster.ExpectationResult(False, 'rows'))",
        "dagstermill.yield_event(dagster.AssetMaterialization('never'))",
        "try:\n    dagstermill.yield_event(dagster.Failure('no rows'))\nexcept Exception:\n    pass",
        "dagstermill.yield_result(True, 'went_on')",
    )
    lines = (
        f"  - {{name: {name}, notebook: {name}.ipynb, {keys}}}" for name, keys in TASKS.items()
    )
    box.workflow("w", "\n".join(["tasks:", *lines]))
    return box.json("run", "w", code=1)


@pytest.fixture(scope="module")
def events(run, module_sandbox):
    with open_instance(module_sandbox.project) as instance:
        return instance.all_logs(run["run_id"])


def test_only_the_notebooks_that_are_meant_to_fail_do(run):
    failed = {name for name, task in run["tasks"].items() if task["state"] != "SUCCESS"}
    assert failed == {"yield_failure", "yield_retry", "error_notebook", "own"}
    assert "bad bad notebook" in run["tasks"]["yield_failure"]["message"]
    assert run["tasks"]["yield_retry"]["attempts"] == 2


def test_results_are_task_values(run):
    results = {name: task["values"].get("result") for name, task in run["tasks"].items()}
    assert (results["add_two_numbers"], results["mult_two_numbers"]) == (14, 42)
    assert results["hello_world_config"] == "hei"
    assert b"BasicTest" in Path(results["yield_obj"]).read_bytes()


def test_the_context_is_the_runs_and_a_failure_stops_the_notebook_at_once(run):
    seen = [run["run_id"], "w", {"size": 2, "kept": True}]
    assert run["tasks"]["own"]["values"] == {"seen": seen}


def test_logs_reach_the_event_log_without_secrets(events):
    logged = {(entry.step_key, entry.user_message) for entry in events}
    assert ("w__hello_logging", "Hello, there!") in logged
    assert ("w__own", "the key is [REDACTED]") in logged
    assert "s3cr3t-value" not in "".join(map(dg.serialize_value, events))


def test_events_are_recorded_but_a_failed_task_materializes_nothing(events):
    recorded = [entry.dagster_event for entry in events if entry.dagster_event]
    assets = {one.asset_key.to_user_string() for one in recorded if one.is_step_materialization}
    assert "my_asset" in assets
    assert not {"never", "w/own"} & assets
    assert [one.step_key for one in recorded if one.is_expectation_result] == ["w__own"]
