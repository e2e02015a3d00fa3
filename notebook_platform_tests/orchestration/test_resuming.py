"""A launched run that loses its worker to a stop goes on from its finished tasks."""

import errno
import os
import shutil
import signal
import uuid
from contextlib import suppress
from pathlib import Path

import dagster as dg
import psutil
import pytest

import notebook_platform
from notebook_platform.dagster_compat.launches import LaunchRunContext, enqueue
from notebook_platform.dagster_compat.runs import create_run, report_for_step
from notebook_platform.orchestration.run_launcher import worker_log
from notebook_platform.orchestration.runs import abandoned_runs
from notebook_platform.orchestration.runs.dead_workers import close_abandoned_runs
from notebook_platform.orchestration.state import worker_locks
from notebook_platform.orchestration.state.history import WorkflowRecord, run_result, task_metadata
from notebook_platform.orchestration.state.instance import LOCATION_NAME, open_instance
from notebook_platform.orchestration.state.locations import location_of
from notebook_platform.orchestration.state.results import TaskResult
from notebook_platform.registry.names import step_key
from notebook_platform.registry.project import Project
from notebook_platform_tests.projects import is_alive, wait_for
from notebook_platform_tests.servers.leftovers import processes_of

LAUNCHER = (
    "run_launcher: {module: notebook_platform.orchestration.run_launcher,"
    " class: NotebookRunLauncher}"
)
WORKFLOW = """
tasks:
  - {name: first, notebook: first.ipynb, outputs: [{name: Rows, mode: append}]}
  - {name: broken, notebook: broken.ipynb}
  - {name: unneeded, notebook: first.ipynb, depends_on: [first], run_if: ALL_FAILED}
  - {name: slow, notebook: slow.ipynb, depends_on: [first, broken], run_if: ALL_DONE}
  - {name: last, notebook: last.ipynb, depends_on: [slow], inputs: [Rows]}
"""
SLOW = """
import os, time
open("began", "a").write("x")
while not os.path.exists("go"):
    time.sleep(0.1)
"""


class Launched:
    """Stands in for the daemon, whose own part `automation/test_daemon.py` tests."""

    def __init__(self, sandbox, instance):
        self.sandbox, self.instance, self.id = sandbox, instance, str(uuid.uuid4())
        job = dg.build_reconstructable_job(
            "notebook_platform.orchestration.jobs",
            "reconstruct_job",
            reconstructable_kwargs={"root": str(sandbox.root), "workflows": None, "name": "w"},
        )
        options = {"run_config": {}, "tags": {}, "steps": None, "parent": None}
        enqueue(
            instance, create_run(instance, job, run_id=self.id, location=LOCATION_NAME, **options)
        )

    @property
    def status(self):
        close_abandoned_runs(self.sandbox.project, self.instance)
        return self.instance.get_run_by_id(self.id).status.value

    def dequeue(self):
        wait_for(lambda: self.status == "QUEUED", "the run to be in the queue")
        self.instance.launch_run(self.id, None)

    def reach_slow(self):
        self.dequeue()
        wait_for((self.sandbox.root / "began").exists, "the slow task")

    def worker(self):
        entries = self.instance.all_logs(self.id, of_type=dg.DagsterEventType.RUN_START)
        return psutil.Process(entries[-1].dagster_event.pid)

    def signal_all(self, *numbers):
        family = [self.worker(), *self.worker().children(recursive=True)]
        for number in numbers:
            for process in family:
                with suppress(psutil.NoSuchProcess):
                    process.send_signal(number)
        wait_for(lambda: not any(is_alive(one.pid) for one in family), "the processes to end")

    def result(self):
        wait_for(lambda: self.status in ("SUCCESS", "FAILURE", "CANCELED"), "the run to end")
        return run_result(self.instance, self.id)


@pytest.fixture
def launch(sandbox, monkeypatch):
    monkeypatch.setenv("NBP_PROJECT", str(sandbox.root))
    sandbox.write(".nbp/dagster/dagster.yaml", LAUNCHER)
    sandbox.notebook(
        "first.ipynb",
        "open('firsts', 'a').write('x'); open(f'{location}/a.csv', 'w').write('n\\n1\\n')",
        "dbutils.jobs.taskValues.set('n', 7)",
    )
    sandbox.notebook("broken.ipynb", "1 / 0")
    sandbox.notebook("slow.ipynb", SLOW)
    sandbox.notebook(
        "last.ipynb", "dbutils.notebook.exit(dbutils.jobs.taskValues.get('first', 'n'))"
    )

    def launch(text="tasks: [{name: slow, notebook: slow.ipynb}]"):
        sandbox.workflow("w", text)
        return Launched(sandbox, instance)

    with open_instance(sandbox.project) as instance:
        yield launch
    (sandbox.root / "go").touch()
    wait_for(lambda: not processes_of(sandbox), "the run's processes to end")


