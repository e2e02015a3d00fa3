import json
import signal

import psutil
import pytest

from notebook_platform.orchestration.state import tags
from notebook_platform.orchestration.state.history import run_result
from notebook_platform.orchestration.state.instance import open_instance
from notebook_platform_tests.projects import is_alive, states, wait_for

SLEEPER = """
import os, pathlib, time
pathlib.Path("pid.new").write_text(str(os.getpid()))
pathlib.Path("pid.new").rename("pid")
time.sleep(600)
"""


def child_runs(sandbox):
    with open_instance(sandbox.project) as instance:
        children = [run for run in reversed(instance.get_runs()) if tags.CALLER in run.tags]
        return [(run, run_result(instance, run.run_id)) for run in children]


@pytest.fixture(scope="module")
def runs(module_sandbox):
    sandbox = module_sandbox
    sandbox.write(
        "platform.yaml",
        """
        compute: {tiny: {cu: 1}}
        environments: {dev: {database: d}, prod: {database: p}}
        limits: {max_concurrent_tasks: 1}
        """,
    )
    sandbox.notebook(
        "first.ipynb",
        """
        print("first", file=open("calls", "a"), flush=True)
        seen = [dbutils.widgets.get(name) for name in ("region", "limit", "trigger")]
        dbutils.jobs.taskValues.set("seen", [*seen, environment, fromDate])
        """,
    )
    sandbox.write("second.py", "import os\nassert not os.path.exists('broken'), 'it is broken'")
    shared = (
        "window: {every: day, start: 2026-01-01}\n        compute: {resource: tiny, size: small}"
    )
    sandbox.workflow(
        "child",
        f"""
        {shared}
        parameters: {{region: eu, limit: 1}}
        tasks:
          - {{name: first, notebook: first.ipynb, parameters: {{trigger: "{{{{job.trigger.type}}}}"}}}}
          - {{name: second, depends_on: first, script: second.py}}
        """,
    )
    sandbox.workflow(
        "parent",
        f"""
        {shared}
        parameters: {{region: us}}
        tasks:
          - {{name: call, workflow: child, parameters: {{limit: 7}}, retries: 1}}
          - {{name: typo, workflow: child, parameters: {{limt: 7}}}}
          - {{name: mistyped, workflow: child, parameters: {{limit: seven}}}}
          - name: after
            depends_on: call
            condition:
              left: "{{{{tasks.call.output.tasks.first.values.seen.1}}}}"
              op: "=="
              right: 7
        """,
    )
    broken = sandbox.write("broken", "")
    first = sandbox.json("run", "parent", "--env", "prod", "--date", "2026-02-03", code=1)
    broken.unlink()
    return first, sandbox.json("repair", first["run_id"], code=1)


def test_a_child_gets_parameters_environment_and_window_under_the_tightest_limits(runs):
    seen = runs[0]["tasks"]["call"]["output"]["tasks"]["first"]["values"]["seen"]
    assert seen[:3] == ["us", "7", "run_job_task"]
    assert (seen[3].lower(), seen[4]) == ("prod", "2026-02-03")


def test_a_failed_child_fails_its_task_with_the_cause(runs):
    call = runs[0]["tasks"]["call"]
    assert (call["error_code"], call["attempts"]) == ("ChildWorkflowFailed", 2)
    assert "second: " in call["message"]
    assert "it is broken" in call["message"]
    assert states(runs[0])["after"] == "UPSTREAM_FAILED"


def test_a_retry_and_a_repair_go_on_from_where_the_child_failed(runs, module_sandbox):
    children = child_runs(module_sandbox)
    assert [result.state for _, result in children] == ["FAILED", "FAILED", "SUCCESS"]
    callers = [run.tags[tags.CALLER] for run, _ in children]
    assert callers == [runs[0]["run_id"], runs[0]["run_id"], runs[1]["run_id"]]
    assert (module_sandbox.root / "calls").read_text() == "first\n"
    assert runs[1]["tasks"]["call"]["output"]["run_id"] == children[-1][0].run_id
    assert runs[1]["tasks"]["after"]["output"] == {"outcome": True}


def test_a_parameter_that_the_child_cannot_take_fails_before_it_starts(runs):
    tasks = runs[0]["tasks"]
    assert 'Did you mean "limit"' in tasks["typo"]["message"]
    assert "is not an integer" in tasks["mistyped"]["message"]


def test_a_cycle_is_refused_before_anything_runs(sandbox):
    sandbox.workflow("a", "tasks: [{name: call, workflow: b}]")
    sandbox.workflow("b", "tasks: [{name: call, workflow: a}]")
    assert "a -> b -> a" in sandbox.nbp("run", "a", code=2).stderr


def test_a_loop_runs_a_child_for_each_item_although_it_takes_one_run_at_a_time(sandbox):
    sandbox.workflow(
        "child",
        """
        parameters: {n: 0}
        tasks: [{name: test, condition: {left: "{{job.parameters.n}}", op: ">", right: 1}}]
        """,
    )
    sandbox.workflow(
        "parent",
        """
        tasks:
          - name: calls
            for_each: {inputs: [1, 2], concurrency: 2}
            workflow: child
            parameters: {n: "{{input}}"}
        """,
    )
    iterations = sandbox.json("run", "parent")["tasks"]["calls"]["output"]["iterations"]
    results = {run.run_id: result for run, result in child_runs(sandbox)}
    outputs = [results[one["output"]["run_id"]].tasks["test"].output for one in iterations]
    assert outputs == [{"outcome": False}, {"outcome": True}]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=["cancel", "kill"])
def test_a_child_ends_with_its_caller(sandbox, number):
    sandbox.write("sleep.py", SLEEPER)
    sandbox.workflow("child", "tasks: [{name: sleep, script: sleep.py}]")
    sandbox.workflow("parent", "tasks: [{name: call, workflow: child, retries: 2}]")
    with sandbox.start("nbp", "run", "parent", "--json") as process:
        wait_for((sandbox.root / "pid").exists, "the child's task")
        task = psutil.Process(int((sandbox.root / "pid").read_text()))
        process.send_signal(number)
        printed = process.communicate()[0]
    wait_for(lambda: all(result.state.is_final for _, result in child_runs(sandbox)), "its end")
    assert [result.state for _, result in child_runs(sandbox)] == ["CANCELED"]
    assert not task.is_running()
    if number == signal.SIGINT:
        assert states(json.loads(printed)) == {"call": "CANCELED"}


def test_the_tasks_timeout_stops_the_child(sandbox):
    sandbox.write("sleep.py", SLEEPER)
    sandbox.workflow("child", "tasks: [{name: sleep, script: sleep.py}]")
    pid = sandbox.root / "pid"
    # On a busy machine, a short timeout passes before the child has anything to stop.
    for seconds in (10, 40, 160):
        task = f"{{name: call, workflow: child, timeout: {seconds}s, retries: 2}}"
        sandbox.workflow("parent", f"tasks: [{task}]")
        call = sandbox.json("run", "parent", code=1)["tasks"]["call"]
        assert (call["state"], call["error_code"], call["attempts"]) == ("FAILED", "Timeout", 1)
        if pid.exists():
            break
    assert not is_alive(int(pid.read_text()))
    results = [result for _, result in child_runs(sandbox)]
    assert results[-1].state == "CANCELED"
    assert all(result.state.is_final for result in results)
