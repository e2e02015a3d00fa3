"""Run conditions, values and failure policy, in one real run and its repairs."""

from datetime import datetime
from pathlib import Path

import dagster as dg
import nbformat
import pytest

from notebook_platform.orchestration.state.instance import open_instance
from notebook_platform.registry.names import step_key
from notebook_platform_tests.projects import parameters, states

WORKFLOW = """
parameters: {label: first}
tasks:
  - {name: ok, notebook: ok.ipynb}
  - {name: bad, notebook: gated.ipynb, depends_on: [ok], parameters: {gate: one}}
  - {name: later, notebook: gated.ipynb, depends_on: [bad], parameters: {gate: two}}
  - name: last step
    notebook: ok.ipynb
    depends_on: [later]
    parameters: {token: "{{tasks.ok.values.token}}/{{job.repair_count}}/{{job.run_id}}"}
  - {name: handler, notebook: ok.ipynb, depends_on: [later], run_if: ALL_FAILED}
  - {name: cleanup, notebook: ok.ipynb, depends_on: [ok, bad], run_if: ALL_DONE}
  - {name: unneeded, notebook: ok.ipynb, depends_on: [ok], run_if: ONE_FAILED}
  - {name: not_now, notebook: ok.ipynb, depends_on: [bad], run_if: ALL_DONE_AT_LEAST_ONE_SUCCESS}
  - {name: after_not_now, notebook: ok.ipynb, depends_on: [not_now]}
  - name: advanced
    notebook: ok.ipynb
    depends_on: [ok, unneeded]
    run_if: {all: {ok: [SUCCESS], unneeded: [EXCLUDED]}}
  - {name: slow, notebook: slow.ipynb}
  - {name: eager, notebook: release.ipynb, depends_on: [ok, slow], run_if: ONE_SUCCESS}
  - {name: flaky, notebook: flaky.ipynb, retries: 3, retry_delay: 1s, parameters: {tries: "{{task_retry_count}}"}}
  - {name: missing, notebook: later.ipynb}
"""


@pytest.fixture(scope="module")
def runs(module_sandbox):
    box = module_sandbox
    box.workflow("w", WORKFLOW)
    box.notebook(
        "ok.ipynb",
        parameters("token = ''\nlabel = ''"),
        "import uuid\ndbutils.jobs.taskValues.set('token', token or uuid.uuid4().hex)",
        "dbutils.jobs.taskValues.set('label', label)",
    )
    box.notebook("gated.ipynb", parameters("gate = ''"), "print('opening', gate)", "open(gate)")
    box.notebook(
        "slow.ipynb", "import os, time\nwhile not os.path.exists('released'): time.sleep(0.05)"
    )
    box.notebook("release.ipynb", "open('released', 'w').close()")
    box.notebook("flaky.ipynb", parameters("tries = 0"), "assert tries == 2, f'try {tries}'")
    first = box.json("run", "w", "-p", "label=given", code=1)
    box.write("one", "")
    box.notebook("later.ipynb", "pass")
    second = box.json("repair", first["run_id"][:8], code=1)
    box.write("two", "")
    third = box.json("repair", first["run_id"], "-p", "label=changed")
    return first, second, third


def test_each_task_ends_as_its_condition_says(runs):
    assert runs[0]["state"] == "FAILED"
    assert states(runs[0]) == {
        "ok": "SUCCESS",
        "bad": "FAILED",
        "later": "UPSTREAM_FAILED",
        "last step": "UPSTREAM_FAILED",
        "handler": "SUCCESS",
        "cleanup": "SUCCESS",
        "unneeded": "EXCLUDED",
        "not_now": "EXCLUDED",
        "after_not_now": "EXCLUDED",
        "advanced": "SUCCESS",
        "slow": "SUCCESS",
        "eager": "SUCCESS",
        "flaky": "SUCCESS",
        "missing": "FAILED",
    }
    unneeded = runs[0]["tasks"]["unneeded"]
    assert (unneeded["error_code"], unneeded["attempts"]) == ("ExecutionConditionsNotMet", 0)


def test_explain_agrees_with_the_run(runs, module_sandbox):
    assumptions = ("--assume", "bad=FAILED", "--assume", "missing=FAILED")
    assert states(module_sandbox.json("explain", "w", *assumptions)) == states(runs[0])