@pytest.mark.parametrize("numbers", [[signal.SIGTERM], [signal.SIGSTOP, signal.SIGKILL]])
def test_a_stopped_run_keeps_its_results_its_workflow_and_its_code(sandbox, launch, numbers):
    run = launch(WORKFLOW)
    run.reach_slow()
    run.signal_all(*numbers)
    sandbox.workflow("w", "tasks: [")
    sandbox.notebook("last.ipynb", "raise SystemExit('edited')")
    (sandbox.root / "go").touch()

    run.dequeue()

    result = run.result()
    assert {name: (task.state, task.attempts) for name, task in result.tasks.items()} == {
        "first": ("SUCCESS", 1),
        "broken": ("FAILED", 1),
        "unneeded": ("EXCLUDED", 0),
        "slow": ("SUCCESS", 2),
        "last": ("SUCCESS", 1),
    }
    assert (run.status, result.tasks["last"].exit_value) == ("FAILURE", "7")
    assert [(sandbox.root / name).read_text() for name in ("firsts", "began")] == ["x", "xx"]
    # The web UI's "From failure" repeats each of these.
    failures = run.instance.all_logs(run.id, of_type=dg.DagsterEventType.STEP_FAILURE)
    assert [entry.step_key for entry in failures] == [step_key("w", "broken")]


def test_an_attempt_that_a_stop_cut_short_uses_up_no_retry(sandbox, launch):
    sandbox.notebook("slow.ipynb", SLOW, "assert open('began').read() == 'xxx'")
    run = launch("tasks: [{name: slow, notebook: slow.ipynb, retries: 1}]")
    run.reach_slow()
    run.signal_all(signal.SIGSTOP, signal.SIGKILL)
    (sandbox.root / "go").touch()
    run.dequeue()
    assert (run.result().state, run.result().tasks["slow"].attempts) == ("SUCCESS", 3)


def test_a_worker_that_alone_is_killed_fails_its_run(launch):
    run = launch()
    run.reach_slow()
    run.worker().kill()
    assert run.result().tasks["slow"].error_code == "WorkerDied"


def test_a_step_that_alone_is_stopped_is_not_started_again(launch):
    run = launch()
    run.reach_slow()
    (start,) = run.instance.all_logs(run.id, of_type=dg.DagsterEventType.STEP_START)
    os.kill(start.dagster_event.pid, signal.SIGTERM)
    slow = run.result().tasks["slow"]
    assert (slow.state, slow.attempts) == ("CANCELED", 1)


def test_the_web_uis_terminate_cancels_the_run(launch):
    run = launch()
    run.reach_slow()
    assert run.instance.run_launcher.terminate(run.id)
    assert run.result().state == "CANCELED"


def test_after_an_upgrade_the_next_task_gets_a_new_worker(sandbox, launch, tmp_path, monkeypatch):
    installed = tmp_path / "installed" / "notebook_platform"
    shutil.copytree(Path(notebook_platform.__file__).parent, installed)
    monkeypatch.setenv("PYTHONPATH", str(installed.parent))
    run = launch(
        "tasks: [{name: slow, notebook: slow.ipynb},"
        " {name: next, notebook: slow.ipynb, depends_on: [slow]}]"
    )
    run.reach_slow()
    old = run.worker().pid
    for file in installed.rglob("*.py"):
        os.utime(file)
    (sandbox.root / "go").touch()

    run.dequeue()

    assert [(one.state, one.attempts) for one in run.result().tasks.values()] == [
        ("SUCCESS", 1)
    ] * 2
    assert not is_alive(old)


