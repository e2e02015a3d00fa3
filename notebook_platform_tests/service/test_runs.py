import gc
import os
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from functools import partial

import psutil
import pytest

from notebook_platform.orchestration.runs.worker_process import WorkerProcess
from notebook_platform.registry.findings import RegistryError
from notebook_platform.service import NbpError, Platform
from notebook_platform.service.runs import Foreground
from notebook_platform_tests.projects import is_alive, parameters, wait_for

DAYS = """
window: {every: day, start: 2026-01-01}
max_concurrent_runs: 2
parameters: {n: 1}
tasks: [{name: a, sql: SELECT $n AS n, outputs: {name: Days, snapshot: true}}]
"""
SLEEP = "import os, pathlib, time\npathlib.Path(%r).write_text(str(os.getpid()))\ntime.sleep(600)"


def process_state():
    handlers = {number: signal.getsignal(number) for number in signal.valid_signals()}
    return handlers, dict(os.environ), gc.get_threshold(), gc.get_freeze_count()


@pytest.fixture
def own_handler():
    def leave(number, frame):
        raise SystemExit("asked to leave")

    before = signal.signal(signal.SIGTERM, leave)
    yield
    signal.signal(signal.SIGTERM, before)


@pytest.fixture
def kernel_pid(sandbox):
    """Writes the workflow `slow`, and gives a function that waits until its notebook runs."""
    file = sandbox.root / "pid"
    sandbox.notebook("slow.ipynb", SLEEP % str(file))
    sandbox.workflow("slow", "tasks: [{name: a, notebook: slow.ipynb}]")
    return lambda: int(wait_for(lambda: file.exists() and file.read_text(), "the notebook"))


def test_a_failed_run_is_read_and_repaired_and_the_caller_is_left_alone(
    platform, sandbox, own_handler
):
    sandbox.notebook(
        "half.ipynb", parameters("n = 1"), "print('n is', n)", "dbutils.notebook.exit(str(6 // n))"
    )
    # What an earlier test froze is counted only until it is freed, which may be at any time.
    gc.unfreeze()
    before, children = process_state(), set(psutil.Process().children())
    failed = platform.runs.start("half.ipynb", {"n": 0})
    assert process_state() == before
    assert set(psutil.Process().children()) <= children
    assert (failed.state, failed.tasks["half"].cell) == ("FAILED", 3)
    assert "ZeroDivisionError" in failed.tasks["half"].traceback
    assert "traceback" not in failed.model_dump()["tasks"]["half"]
    assert platform.runs.show(failed.run_id[:8]) == failed
    [log] = platform.runs.logs(failed.run_id)
    assert (log.attempt, log.text.splitlines()[0]) == ("attempt-1", "n is 0")
    page = platform.runs.report(failed.run_id, "page.html").file
    assert page == sandbox.root / "page.html"
    assert "n is 0" in page.read_text()
    repaired = platform.runs.repair(failed.run_id, {"n": 2})
    assert (repaired.repairs, repaired.tasks["half"].exit_value) == (failed.run_id, "3")
    assert [run.state for run in platform.runs.list()] == ["SUCCESS", "FAILED"]


def test_bad_input_raises_its_own_error_and_starts_nothing(platform, sandbox):
    sandbox.workflow("days", DAYS)
    sandbox.workflow("broken", "tasks: [}")
    with pytest.raises(NbpError, match="is not an integer"):
        platform.runs.start("days", {"n": "many"})
    with pytest.raises(RegistryError) as caught:
        platform.runs.start("broken")
    assert caught.value.diagnostics[0].file == "workflows/broken.yaml"
    assert not sandbox.project.runs.exists()


def test_one_thread_starts_a_run_and_another_cancels_it(platform, kernel_pid):
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(platform.runs.start, "slow")
        pid = kernel_pid()
        [run] = platform.runs.list("slow")
        assert pool.submit(platform.runs.cancel, run.run_id).result().state == "CANCELED"
        assert (waiting.result().run_id, waiting.result().state) == (run.run_id, "CANCELED")
    assert not is_alive(pid)


