"""Work beside the cells is waited for, and fails the task if it fails unseen."""

from textwrap import dedent

import nbformat
import pytest

from notebook_platform.base.errors import ErrorCode
from notebook_platform_tests.execution.attempts import run_cells, run_script

pytestmark = pytest.mark.usefixtures("warm")

SETUP = """\
import asyncio, atexit, multiprocessing, os, queue, subprocess, sys, threading, time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
def bad(*arguments): raise ConnectionError("source is down")
async def bad_later(): await asyncio.sleep(0.01); bad()
def write(name): time.sleep(0.3); open(name, "w").close()
async def write_later(name): await asyncio.sleep(0.3); open(name, "w").close()
"""
IMPATIENT = "sys.modules['notebook_platform.runtime.background.waiting'].PATIENCE = 0.2"
DOWN = "ConnectionError: source is down"
ENDED_JOB = """
job = !(until [ -e go ]; do sleep 0.01; done; {}) & echo $!
open("go", "w").close()
while os.path.exists("/proc/" + job[0]): time.sleep(0.01)
"""


@pytest.mark.parametrize(
    ("source", "where"),
    [
        ("threading.Timer(0.05, bad).start()", "in the thread"),
        ("threading.Thread(target=bad, daemon=True).start()", "in the thread"),
        ("atexit.register(bad)", "atexit function"),
        ("multiprocessing.Process(target=bad).start()", "nothing read its exitcode"),
        ("with ThreadPoolExecutor() as pool: pool.map(bad, [1])", "never read"),
        ("ProcessPoolExecutor(1).submit(bad)", "never read"),
        (
            "multiprocessing.Process(target=lambda: ThreadPoolExecutor().submit(bad)).start()",
            "read",
        ),
        ("ThreadPoolExecutor().submit(bad).add_done_callback(lambda it: it.result())", "callback"),
        ("pool = multiprocessing.Pool(1); pool.apply_async(bad).wait()", "pool's job"),
        ("pool = multiprocessing.Pool(1); pool.imap_unordered(bad, [1])", "pool's job"),
        ("asyncio.ensure_future(bad_later());", "asyncio task"),
        ("kept = asyncio.gather(bad_later())", "asyncio task"),
        ("kept = asyncio.get_running_loop().run_in_executor(None, bad)", "asyncio task"),
    ],
)
def test_an_exception_that_nobody_saw_fails_the_cell_that_started_it(sandbox, source, where):
    ran = run_cells(sandbox, SETUP, source, "pass")
    assert (ran.error_code, ran.cell) == (ErrorCode.NOTEBOOK_ERROR, 2)
    assert DOWN in ran.message and where in ran.message
    assert "in bad" in ran.traceback and DOWN in ran.log


def test_no_cell_runs_after_a_thread_has_failed(sandbox):
    source = "thread = threading.Thread(target=bad); thread.start(); thread.join()"
    tagged = nbformat.v4.new_code_cell(source, metadata={"tags": ["raises-exception"]})
    ran = run_cells(sandbox, SETUP, tagged, source, "open('later', 'w')")
    assert ran.cell == 3 and not (sandbox.root / "notebooks/later").exists()


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("asyncio.get_running_loop().call_later(0.05, bad)", "loop's callback"),
        ("threading.Thread(target=sys.exit, args=[3]).start()", "SystemExit: 3"),
        ("subprocess.Popen('sleep 0.1; exit 3', shell=True)", "exit 3` ended with status 3"),
        (ENDED_JOB.format("exit 3"), "status 3 in the background"),
        ("%%bash --bg\nsleep 0.1; exit 3", "--bg ended with status 3"),
        ("with multiprocessing.Pool(1) as p: p.apply_async(time.sleep, [600])", "killed jobs"),
        (f"{IMPATIENT}\n!(sleep 600; echo late) &", "echo late) &` was still running"),
        (f"{IMPATIENT}\nasyncio.create_task(asyncio.sleep(600))", "sleep was still running"),
        (
            f"{IMPATIENT}\nthreading.Thread(None, time.sleep, 'up', [600], daemon=True).start()",
            "thread up was still running",
        ),
    ],
)
def test_work_that_ends_badly_or_never_fails_the_task(sandbox, source, said):
    ran = run_cells(sandbox, SETUP, source)
    assert ran.error_code == ErrorCode.NOTEBOOK_ERROR and said in ran.message


@pytest.mark.parametrize(
    "source",
    [
        "threading.Thread(target=bad).start()",
        "atexit.register(bad)",
        "multiprocessing.get_context('spawn').Process(target=bad).start()",
        "multiprocessing.get_context('forkserver').Process(target=bad).start()",
        "async def main(): asyncio.create_task(bad_later())\n    asyncio.run(main())",
    ],
)
def test_a_script_fails_likewise_by_its_line(sandbox, source):
    ran = run_script(sandbox, f"{SETUP}if __name__ == '__main__':\n    {source}")
    assert ran.message.startswith("line 8: ") and DOWN in ran.message


def test_a_notebook_that_another_runs_fails_likewise(sandbox):
    sandbox.notebook("notebooks/child.ipynb", SETUP, "threading.Thread(target=bad).start()")
    source = "ThreadPoolExecutor().submit(dbutils.notebook.run, './child', 0)"
    message = run_cells(sandbox, SETUP, source).message
    assert f"child.ipynb failed: cell 2: {DOWN}" in message and "never read" in message


