"""What makes a task fail or succeed."""

import signal

import nbformat
import pytest

from notebook_platform.base.errors import ErrorCode
from notebook_platform.execution.failures import Exit, died
from notebook_platform.registry.values import Argument
from notebook_platform_tests.execution.attempts import run_cells, run_file, run_script
from notebook_platform_tests.projects import parameters

pytestmark = pytest.mark.usefixtures("warm")
LATER = "print('later', 'cell')"


def test_a_notebook_is_kept_with_its_outputs_and_cell_states(sandbox):
    started = []
    ran = run_cells(
        sandbox,
        parameters("a = 1\nb = 2"),
        nbformat.v4.new_markdown_cell("# Title"),
        "print(a, b)\na + b",
        parameters={"a": Argument("5", 5, own=True)},
        on_cell=lambda *position: started.append(position),
    ).succeeded()
    assert ran.log == "5 2\n"
    assert started == [(1, 3), (3, 3)]
    assert [cell.execution_count for cell in ran.code_cells] == [1, 2, 3]
    assert ran.code_cells[-1].outputs[-1].data["text/plain"] == "7"
    assert {cell.metadata.papermill.status for cell in ran.code_cells} == {"completed"}
    assert sorted(path.name for path in ran.attempt.folder.iterdir()) == [
        "executed.ipynb",
        "output.log",
    ]


def test_a_failure_names_its_cell_and_marks_it(sandbox):
    ran = run_cells(sandbox, "x = {}", "x['region']", LATER)
    assert (ran.error_code, ran.cell) == (ErrorCode.NOTEBOOK_ERROR, 2)
    assert ran.message == "cell 2: KeyError: 'region'"
    assert "x['region']" in ran.traceback and "\x1b" not in ran.traceback
    assert "KeyError" in ran.log and "later cell" not in ran.log
    banner, _, anchor, failed, pending = ran.executed.cells
    assert "cell 2: KeyError" in banner.source
    assert "papermill-error-cell" in anchor.source
    assert failed.outputs[0].ename == "KeyError"
    assert (failed.metadata.papermill.status, pending.metadata.papermill.status) == (
        "failed",
        "pending",
    )


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("exit(1)", "called exit(1)"),
        ("quit('no data')", "no data"),
        ("import sys; sys.exit(1)", "SystemExit: 1"),
        ("import sys; sys.exit('no data')", "no data"),
        ("try:\n    exit(1)\nexcept:\n    pass", "called exit(1)"),
        ("import sys\ntry:\n    sys.exit(2)\nexcept:\n    pass", "SystemExit: 2"),
        (
            "import sys\ntry:\n    sys.exit(2)\nexcept (OSError, BaseException):\n    pass",
            "Exit: 2",
        ),
        ("import contextlib, sys\nwith contextlib.suppress(BaseException): sys.exit(2)", "Exit: 2"),
        ("try:\n    exit(1)\nexcept SystemExit:\n    pass", "called exit(1)"),
        ("try:\n    exit(0)\nfinally:\n    1 / 0", "ZeroDivisionError"),
        ("raise KeyboardInterrupt", "KeyboardInterrupt"),
        ("def broken(:", "SyntaxError"),
        ("!echo sorry; exit 3", "exited with status 3: sorry. To go on after"),
        ("found = !ls /no/such/folder", "ShellCommandError"),
        ("%%script nosuchprogram --out x\nwork", "nosuchprogram is not installed"),
        (
            "import os; os.environ['PATH'] = ''\nget_ipython().run_cell_magic('ruby', '', 'x')",
            "ruby is not",
        ),
        ("%%bash\nexit 4", "CalledProcessError"),
        ("import asyncio, sys\nasync def go(): sys.exit(3)\nawait asyncio.gather(go())", "Exit: 3"),
        ("%cd -q ..\n%cd 'notebooks'\n%cd no such folder", "no folder no such folder"),
        ("%no_such_magic", "%no_such_magic"),
        ("%conda install numpy", "Use %pip"),
        ("%%capture\n1 / 0", "ZeroDivisionError"),
        ("%%capture\n!exit 5", "status 5"),
        ("%%time\n1 / 0", "ZeroDivisionError"),
        ("import sys\n%prun sys.exit(6)", "SystemExit: 6"),
        ("%pushd nowhere", "no folder nowhere"),
        ("get_ipython().run_cell('1 / 0');", "ZeroDivisionError"),
        ("class Lazy:\n    def __repr__(self): return 1 / 0\nLazy()", "ZeroDivisionError"),
        ("get_ipython().kernel.do_shutdown(False)", "shut its kernel down"),
        ("input('Which day?')", "use a parameter"),
        ("import asyncio\nasyncio.run(asyncio.sleep(0))", "write `await main()`"),
        ("import no_such_package", "add it to the task's requirements"),
        ("error = ValueError('bad')\nerror.add_note('row 7')\nraise error", "bad (row 7)"),
    ],
)
def test_these_fail_the_task_at_their_cell(sandbox, source, said):
    ran = run_cells(sandbox, "pass", source, LATER)
    assert (ran.error_code, ran.cell) == (ErrorCode.NOTEBOOK_ERROR, 2)
    assert said in ran.message
    assert "later cell" not in ran.log