def test_an_exception_from_the_callers_signal_handler_cancels_the_run(
    platform, kernel_pid, own_handler
):
    with ThreadPoolExecutor() as pool, pytest.raises(SystemExit, match="asked to leave"):
        pool.submit(lambda: kernel_pid() and os.kill(os.getpid(), signal.SIGTERM))
        platform.runs.start("slow")
    assert not is_alive(kernel_pid())
    assert [run.state for run in platform.runs.list()] == ["CANCELED"]


def test_the_command_warms_kernels_before_it_imports_dagster(sandbox):
    sandbox.workflow("days", DAYS)
    watch = (
        "import sys\n"
        "from notebook_platform.cli.main import main\n"
        "def hook(event, details):\n"
        "    if event == 'subprocess.Popen' and 'fork_server' in str(details[1]):\n"
        "        print('Dagster is imported:', 'dagster' in sys.modules, flush=True)\n"
        "sys.addaudithook(hook)\n"
        "main(['run', 'days'])"
    )
    printed = sandbox.call("python", "-c", watch).stdout
    assert re.findall(r"Dagster is imported: (\w+)", printed) == ["False"]


def test_a_foreground_run_is_refused_outside_the_main_thread(platform, sandbox):
    sandbox.workflow("days", DAYS)
    with ThreadPoolExecutor() as pool, pytest.raises(NbpError, match="needs the main thread"):
        pool.submit(platform.runs.start, "days", foreground=Foreground()).result()
    assert not (sandbox.root / ".nbp").exists()


def test_a_backfills_output_is_queried_rolled_back_and_cleaned(platform, sandbox):
    sandbox.workflow("days", DAYS)
    outputs = platform.outputs
    assert [(one.name, one.version) for one in outputs.list()] == [("Days", None)]
    with ThreadPoolExecutor() as pool:
        done = pool.submit(platform.runs.backfill, "days", "2026-01-01", "2026-01-02", {"n": 7})
    assert done.result().state == "SUCCESS"
    assert [run.window for run in done.result().runs] == ["2026-01-01", "2026-01-02"]
    assert outputs.show("Days").windows == ["2026-01-01", "2026-01-02"]
    total = "SELECT sum(n) * $by::INT AS total FROM Days"
    assert outputs.query(total, {"by": 10}).rows == [{"total": 140}]
    back = outputs.rollback("Days")
    assert (back.version, back.restores, back.rows) == (3, 1, 1)
    assert outputs.query(total, {"by": 10}).rows == [{"total": 70}]
    assert len(list(outputs.path("Days", 2).path.rglob("*.parquet"))) == 2
    cleaned = outputs.clean(keep=1, older_than="0s")
    assert "run" in {one.kind for one in cleaned.deleted}
    assert [one.version for one in outputs.show("Days").versions] == [3]


def test_dates_paths_and_one_task_are_taken_as_python_spells_them(sandbox):
    sandbox.workflow("days", DAYS.replace("name: a", "name: load"))
    runs, day = Platform(sandbox.root, str(sandbox.root)).runs, date(2026, 1, 2)
    assert runs.backfill("days", day, day, dry_run=True).windows == ["2026-01-02"]
    run = runs.start("days", date=day, tasks="load")
    assert (run.window, run.state) == ("2026-01-02", "SUCCESS")
    assert runs.report(run.run_id).file.parent == sandbox.root
    assert runs.start(sandbox.notebook("alone.ipynb", "1")).state == "SUCCESS"


def test_a_fault_in_the_worker_does_not_pass_for_bad_input():
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        WorkerProcess(partial(divmod, 1, 0)).result()


def test_a_worker_whose_caller_was_killed_leaves_no_files(sandbox, tmp_path):
    waits = f"until [ -e {tmp_path}/go ]; do sleep 0.1; done"
    caller = f"""
        import functools, os
        from notebook_platform.orchestration.runs.worker_process import WorkerProcess
        worker = WorkerProcess(functools.partial(os.system, {waits!r}))
        os._exit(0)
    """
    (scratch := tmp_path / "scratch").mkdir()
    sandbox.call("python", sandbox.write("caller.py", caller), env={"TMPDIR": str(scratch)})
    assert list(scratch.glob("*/call"))
    (tmp_path / "go").touch()
    wait_for(lambda: not list(scratch.iterdir()), "the worker to clean up")