def test_a_worker_that_never_starts_fails_the_run_with_its_last_words(
    launch, tmp_path, monkeypatch
):
    (tmp_path / "dagster.py").write_text("raise ImportError('half installed')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    run = launch()
    for _ in range(abandoned_runs.MAX_RESUMES + 1):
        run.dequeue()
    assert run.result().message.endswith(
        "6 times, so the run is not resumed. ImportError: half installed"
    )


def test_a_run_that_a_dying_daemon_took_from_the_queue_goes_back(launch, monkeypatch):
    run = launch()
    run.instance.report_dagster_event(dg.DagsterEvent("PIPELINE_STARTING", "w"), run.id)
    assert run.status == "STARTING"
    monkeypatch.setattr(abandoned_runs, "_LAUNCH_TIME", -abandoned_runs._LAUNCH_TIME)
    with worker_locks.claim(run.sandbox.project, run.id):
        assert run.status == "STARTING"
        worker_locks.lock_file(run.sandbox.project, run.id).unlink()
    assert run.status == "QUEUED"


def test_a_run_whose_end_was_logged_but_not_stored_keeps_that_end(launch):
    run = launch()
    run.instance.report_dagster_event(dg.DagsterEvent("PIPELINE_START", "w"), run.id)
    run.instance.add_run_tags(run.id, {".dagster/nbp_resumable": run.id})
    end = dg.DagsterEvent("PIPELINE_FAILURE", "w", message="It failed.")
    run.instance.store_event(dg.EventLogEntry(None, 40, "", run.id, 0.0, dagster_event=end))
    worker_locks.claim(run.sandbox.project, run.id).close()
    assert run.status == "FAILURE"


def lose_worker(run, host=None):
    """Leaves what a worker does whose machine goes down just after the run's start."""
    run.instance.report_dagster_event(dg.DagsterEvent("PIPELINE_START", "w"), run.id)
    run.instance.add_run_tags(run.id, {".dagster/nbp_resumable": run.id})
    worker_locks.claim(run.sandbox.project, run.id).close()
    if host:
        lock = worker_locks.lock_file(run.sandbox.project, run.id)
        lock.rename(lock.with_name(f"{run.id}@{host}"))
    return run


def test_one_runs_trouble_does_not_hold_up_the_others(launch, monkeypatch):
    unreadable, unwritable, sound = (lose_worker(launch()) for _ in range(3))
    stored = unreadable.instance.get_run_by_id(unreadable.id)
    report_for_step(unreadable.instance, stored, None, "", {"nbp workflow": "{"})

    def recover_tasks(project, history):
        if history.run.run_id == unwritable.id:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(abandoned_runs, "_recover_tasks", recover_tasks)
        assert [run.status for run in (unreadable, unwritable, sound)] == [
            "FAILURE",
            "STARTED",
            "QUEUED",
        ]
    assert unwritable.status == "QUEUED"


def test_only_the_server_takes_up_a_run_from_under_another_host_name(launch):
    run = lose_worker(launch(), host="the-old-machine")
    assert run.status == "STARTED"
    close_abandoned_runs(run.sandbox.project, run.instance, is_server=True)
    assert run.status == "QUEUED"
    run.instance.report_dagster_event(dg.DagsterEvent("PIPELINE_STARTING", "w"), run.id)
    close_abandoned_runs(run.sandbox.project, run.instance, is_server=True)
    assert run.status == "STARTING"


def test_a_run_that_is_canceled_while_it_waits_to_be_resumed_is_cleared_up(sandbox, launch):
    run = launch()
    run.reach_slow()
    run.signal_all(signal.SIGSTOP, signal.SIGKILL)
    wait_for(lambda: run.status == "QUEUED", "the run to be in the queue")
    code = sandbox.project.run_folder(run.id) / "code"
    pinned = set(code.rglob("*"))
    run.instance.run_coordinator.cancel_run(run.id)
    assert run.status == "CANCELED"
    assert set(code.rglob("*")) < pinned
    assert not list((sandbox.project.state / "workers").iterdir())


def test_a_cancel_that_a_later_status_overwrote_still_counts(sandbox, launch):
    run = launch()
    run.instance.report_run_canceling(run.instance.get_run_by_id(run.id))
    enqueue(run.instance, run.instance.get_run_by_id(run.id))
    run.dequeue()
    assert run.result().state == "CANCELED"
    assert not (sandbox.root / "began").exists()


def test_a_retry_keeps_its_delay_across_a_stop(sandbox, launch):
    run = launch(
        "tasks: [{name: broken, notebook: broken.ipynb, retries: 1, retry_delay: 1h},"
        " {name: slow, notebook: slow.ipynb}]"
    )
    run.reach_slow()
    retry = dg.DagsterEventType.STEP_UP_FOR_RETRY
    wait_for(lambda: run.instance.all_logs(run.id, of_type=retry), "the first failure")
    run.signal_all(signal.SIGSTOP, signal.SIGKILL)
    run.dequeue()
    wait_for(lambda: (sandbox.root / "began").read_text() == "xx", "the slow task's second start")
    run.instance.run_launcher.terminate(run.id)
    assert run.result().tasks["broken"].attempts == 1


def test_a_run_that_is_resumed_in_another_folder_has_its_paths_lead_there(launch):
    run = launch()
    stored = run.instance.get_run_by_id(run.id)
    old, new = (WorkflowRecord(workflow="w", tasks=["slow"], root=at) for at in ("/old", "/new"))
    result = TaskResult(state="SUCCESS", values={"file": "/old/a.csv"})
    report_for_step(run.instance, stored, None, "", old.metadata())
    ended = task_metadata(result, stored, is_final=True)
    report_for_step(run.instance, stored, step_key("w", "slow"), "", ended)
    report_for_step(run.instance, stored, None, "", new.metadata())
    assert run_result(run.instance, run.id).tasks["slow"].values == {"file": "/new/a.csv"}


def test_a_run_of_another_project_in_the_queue_is_launched_in_that_project(
    sandbox, launch, tmp_path, monkeypatch
):
    run, served = launch(), Project(tmp_path / "served")
    (served.root / "workflows").mkdir(parents=True)
    for project in (sandbox.project, served):
        location_of(project, run.instance)
    monkeypatch.setenv("NBP_PROJECT", str(served.root))
    run.instance.report_run_canceled(run.instance.get_run_by_id(run.id))
    stored = run.instance.get_run_by_id(run.id)
    run.instance.run_launcher.launch_run(LaunchRunContext(stored, None))
    assert worker_log(sandbox.project, run.id).exists()
    assert not served.runs.exists()