@pytest.mark.parametrize(
    ("source", "value"),
    [
        ("import sys; sys.exit(0)", None),
        ("exit()", None),
        (
            "import asyncio\nasync def go(): dbutils.notebook.exit('done')\n"
            "await asyncio.gather(go())",
            "done",
        ),
        ("import sys\ntry:\n    sys.exit()\nexcept Exception:\n    print('caught')", None),
        ("import sys\ntry:\n    sys.exit(0)\nexcept:\n    print('caught')", None),
        ("try:\n    dbutils.notebook.exit('done')\nexcept Exception:\n    print('caught')", "done"),
        (
            "from contextlib import nullcontext, suppress\n"
            "with suppress(BaseException): 1 / 0\n"
            "with nullcontext('do') as a, suppress(BaseException), nullcontext('ne') as b:\n"
            "    dbutils.notebook.exit(a + b)",
            "done",
        ),
        (
            "def stop():\n    dbutils.notebook.exit('done')\n"
            "while True:\n    try:\n        stop()\n    except:\n        print('caught')",
            "done",
        ),
    ],
)
def test_these_end_the_task_early_as_a_success(sandbox, source, value):
    ran = run_cells(sandbox, f"{source}\nprint('same cell')", LATER).succeeded()
    assert ran.exit_value == value
    assert ran.log == ""
    (note,) = ran.code_cells[0].outputs
    assert "ended early" in note.data["text/plain"]


def test_an_exit_still_runs_clean_up_and_a_library_exit_can_still_be_caught(sandbox):
    ran = run_cells(
        sandbox,
        """
        import argparse
        try:
            argparse.ArgumentParser().exit(2)
        except:
            print("caught")
        """,
        """
        try:
            dbutils.notebook.exit("done")
        except BaseException:
            print("rolled back")
            raise
        finally:
            print("closed")
        """,
    ).succeeded()
    assert ran.log == "caught\nrolled back\nclosed\n"


def test_an_exit_passes_the_catch_all_of_an_installed_package(sandbox):
    library = sandbox.write(
        "site-packages/careless.py", "def call(function):\n  try: function()\n  except: pass"
    )
    source = f"""
        import sys; sys.path.append({str(library.parent)!r})
        import careless
        def work():
            try:
                careless.call(lambda: dbutils.notebook.exit("done"))
                print("same function")
            finally:
                print("closed")
        work()
        print("same cell")
    """
    last = "careless.call(exit); print('same line')"
    for ran in run_cells(sandbox, source, LATER), run_script(sandbox, source):
        assert (ran.succeeded().exit_value, ran.log) == ("done", "closed\n")
    assert run_cells(sandbox, source.partition("def")[0], last).succeeded().log == ""


