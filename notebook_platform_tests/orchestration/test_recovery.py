"""A task that has published is a success, whatever then happens to its step or its run."""

import json
import signal
from collections import Counter
from pathlib import Path

import pytest
from dagster._core.execution.plan.state import KnownExecutionState

from notebook_platform.orchestration.state.instance import open_instance
from notebook_platform_tests.orchestration.mishaps import run_with
from notebook_platform_tests.outputs.publishers import catalog_of, numbers, publish
from notebook_platform_tests.projects import states, wait_for

WRITES = """
import pathlib
open("executions", "a").write("x")
for folder in (location_first, location_second):
    pathlib.Path(folder, "data.csv").write_text("n\\n1\\n")
dbutils.jobs.taskValues.set("rows", 1)
dbutils.notebook.exit("done")
"""
AFTER_COMMIT = {
    "half": ("half_b", "kill_step"),
    "whole": ("committed", "kill_step"),
    "partly_told": ("ASSET_MATERIALIZATION", "kill_step"),
    "partly_checked": ("ASSET_CHECK_EVALUATION", "kill_step"),
    "raises": ("committed", "fail"),
    "half_raises": ("half_raises_b", "fail"),
    "dagster_raises": ("STEP_OUTPUT", "fail"),
    "last_raises": ("STEP_OUTPUT", "fail"),
    "loop": ("committed", "kill_step"),
}
BEFORE_COMMIT = {"early": ("early_a", "kill_step"), "retried": ("retried_a", "kill_step")}


def events_of(sandbox, run_id):
    with open_instance(sandbox.project) as instance:
        return [entry.dagster_event for entry in instance.all_logs(run_id) if entry.dagster_event]


def materialized(events):
    found = (event for event in events if event.is_step_materialization)
    return Counter(event.asset_key.to_user_string() for event in found)


def sql_task(name, **keys):
    checks = [{"not_null": ["n"]}, {"expect": "n > 1", "severity": "warn"}]
    outputs = [{"name": f"{name}_a", "checks": checks}, {"name": f"{name}_b", "allow_empty": True}]
    return {"name": name, "sql": "SELECT 1 AS n", "outputs": outputs, **keys}


@pytest.fixture(scope="module")
def run(module_sandbox):
    box = module_sandbox
    box.notebook("writes.ipynb", WRITES)
    keys = {"last_raises": {}, "loop": {"retries": 1, "for_each": [1]}}
    tasks = [sql_task(name, **keys.get(name, {"retries": 1})) for name in AFTER_COMMIT]
    tasks += [
        {"name": "book", "notebook": "writes.ipynb", "outputs": ["First", "Second"], "retries": 1},
        sql_task("retried", retries=1),
        {
            "name": "reader",
            "sql": "SELECT n + {{tasks.book.values.rows}} AS n FROM second",
            "outputs": ["Read"],
            "depends_on": ["book", *AFTER_COMMIT],
        },
    ]
    box.workflow("w", json.dumps({"tasks": tasks}))
    chosen = AFTER_COMMIT | {"book": ("second", "kill_step"), "retried": BEFORE_COMMIT["retried"]}
    return run_with(box, chosen, "run", "w")


@pytest.fixture(scope="module")
def logged(module_sandbox, run):
    return events_of(module_sandbox, run["run_id"])


@pytest.mark.parametrize("name", AFTER_COMMIT)
def test_a_step_that_ends_badly_after_its_commit_is_a_success(module_sandbox, run, name):
    task, catalog = run["tasks"][name], catalog_of(module_sandbox)
    assert (task["state"], task["error_code"], task["attempts"]) == ("SUCCESS", None, 1)
    assert list(task["outputs"]) == [f"{name}_a", f"{name}_b"]
    for output, folder in task["outputs"].items():
        version = catalog.latest(output)
        assert (version.number, version.write_id) == (1, Path(folder).name)


def test_a_recovered_task_keeps_its_result_for_the_tasks_after_it(module_sandbox, run):
    book = run["tasks"]["book"]
    assert (run["state"], book["values"], book["exit_value"]) == ("SUCCESS", {"rows": 1}, "done")
    assert Path(book["notebook"]).is_file()
    assert Path(book["outputs"]["Second"], "data.csv").is_file()
    assert (module_sandbox.root / "executions").read_text() == "x"
    assert numbers(catalog_of(module_sandbox), "Read") == [2]
    assert not list(module_sandbox.project.runs.rglob("unpublished"))


def test_each_asset_is_materialized_once_and_each_output_yielded_once(logged, run):
    assets = [f"w/{name}" for name in run["tasks"]]
    assets += [name.lower() for task in run["tasks"].values() for name in task["outputs"]]
    assert materialized(logged) == Counter(assets)
    yielded = [
        one.step_output_data.step_output_handle for one in logged if one.is_successful_output
    ]
    assert len(yielded) == len(set(yielded)) >= len(assets)