def test_an_eager_rule_does_not_wait(runs):
    tasks = runs[0]["tasks"]
    assert tasks["eager"]["started"] < tasks["slow"]["ended"]


def test_a_failure_names_its_cell_and_keeps_its_notebook(runs):
    bad = runs[0]["tasks"]["bad"]
    assert (bad["error_code"], bad["cell"]) == ("NotebookError", 3)
    assert bad["message"].startswith("cell 3: FileNotFoundError")
    assert nbformat.read(bad["notebook"], 4).cells[-1].outputs[0].ename == "FileNotFoundError"


def test_a_missing_notebook_fails_only_its_own_task(runs):
    missing = runs[0]["tasks"]["missing"]
    assert missing["error_code"] == "FileDoesNotExist"
    assert missing["message"].startswith("later.ipynb: File Does Not Exist at Path")


def test_retries_wait_and_keep_every_notebook(runs):
    flaky = runs[0]["tasks"]["flaky"]
    assert (flaky["attempts"], flaky["error_code"]) == (3, None)
    took = datetime.fromisoformat(flaky["ended"]) - datetime.fromisoformat(flaky["started"])
    assert took.total_seconds() >= 2
    kept = sorted(Path(flaky["notebook"]).parent.parent.glob("*/executed.ipynb"))
    assert ["AssertionError" in file.read_text() for file in kept] == [True, True, False]


def test_dagster_sees_no_success_of_a_task_that_did_not_run(runs, module_sandbox):
    with open_instance(module_sandbox.project) as instance:
        stats = {one.step_key: one.status for one in instance.get_run_step_stats(runs[0]["run_id"])}
        assert instance.get_run_by_id(runs[0]["run_id"]).status is dg.DagsterRunStatus.FAILURE
    for name, state in states(runs[0]).items():
        status = stats.get(step_key("w", name))
        shown = status.value if status else None
        assert shown in {"SUCCESS": ["SUCCESS"], "FAILED": ["FAILURE"]}.get(
            state, ["SKIPPED", None]
        )


def decided_in(run):
    return {name for name, task in run["tasks"].items() if task["run_id"] == run["run_id"]}


def test_a_repair_reruns_the_failures_and_decides_their_descendants_afresh(runs):
    _, second, third = runs
    assert decided_in(second) == {
        *("bad", "later", "last step", "handler", "cleanup", "not_now", "after_not_now", "missing")
    }
    assert (states(second)["after_not_now"], states(second)["later"]) == ("SUCCESS", "FAILED")
    assert decided_in(third) == {"later", "last step", "handler"}
    assert (third["state"], third["repairs"]) == ("SUCCESS", second["run_id"])
    assert states(third) == dict.fromkeys(states(runs[0]), "SUCCESS") | {
        "handler": "EXCLUDED",
        "unneeded": "EXCLUDED",
    }


def test_values_and_parameters_last_across_two_repairs(runs):
    first, second, third = runs
    token = first["tasks"]["ok"]["values"]["token"]
    assert third["tasks"]["ok"] == first["tasks"]["ok"]
    assert third["tasks"]["last step"]["values"] == {
        "token": f"{token}/2/{first['run_id']}",
        "label": "changed",
    }
    assert second["tasks"]["cleanup"]["values"]["label"] == "given"


def test_history_and_logs_tell_the_same_later(runs, module_sandbox):
    box, (first, _, third) = module_sandbox, runs
    assert box.json("runs", "show", third["run_id"][:8]) == third
    assert [one["run_id"] for one in box.json("runs", "w")] == [one["run_id"] for one in runs[::-1]]
    printed = box.nbp("logs", first["run_id"], "bad").stdout
    assert "opening one" in printed
    assert "FileNotFoundError" in printed
    assert "nothing to repair" in box.nbp("repair", first["run_id"], code=2).stderr


def test_a_task_run_by_itself_gets_its_upstreams_last_values(runs, module_sandbox):
    alone = module_sandbox.json("run", "w", "--task", "last step")
    token = runs[0]["tasks"]["ok"]["values"]["token"]
    assert alone["state"] == "SUCCESS"
    assert alone["tasks"]["last step"]["values"]["token"].startswith(token)
    assert alone["tasks"]["ok"]["error_code"] == "NotSelected"