def test_every_kind_of_clean_up_runs_on_the_way_out(sandbox):
    source = """
        import asyncio, contextlib
        @contextlib.contextmanager
        def held(name):
            try: yield
            finally: print(name)
        @contextlib.asynccontextmanager
        async def awaited():
            try: yield
            finally: print(await asyncio.sleep(0, "d"))
        def rows():
            with held("b"), held("a"):
                try:
                    yield dbutils.notebook.exit()
                except ValueError as error:
                    print("never")
        async with awaited():
            try:
                for row in rows(): pass
            finally:
                print("c")
    """
    assert run_cells(sandbox, source).succeeded().log.split() == list("abcd")


def test_a_catch_all_lets_the_exit_of_an_own_function_pass_but_not_that_of_a_parser(sandbox):
    source = """
        import argparse, sys
        class Parser(argparse.ArgumentParser):
            def error(self, message): sys.exit(2)
        def check(): sys.exit(3)
        try: Parser().parse_args(["--unknown"])
        except: print("no arguments")
        try: check()
        except SystemExit: print("asked for")
        try: check()
        except: print("swallowed")
    """
    for ran in run_cells(sandbox, source), run_script(sandbox, source):
        assert ran.message.endswith("SystemExit: 3")
        assert ran.log.startswith("no arguments\nasked for\n") and "\nswallowed" not in ran.log


def test_a_function_with_a_catch_all_still_runs_in_another_interpreter(sandbox):
    source = """
        import joblib
        def parse(text):
            try: return int(text)
            except: return None
        print(joblib.Parallel(2)(map(joblib.delayed(parse), ["1", "x"])))
    """
    assert run_cells(sandbox, source).succeeded().log == "[1, None]\n"


def test_a_catch_all_in_a_module_of_the_project_lets_an_exit_pass(sandbox):
    sandbox.write("helper.py", "import sys\ndef check():\n  try: sys.exit(1)\n  except: pass")
    source = "import helper; helper.check()"
    assert run_cells(sandbox, source).message == "cell 1: SystemExit: 1"
    sandbox.notebook("pinned.ipynb", source)
    assert "SystemExit: 1" in str(sandbox.json("run", "pinned.ipynb", code=1))


def test_exit_in_a_worker_ends_only_the_worker(sandbox):
    source = """
        import multiprocessing, threading
        for kind in multiprocessing.get_context("fork").Process, threading.Thread:
            worker = kind(target=lambda: exit(0))
            worker.start()
            worker.join()
    """
    assert "later cell" in run_cells(sandbox, source, LATER).succeeded().log


def test_a_task_may_allow_shell_errors_but_not_those_of_pip(sandbox):
    ran = run_cells(
        sandbox,
        "word = 'there'\n!echo hi {word}; exit 3\nlines = !echo $word\nprint(_exit_code, lines)",
        "%pip install --no-index no-such-package",
        task={"allow_shell_errors": True},
    )
    assert ran.log.startswith("hi there\n0 ['there']\n")
    assert ran.cell == 2
    assert "No matching distribution" in ran.message


def test_jupyters_cell_tags_hold(sandbox):
    def tagged(source, tag):
        return nbformat.v4.new_code_cell(source, metadata={"tags": [tag]})

    cells = tagged("1 / 0", "raises-exception"), tagged("exit(1)", "skip-execution"), LATER
    assert "later cell" in run_cells(sandbox, *cells).succeeded().log


def test_top_level_await_and_forked_workers_work(sandbox):
    ran = run_cells(
        sandbox,
        "import asyncio\nprint(await asyncio.sleep(0, 'awaited'))",
        """
        import multiprocessing
        def square(number):
            print("worker", number)
            return number * number
        with multiprocessing.get_context("fork").Pool(2) as pool:
            print(pool.map(square, [2, 3]))
        """,
    ).succeeded()
    assert sorted(ran.log.splitlines()) == ["[4, 9]", "awaited", "worker 2", "worker 3"]


