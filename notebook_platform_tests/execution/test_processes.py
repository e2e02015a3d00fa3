"""No process of a task outlives it."""

import multiprocessing
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from notebook_platform.base.errors import ErrorCode
from notebook_platform.execution.processes import supervised
from notebook_platform.execution.processes.supervised import attempt_is_over
from notebook_platform.execution.runner import run_attempt
from notebook_platform_tests.execution.attempts import Ran, attempt_for, run_cells
from notebook_platform_tests.projects import is_alive, wait_for

START_CHILDREN = """
import os, pathlib, signal, subprocess, sys, time
plain = subprocess.Popen(["sleep", "600"])
# An orphan in a session of its own that ignores SIGTERM.
orphan = subprocess.check_output(
    "trap '' TERM; sleep 600 >/dev/null & echo $!", shell=True, start_new_session=True
)
pids = f"{os.getppid()} {os.getpid()} {plain.pid} {int(orphan)}"
print("started")
"""
ANNOUNCE = "pathlib.Path('new').write_text(pids); os.rename('new', 'pids')"
WAIT = f"""
try:
    {ANNOUNCE}
    time.sleep(600)
finally:
    print("cleaned up")
"""
AWAIT = "import asyncio" + WAIT.replace("time.sleep", "await asyncio.sleep")
IGNORE_INTERRUPTS = (
    f"signal.signal(signal.SIGINT, signal.SIG_IGN)\n{ANNOUNCE}\nwhile True: time.sleep(1)"
)


def pids_of(sandbox):
    """The supervisor's, the kernel's and its children's."""
    wait_for((sandbox.root / "pids").exists, "the task's processes")
    return [int(pid) for pid in (sandbox.root / "pids").read_text().split()]


def notebook_attempt(sandbox, last, **options):
    sandbox.notebook("task.ipynb", START_CHILDREN, last, "print('later', 'cell')")
    return attempt_for(sandbox, "task.ipynb", **options)


def cancel_once_started(sandbox, attempt):
    with ThreadPoolExecutor() as pool:
        running = pool.submit(run_attempt, attempt)
        try:
            pids = pids_of(sandbox)
            assert all(map(is_alive, pids)) and not attempt_is_over(attempt.folder.parent)
        finally:
            attempt.cancel.set()
        ran = Ran(attempt, running.result())
    assert not any(map(is_alive, pids[1:]))
    assert attempt_is_over(attempt.folder)
    return ran


@pytest.mark.parametrize(
    "last", [WAIT, AWAIT, IGNORE_INTERRUPTS], ids=["waiting", "awaiting", "deaf"]
)
def test_cancel_ends_the_whole_tree_and_keeps_the_notebook(sandbox, warm, last):
    ran = cancel_once_started(sandbox, notebook_attempt(sandbox, last))
    assert (ran.error_code, ran.cell) == (ErrorCode.CANCELED, 2)
    assert ran.printed(0) == "started\n"
    assert ("cleaned up" in ran.printed(1)) == (last is not IGNORE_INTERRUPTS)
    assert "later cell" not in ran.log


def test_a_cell_that_swallows_the_interrupt_is_still_canceled(sandbox, warm):
    last = f"try:\n    {ANNOUNCE}\n    time.sleep(600)\nexcept KeyboardInterrupt:\n    exit(0)"
    ran = cancel_once_started(sandbox, notebook_attempt(sandbox, last))
    assert ran.error_code == ErrorCode.CANCELED


def test_cancel_ends_a_script_and_its_tree(sandbox, warm):
    sandbox.write("task.py", START_CHILDREN + WAIT)
    ran = cancel_once_started(sandbox, attempt_for(sandbox, "task.py", kind="script"))
    assert ran.error_code == ErrorCode.CANCELED
    assert "cleaned up" in ran.log


def test_cancel_reaches_a_notebook_that_another_runs(sandbox, warm):
    notebook_attempt(sandbox, WAIT)
    sandbox.notebook("parent.ipynb", "dbutils.notebook.run('./task', 0)")
    ran = cancel_once_started(sandbox, attempt_for(sandbox, "parent.ipynb"))
    assert ran.error_code == ErrorCode.CANCELED


NEXT_STEPS = """
import concurrent.futures, multiprocessing, os, pathlib, subprocess, threading, time
def step(name, before=""):
    return f"{before}\\nsh -c ': > began_{name}; exec sleep 600'; : > ran_{name}"
def in_thread():
    subprocess.run(["sh", "-c", ": > began_thread; exec sleep 600"])
    pathlib.Path("ran_thread").touch()
def job(name):
    pathlib.Path(name).touch()
    time.sleep(600)
workers = multiprocessing.Pool(1)
workers.map_async(job, ["began_pool", "ran_pool"], 1)
for name, before in {"session": "", "trap": "trap : INT TERM", "deaf": "trap '' INT TERM"}.items():
    subprocess.Popen(["bash", "-c", step(name, before)], start_new_session=True)
subprocess.Popen(["bash", "-c", step("tidy", "trap ': > trapped' EXIT")])
os.system(f"(while :; do {step('loop')}; done) &")
threading.Thread(target=in_thread).start()
pool = concurrent.futures.ThreadPoolExecutor(1)
pool.submit(os.system, step("executor"))
pool.submit(pathlib.Path("ran_queued").touch)
"""
LAST_STEP = """
try:
    os.system(step("system"))
    pathlib.Path("ran_cell").touch()
finally:
    pool.shutdown()
    subprocess.run(["sh", "-c", "sleep 0.1; : > cleaned"], check=True)
"""