@pytest.mark.parametrize("name", AFTER_COMMIT)
def test_a_recovered_task_reports_its_checks_once(logged, run, name):
    assert len(run["tasks"][name]["output"]["checks"][f"{name}_a"]) == 2
    evaluations = [
        event.asset_check_evaluation_data
        for event in logged
        if event.event_type_value == "ASSET_CHECK_EVALUATION" and event.step_key == f"w__{name}"
    ]
    assert [one.passed for one in evaluations if one.metadata["published"].value] == [True, False]


def test_only_an_error_outside_the_op_is_logged_as_the_steps_own(logged):
    failed = {one.step_key for one in logged if one.is_step_failure or one.is_step_up_for_retry}
    assert failed == {"w__dagster_raises", "w__last_raises", "w__retried"}


def test_a_retry_follows_a_kill_before_the_commit(module_sandbox, run):
    assert run["tasks"]["retried"]["attempts"] == 2
    assert catalog_of(module_sandbox).latest("retried_a").number == 1


def test_a_kill_before_the_commit_is_a_failure_whatever_others_published(sandbox):
    sandbox.workflow("w", json.dumps({"tasks": [sql_task("early")]}))
    for name in ("early_a", "early_b"):
        publish(catalog_of(sandbox), [7], name=name)
    run = run_with(sandbox, {"early": BEFORE_COMMIT["early"]}, "run", "w", code=1)
    early = run["tasks"]["early"]
    assert (early["state"], early["error_code"], early["outputs"]) == ("FAILED", "WorkerDied", {})
    assert not materialized(events_of(sandbox, run["run_id"]))
    assert numbers(catalog_of(sandbox), "early_a") == [7]


def two_tasks(sandbox):
    after = {"name": "after", "sql": "FROM load_a", "depends_on": ["load"]}
    window = {"every": "day", "start": "2026-01-01"}
    load = sql_task("load", sql="SELECT 1 AS n, $fromDate AS day", retries=1)
    sandbox.workflow("w", json.dumps({"window": window, "tasks": [load, after]}))


def ended_run(sandbox):
    def ended():
        run = sandbox.json("runs", "show", next(sandbox.project.runs.iterdir()).name)
        return run["state"] != "RUNNING" and run

    return wait_for(ended, "the run to be closed")


def test_a_repair_keeps_a_task_that_published_before_the_machine_died(sandbox):
    two_tasks(sandbox)
    chosen = {"load": ("load_b", "kill_machine")}
    run_with(sandbox, chosen, "run", "w", "--date", "2026-01-05", code=-signal.SIGKILL)
    run = ended_run(sandbox)
    assert (run["state"], states(run)) == ("FAILED", {"load": "SUCCESS", "after": "CANCELED"})
    with open_instance(sandbox.project) as instance:
        stored = instance.get_run_by_id(run["run_id"])
        from_failure, _ = KnownExecutionState.build_resume_retry_reexecution(instance, stored)
    assert from_failure == ["w__after"]
    repaired = sandbox.json("repair", run["run_id"])
    assert repaired["tasks"]["load"] == run["tasks"]["load"]
    assert catalog_of(sandbox).latest("load_b").number == 1
    events = events_of(sandbox, run["run_id"])
    assert materialized(events) == Counter(["load_a", "load_b", "w/load"])
    assert {one.partition for one in events if one.is_step_materialization} == {"2026-01-05"}


def test_a_run_whose_last_task_published_before_its_worker_died_is_a_success(sandbox):
    sandbox.workflow("w", json.dumps({"tasks": [sql_task("load")]}))
    chosen = {"load": ("ASSET_MATERIALIZATION", "kill_worker")}
    run_with(sandbox, chosen, "run", "w", code=-signal.SIGKILL)
    run = ended_run(sandbox)
    assert (run["state"], states(run)) == ("SUCCESS", {"load": "SUCCESS"})
    events = events_of(sandbox, run["run_id"])
    assert materialized(events) == Counter(["load_a", "load_b", "w/load"])


def test_a_cancel_just_after_the_commit_stops_the_run_and_not_the_task(sandbox):
    two_tasks(sandbox)
    run = run_with(sandbox, {"load": ("STEP_OUTPUT", "cancel")}, "run", "w", code=1)
    assert (run["state"], states(run)) == ("CANCELED", {"load": "SUCCESS", "after": "CANCELED"})
    assert materialized(events_of(sandbox, run["run_id"])) == Counter(
        ["load_a", "load_b", "w/load"]
    )