def test_a_spawned_worker_that_cannot_import_its_function_gets_a_hint(sandbox):
    ran = run_cells(
        sandbox,
        """
        import concurrent.futures, multiprocessing
        def work(): pass
        context = multiprocessing.get_context("spawn")
        concurrent.futures.ProcessPoolExecutor(1, context).submit(work).result()
        """,
    )
    assert "BrokenProcessPool" in ran.message and "move it to a .py file" in ran.message


@pytest.mark.parametrize(
    ("source", "said"),
    [
        (f"os.kill(os.getpid(), {signal.SIGKILL})", "killed by SIGKILL (signal 9)"),
        ("import ctypes; ctypes.string_at(0)", "killed by SIGSEGV"),
        ("os._exit(0)", "exited with status 0"),
    ],
)
def test_a_dead_kernel_is_explained(sandbox, source, said):
    ran = run_cells(sandbox, "import os\nheld = b'x' * 2**27\nprint('alive')", source, LATER)
    assert (ran.error_code, ran.cell) == (ErrorCode.KERNEL_DIED, 2)
    assert said in ran.message
    assert 128 < int(ran.message.split("Peak memory: ")[1].split()[0]) < 400
    assert ran.printed(0) == "alive\n"


def test_the_memory_limit_counts_child_processes(sandbox):
    hog = "import time; held = b'x' * 300 * 2**20; time.sleep(600)"
    ran = run_cells(
        sandbox,
        "print('fits')",
        f"import subprocess, sys\nsubprocess.run([sys.executable, '-c', {hog!r}])",
        memory_limit=200 * 2**20,
    )
    assert (ran.error_code, ran.cell) == (ErrorCode.OUT_OF_MEMORY, 2)
    assert "limit is 200 MiB" in ran.message


def test_memory_that_forked_workers_share_counts_once(sandbox):
    run_cells(
        sandbox,
        """
        import multiprocessing, time
        held = b"x" * 100 * 2**20
        with multiprocessing.get_context("fork").Pool(3) as pool:
            pool.map(time.sleep, [0.6] * 3)
        """,
        memory_limit=300 * 2**20,
    ).succeeded()


@pytest.mark.parametrize(("peak", "remedy"), [(900, "a larger size"), (100, "fewer tasks")])
def test_a_kill_by_the_system_blames_the_limit_only_when_near_it(peak, remedy):
    failure = died("kernel", Exit(-9, peak * 2**20, out_of_memory=True), 2**30, "")
    assert failure.code == ErrorCode.OUT_OF_MEMORY and remedy in failure.message


def test_a_memory_error_names_the_limit(sandbox):
    ran = run_cells(
        sandbox,
        "import resource\nresource.setrlimit(resource.RLIMIT_AS, (2**33, 2**33))",
        "bytearray(2**34)",
    )
    assert ran.error_code == ErrorCode.OUT_OF_MEMORY
    assert "8.0 GiB (RLIMIT_AS)" in ran.message


def test_a_missing_notebook_fails_by_its_path(sandbox):
    ran = run_file(sandbox, "notebooks/gone.ipynb")
    assert ran.error_code == ErrorCode.FILE_DOES_NOT_EXIST
    assert ran.message == "notebooks/gone.ipynb: File Does Not Exist at Path"


def test_an_extension_hears_how_the_notebook_ended_and_can_fail_it(sandbox):
    sandbox.write(
        "extension.py",
        """
        def install(session, settings):
            def finish(succeeded):
                session.call("heard", settings, succeeded)
                raise OSError("cannot commit")
            return finish
        """,
    )
    heard = []
    options = {"extensions": {"extension": 7}, "handlers": {"heard": lambda *it: heard.append(it)}}
    assert run_cells(sandbox, "pass", **options).message == "OSError: cannot commit"
    assert "ZeroDivisionError" in run_cells(sandbox, "1 / 0", **options).message
    assert heard == [(7, True), (7, False)]
