"""However a run is stopped, its processes end, its notebook is kept and its state is true."""

import json
import os
import signal
from pathlib import Path

import psutil
import pytest

from notebook_platform.orchestration.state.history import run_result
from notebook_platform.orchestration.state.instance import open_instance
from notebook_platform_tests.projects import is_alive, parameters, states, wait_for

LINGERS = """
import os, subprocess, time
child = subprocess.Popen(["sleep", "600"], start_new_session=True)
print("at work", flush=True)
with open(".pids", "w") as file:
    file.write(f"{os.getpid()} {child.pid}")
os.rename(".pids", "pids")
time.sleep(600)
"""
TASKS = """
tasks:
  - {name: work, notebook: lingers.ipynb}
  - {name: handler, notebook: ok.ipynb, depends_on: [work], run_if: ALL_FAILED}
"""


@pytest.fixture
def start(sandbox):
    """Starts a run, and gives its worker and all its processes once the notebook is at work."""
    sandbox.notebook("lingers.ipynb", "print('first cell')", LINGERS)
    sandbox.notebook("ok.ipynb", "pass")
    started = []

    def start(text=TASKS, env=None):
        sandbox.workflow("w", text)
        started.append(worker := sandbox.start("nbp", "run", "w", "--json", env=env))
        wait_for((sandbox.root / "pids").exists, "the notebook")
        pids = {int(pid) for pid in (sandbox.root / "pids").read_text().split()}
        return worker, pids | {one.pid for one in psutil.Process(worker.pid).children(True)}

    yield start
    for worker in started:
        worker.kill()
        worker.communicate()


def finish(worker, pids):
    out, err = worker.communicate()
    assert (worker.returncode, "Traceback" in err) == (1, False), err
    assert not list(filter(is_alive, pids))
    return json.loads(out)


def run_id_of(sandbox):
    return next(sandbox.project.runs.iterdir()).name


def step_of(sandbox):
    with open_instance(sandbox.project) as instance:
        events = (entry.dagster_event for entry in instance.all_logs(run_id_of(sandbox)))
        return next(event.pid for event in events if event and event.is_step_start)


@pytest.mark.parametrize("how", ["ctrl-c", "nbp cancel"])
def test_cancelling_ends_every_process_and_keeps_the_notebook(sandbox, start, how):
    worker, pids = start(TASKS.replace("lingers.ipynb", "lingers.ipynb, retries: 5"))
    if how == "ctrl-c":
        worker.send_signal(signal.SIGINT)
    else:
        assert sandbox.json("cancel", run_id_of(sandbox)[:6])["state"] == "CANCELED"
    run = finish(worker, pids)
    assert (run["state"], states(run)) == ("CANCELED", {"work": "CANCELED", "handler": "CANCELED"})
    assert run["tasks"]["work"]["attempts"] == 1
    assert "at work\\n" in Path(run["tasks"]["work"]["notebook"]).read_text()


def test_a_handler_runs_after_the_step_is_killed(sandbox, start):
    worker, pids = start()
    os.kill(step_of(sandbox), signal.SIGKILL)
    run = finish(worker, pids)
    assert (run["state"], states(run)) == ("FAILED", {"work": "FAILED", "handler": "SUCCESS"})
    work = run["tasks"]["work"]
    assert (work["error_code"], "SIGKILL" in work["message"]) == ("WorkerDied", True)
    assert Path(work["notebook"]).is_file()


def test_a_retry_starts_only_when_the_killed_attempt_is_gone(sandbox, start):
    sandbox.notebook(
        "lingers.ipynb",
        """
        import os, psutil
        if os.path.exists("pids"):
            assert not any(psutil.pid_exists(int(pid)) for pid in open("pids").read().split())
            dbutils.notebook.exit("alone")
        """,
        LINGERS,
    )
    worker, _ = start(TASKS.replace("lingers.ipynb", "lingers.ipynb, retries: 1"))
    os.kill(step_of(sandbox), signal.SIGKILL)
    work = json.loads(worker.communicate()[0])["tasks"]["work"]
    assert (work["state"], work["attempts"], work["exit_value"]) == ("SUCCESS", 2, "alone")


def test_a_killed_run_worker_leaves_a_failed_run_that_can_be_repaired(sandbox, start):
    worker, pids = start()
    worker.kill()
    wait_for(lambda: not any(map(is_alive, pids)), "the run's processes to end", timeout=60)
    with open_instance(sandbox.project) as instance:
        result = run_result(instance, run_id_of(sandbox))
    assert (result.state, result.tasks["work"].error_code) == ("FAILED", "WorkerDied")
    assert "first cell\\n" in Path(result.tasks["work"].notebook).read_text()
    sandbox.notebook("lingers.ipynb", "pass")
    repaired = sandbox.json("repair", result.run_id)
    assert states(repaired) == {"work": "SUCCESS", "handler": "EXCLUDED"}


def test_a_run_is_closed_even_after_all_its_processes_died_at_once(sandbox, start):
    worker, pids = start()
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in (worker.pid, *filter(is_alive, pids)):
            os.kill(pid, number)
    wait_for(lambda: not any(map(is_alive, pids)), "the run's processes to end")
    worker.wait()
    run = sandbox.json("runs", "show", run_id_of(sandbox))
    assert (run["state"], states(run)) == ("FAILED", {"work": "FAILED", "handler": "CANCELED"})


def test_timeouts_of_an_attempt_and_of_the_run(sandbox):
    sandbox.notebook("waits.ipynb", parameters("seconds = 600"), "import time\ntime.sleep(seconds)")
    sandbox.workflow(
        "attempts",
        """
        tasks:
          - {name: once, notebook: waits.ipynb, timeout: 1s, retries: 1}
          - {name: twice, notebook: waits.ipynb, timeout: 1s, retries: 1, retry_on_timeout: true}
        """,
    )
    sandbox.workflow(
        "whole",
        """
        timeout: 2s
        tasks:
          - {name: a, notebook: waits.ipynb, retries: 1, retry_on_timeout: true}
          - {name: b, notebook: waits.ipynb, depends_on: [a], run_if: ALL_DONE}
        """,
    )

    def ends(run):
        return [(one["state"], one["error_code"], one["attempts"]) for one in run["tasks"].values()]

    attempts, whole = (sandbox.json("run", name, code=1) for name in ("attempts", "whole"))
    assert ends(attempts) == [("FAILED", "Timeout", 1), ("FAILED", "Timeout", 2)]
    assert ends(whole) == [("FAILED", "Timeout", 1), ("CANCELED", "Timeout", 0)]
    assert (whole["state"], whole["message"]) == (
        "FAILED",
        "the run passed its timeout of 2 seconds",
    )