def test_a_failure_that_the_code_looked_at_stays_handled(sandbox):
    source = """
        from contextlib import suppress
        worker = multiprocessing.Process(target=bad); worker.start(); worker.join(); worker.exitcode
        worker = multiprocessing.Process(target=time.sleep, args=[600]); worker.start(); worker.kill()
        subprocess.Popen("exit 3", shell=True).wait()
        with multiprocessing.Pool(1) as pool:
            pool.apply_async(bad, error_callback=id).wait()
            with suppress(ConnectionError): pool.map(bad, [1, 2])
            with suppress(ConnectionError): list(pool.imap(bad, [1, 2]))
            pool.apply_async(time.sleep, [600])
        pool = multiprocessing.Pool(1); pool.apply_async(time.sleep, [600]); pool.terminate()
        with ThreadPoolExecutor() as pool:
            pool.submit(bad).exception()
            pool.submit(bad).add_done_callback(lambda future: future.exception())
            with suppress(ConnectionError): list(pool.map(bad, [1, 2, 3]))
        await asyncio.gather(bad_later(), asyncio.to_thread(bad), return_exceptions=True)
        with suppress(ConnectionError): await asyncio.gather(bad_later(), bad_later())
        with suppress(TimeoutError): await asyncio.wait_for(asyncio.to_thread(write, "x"), 0.01)
        asyncio.create_task(asyncio.sleep(600)).cancel()
        asyncio.get_running_loop().set_exception_handler(lambda loop, context: None)
        kept = asyncio.create_task(bad_later())
        atexit.unregister(atexit.register(bad))
        threading.excepthook = lambda failure: None
        threading.Thread(target=bad).start()
    """
    run_cells(sandbox, SETUP, source).succeeded()


def test_work_that_the_code_ends_on_purpose_is_no_failure(sandbox):
    source = """
        kept = asyncio.gather(asyncio.sleep(600)); kept.cancel()
        asyncio.gather(asyncio.sleep(600)).cancel()
    """
    run_cells(sandbox, SETUP, source, ENDED_JOB.format("kill $BASHPID")).succeeded()


def test_patched_builtins_behave_as_builtins(sandbox):
    source = """
        import traceback
        class Tools: run = os.system
        assert Tools().run("true") == 0
        with multiprocessing.Pool(1) as pool: assert pool.map(os.system, ["true"]) == [0]
        try: os.kill("no", "number")
        except TypeError as error: assert len(traceback.extract_tb(error.__traceback__)) == 1
    """
    run_cells(sandbox, SETUP, source).succeeded()


WRITERS = """
    threading.Thread(target=write, args=["thread"], daemon=True).start()
    multiprocessing.Process(target=write, args=["process"], daemon=True).start()
    pool = multiprocessing.Pool(1); pool.apply_async(write, ["pool"])
    subprocess.Popen("sleep 0.5; : > popen", shell=True)
    os.system("(sleep 0.7; : > detached) &")
    piped = subprocess.Popen("cat; : > piped", shell=True, stdin=subprocess.PIPE)
"""
WRITTEN = {"thread", "process", "pool", "popen", "detached", "piped", "task"}


def test_background_work_is_waited_for(sandbox):
    magic = "%%bash --bg\nsleep 1; : > magic"
    run_cells(
        sandbox, SETUP, WRITERS, "asyncio.create_task(write_later('task'))", magic
    ).succeeded()
    assert {path.name for path in (sandbox.root / "notebooks").iterdir()} > {*WRITTEN, "magic"}
    task = "async def main(): asyncio.create_task(write_later('task'))\nasyncio.run(main())"
    run_script(sandbox, SETUP + dedent(WRITERS) + task).succeeded()
    assert {path.name for path in (sandbox.root / "scripts").iterdir()} > WRITTEN


def test_what_only_idles_or_is_stopped_at_exit_is_ended_with_the_task(sandbox):
    source = """
        import http.server, tqdm
        multiprocessing.Process(target=multiprocessing.Queue().get, daemon=True).start()
        list(tqdm.tqdm(range(2)))
        threading.Thread(target=queue.Queue().get, daemon=True).start()
        server = http.server.HTTPServer(("127.0.0.1", 0), None)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        subprocess.Popen([sys.executable, "-m", "http.server", "-b", "127.0.0.1", "0"])
        consumer = asyncio.create_task(asyncio.Queue().get())
        atexit.register(subprocess.Popen(["tail", "-f", os.devnull]).terminate)
    """
    run_cells(sandbox, SETUP, source).succeeded()


def test_a_librarys_process_that_writes_to_an_output_is_waited_for(sandbox):
    library = "import subprocess\ndef start(file): subprocess.Popen(COMMAND, stdout=file)"
    command = "COMMAND = ['sh', '-c', 'sleep 0.5; echo whole']\n"
    folder = sandbox.write("site-packages/encoder.py", command + library).parent
    source = f"sys.path.append({str(folder)!r}); import encoder\n"
    source += "encoder.start(open(f'{location}/video', 'w'))"
    run_cells(sandbox, SETUP, source, system_parameters={"location": str(folder)}).succeeded()
    assert (folder / "video").read_text() == "whole\n"