@pytest.mark.parametrize("kind", ["notebook", "script", "magic"])
def test_nothing_new_starts_after_a_cancel_but_the_clean_up(sandbox, warm, kind):
    if kind == "script":
        sandbox.write("task.py", NEXT_STEPS + LAST_STEP)
        attempt = attempt_for(sandbox, "task.py", kind="script")
    else:
        magic = "%%bash\ntrap ': > cleaned' EXIT\n: > began_magic; sleep 600; : > ran_magic"
        sandbox.notebook("task.ipynb", NEXT_STEPS, magic if kind == "magic" else LAST_STEP)
        attempt = attempt_for(sandbox, "task.ipynb")
    with ThreadPoolExecutor() as pool:
        running = pool.submit(run_attempt, attempt)
        try:
            wait_for(lambda: len(list(sandbox.root.glob("began_*"))) == 9, "every first step")
        finally:
            attempt.cancel.set()
    assert running.result().error_code == ErrorCode.CANCELED
    assert list(sandbox.root.glob("ran_*")) == []
    assert (sandbox.root / "cleaned").exists() and (sandbox.root / "trapped").exists()


def test_a_failure_ends_shells_before_their_commands(sandbox, warm):
    source = """
        import os, subprocess, time
        for number, before in enumerate(["", "", "trap : TERM", "trap '' TERM"]):
            steps = f"{before}\\nsh -c ': > began{number}; exec sleep 600'; : > ran"
            subprocess.Popen(["bash", "-c", steps], start_new_session=True)
            while not os.path.exists(f"began{number}"): time.sleep(0.01)
        1 / 0
    """
    assert "ZeroDivisionError" in run_cells(sandbox, source).message
    assert not (sandbox.root / "notebooks/ran").exists()


def test_an_attempt_canceled_beforehand_runs_nothing(sandbox):
    cancel = threading.Event()
    cancel.set()
    ran = run_cells(sandbox, "print('ran')", cancel=cancel)
    assert (ran.error_code, ran.log) == (ErrorCode.CANCELED, "")


def test_a_timeout_covers_the_whole_attempt_not_each_cell(sandbox, warm):
    ran = run_cells(sandbox, *["import time; time.sleep(0.4)"] * 50, task={"timeout": 1})
    assert ran.error_code == ErrorCode.TIMEOUT
    assert "Timed out after 1 seconds" in ran.message
    assert "Timed out" in ran.executed.cells[0].source


def test_a_success_leaves_no_process_and_no_scratch_folder(sandbox, warm):
    attempt = notebook_attempt(sandbox, f"{ANNOUNCE}\nprint(sys.executable)")
    ran = Ran(attempt, run_attempt(attempt)).succeeded()
    assert not any(map(is_alive, pids_of(sandbox)[1:]))
    assert not Path(ran.printed(1).strip()).parents[2].exists()


@pytest.mark.parametrize("with_supervisor", [False, True])
def test_killing_the_step_ends_the_tree_and_leaves_the_notebook(sandbox, warm, with_supervisor):
    attempt = notebook_attempt(sandbox, IGNORE_INTERRUPTS)
    step = multiprocessing.get_context("fork").Process(target=run_attempt, args=[attempt])
    step.start()
    try:
        pids = pids_of(sandbox)
        ran = Ran(attempt, None)
        wait_for(lambda: ran.printed(0) == "started\n", "the notebook to be saved")
        if with_supervisor:
            os.kill(step.pid, signal.SIGSTOP)
            os.kill(pids[0], signal.SIGKILL)
    finally:
        step.kill()
        step.join()
    wait_for(lambda: attempt_is_over(attempt.folder.parent), "the attempt to be over")
    assert not any(map(is_alive, pids[2:]))
    wait_for(lambda: not is_alive(pids[1]), "the kernel to go")
    assert ran.code_cells[1].metadata.papermill.status == "running"


def test_the_tree_ends_on_a_system_that_cannot_adopt_orphans(sandbox, monkeypatch):
    sandbox.write(
        "as_on_macos.py",
        """
        import os, socket
        from notebook_platform.execution.processes import supervisor
        supervisor._LINUX, supervisor._prctl = False, lambda option, value: None
        supervisor.supervise(socket.socket(fileno=os.dup(0)), supervisor.execute)
        """,
    )
    monkeypatch.setenv("PYTHONPATH", str(sandbox.root))
    monkeypatch.setattr(supervised.supervisor, "__name__", "as_on_macos")
    monkeypatch.setattr(supervised, "running_fork_server", lambda: None)
    ran = cancel_once_started(sandbox, notebook_attempt(sandbox, WAIT))
    assert ran.error_code == ErrorCode.CANCELED


def test_killing_the_supervisor_fails_the_task_and_ends_the_tree(sandbox, warm):
    last = f"{ANNOUNCE}\nos.kill(os.getppid(), signal.SIGKILL)\ntime.sleep(600)"
    outcome = run_attempt(notebook_attempt(sandbox, last))
    assert (outcome.error_code, outcome.cell) == (ErrorCode.KERNEL_DIED, 2)
    assert not any(map(is_alive, pids_of(sandbox)[2:]))
