"""A forked kernel gives the same results as an ordinary one."""

import gzip
import json
import os
import py_compile
import subprocess
import sys
import zipfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from notebook_platform.execution.processes.warm_kernels import running_fork_server, warm_kernels
from notebook_platform_tests.execution.attempts import run_cells
from notebook_platform_tests.projects import is_alive, wait_for

IS_FORKED = "'fork_server' in ' '.join(__import__('sys').orig_argv)"


def evaluate(sandbox, setup, expression, **options):
    report = f"print(__import__('json').dumps({expression}))"
    return json.loads(run_cells(sandbox, setup, report, **options).succeeded().printed(-1))


def test_preloading_starts_no_thread_in_the_process_that_forks_steps():
    program = """if True:
        import psutil, sys
        from notebook_platform.execution.runner import preload
        preload()
        assert "numpy" not in sys.modules and psutil.Process().num_threads() == 1
        import pyarrow.fs
    """
    subprocess.run([sys.executable, "-W", "error::UserWarning", "-c", program], check=True)


class TestWithoutAForkServer:
    @pytest.mark.parametrize("reason", ["macOS", "switched off"])
    def test_the_kernel_is_an_ordinary_one(self, sandbox, monkeypatch, reason):
        with monkeypatch.context() as patch:
            if reason == "macOS":
                patch.setattr(sys, "platform", "darwin")
            else:
                patch.setenv("NBP_FORK_KERNELS", "0")
            with warm_kernels():
                patch.undo()
                assert evaluate(sandbox, "", IS_FORKED) is False

    def test_a_dead_fork_server_costs_only_time(self, sandbox):
        with warm_kernels():
            running_fork_server().process.kill()
            running_fork_server().process.wait()
            assert evaluate(sandbox, "", IS_FORKED) is False

    def test_the_fork_server_ends_with_its_outermost_user(self):
        with warm_kernels():
            server = running_fork_server()
            with warm_kernels():
                assert running_fork_server() is server
            assert is_alive(server.process.pid)
        assert not is_alive(server.process.pid)
        assert not server.address.parent.exists()

    def test_the_fork_server_ends_when_its_owner_is_killed(self):
        owner = """if True:
            import os
            from notebook_platform.execution.processes.warm_kernels import warm_kernels, running_fork_server
            with warm_kernels():
                print(running_fork_server().process.pid, running_fork_server().address, flush=True)
                os.kill(os.getpid(), 9)
        """
        said = subprocess.run([sys.executable, "-c", owner], stdout=subprocess.PIPE, text=True)
        pid, address = said.stdout.split()
        wait_for(lambda: not is_alive(int(pid)), "the fork server to end")
        assert not os.path.lexists(address)


@pytest.mark.usefixtures("warm")
class TestWithAForkServer:
    def test_the_kernel_is_forked_and_has_loaded_nothing_heavy(self, sandbox):
        heavy = "[name for name in ('dagster', 'numpy', 'pydantic') if name in sys.modules]"
        assert evaluate(sandbox, "import sys", f"[{IS_FORKED}, {heavy}]") == [True, []]

    def test_no_state_passes_between_tasks(self, sandbox):
        setup = "import builtins, json, os"
        change = "builtins.left = json.left = left = 1; os.environ['LEFT'] = '1'\n%store left"
        run_cells(sandbox, setup, change).succeeded()
        seen = "[hasattr(builtins, 'left'), hasattr(json, 'left'), 'LEFT' in os.environ]"
        restore = f"{setup}\n%store -r\nassert 'left' not in globals()"
        assert evaluate(sandbox, restore, seen) == [False] * 3

    def test_random_numbers_differ_between_tasks(self, sandbox):
        setup = "import numpy, random, tempfile, uuid"
        drawn = "[random.random(), numpy.random.rand(), tempfile.mktemp(), uuid.uuid4().hex]"
        first, second = (evaluate(sandbox, setup, drawn) for _ in range(2))
        assert all(one != other for one, other in zip(first, second, strict=True))

    def test_time_zone_threads_and_temporary_folder_are_the_tasks(self, sandbox, tmp_path):
        env = {"TZ": "Asia/Tokyo", "OPENBLAS_NUM_THREADS": "1", "TMPDIR": str(tmp_path)}
        found = evaluate(
            sandbox,
            "import datetime, numpy, tempfile, threadpoolctl, time",
            f"[{IS_FORKED}, time.timezone, datetime.datetime.fromtimestamp(0).hour, "
            "threadpoolctl.threadpool_info()[0]['num_threads'], tempfile.gettempdir()]",
            env=env,
        )
        assert found == [True, -9 * 3600, 9, 1, str(tmp_path)]

    def test_a_task_with_a_size_gets_a_warm_kernel_where_python_ignores_its_cpu_count(
        self, sandbox
    ):
        is_forked = evaluate(sandbox, "", IS_FORKED, env={"PYTHON_CPU_COUNT": "1"})
        assert is_forked is (sys.version_info < (3, 13))

    def test_python_path_and_hash_seed_hold(self, sandbox):
        library = sandbox.write("elsewhere/library.py", "value = 3").parent
        env = {"PYTHONPATH": str(library), "PYTHONHASHSEED": "7"}
        command = [sys.executable, "-c", "print(hash('text'))"]
        expected = int(subprocess.check_output(command, env=env))
        found = evaluate(sandbox, "import library", "[library.value, hash('text')]", env=env)
        assert found == [3, expected]

    def test_what_is_left_open_is_written_as_at_an_ordinary_exit(self, sandbox):
        sandbox.write("holder.py", "import gzip\nfile = gzip.open('held.gz', 'wt')")
        run_cells(
            sandbox,
            """
            import atexit, concurrent.futures, ctypes, gzip, pathlib, threading, time, zipfile
            import holder
            plain = open("plain.txt", "w"); plain.write("plain")
            packed = gzip.open("packed.gz", "wt"); packed.write("packed")
            holder.file.write("held")
            archive = zipfile.ZipFile("archive.zip", "w"); archive.writestr("inner", "zipped")
            libc = ctypes.CDLL(None); libc.fopen.restype = ctypes.c_void_p
            libc.fputs(b"c", ctypes.c_void_p(libc.fopen(b"c.txt", b"w")))
            def write(name):
                time.sleep(0.2)
                pathlib.Path(name).write_text(name)
            atexit.register(write, "atexit")
            threading.Thread(target=write, args=["thread"]).start()
            pool = concurrent.futures.ThreadPoolExecutor(1); pool.submit(write, "pool")
            holder.archive = zipfile.ZipFile("held.zip", "w")
            holder.archive.writestr("inner", "zipped")
            archive
            """,
        ).succeeded()
        folder = sandbox.root / "notebooks"
        for name, text in {"plain.txt": "plain", "c.txt": "c"}.items():
            assert (folder / name).read_text() == text
        for name in ("atexit", "thread", "pool"):
            assert (folder / name).read_text() == name
        for name in ("packed", "held"):
            assert gzip.decompress((folder / f"{name}.gz").read_bytes()) == name.encode()
        for name in ("archive.zip", "held.zip"):
            with zipfile.ZipFile(folder / name) as archive:
                assert archive.read("inner") == b"zipped"

    def test_a_file_that_cannot_be_flushed_fails_the_task(self, sandbox):
        ran = run_cells(sandbox, "full = open('/dev/full', 'w'); full.write('lost')")
        assert "No space left on device" in ran.message

    @pytest.mark.parametrize("kind", ["threading.Thread", "multiprocessing.Process"])
    def test_a_worker_that_never_ends_fails_the_task_by_name(self, sandbox, kind):
        ran = run_cells(
            sandbox,
            f"""
            import multiprocessing, threading, notebook_platform.runtime.background.waiting as wait
            wait.PATIENCE = 1
            {kind}(target=threading.Event().wait, name="uploader").start()
            """,
        )
        assert "uploader was still running" in ran.message

    def test_a_slow_close_outlasts_the_kernels_sweep_of_dead_threads(self, sandbox):
        source = """
            import asyncio, atexit
            sender = get_ipython().kernel.iopub_thread
            # ipykernel does this every ten seconds.
            atexit.register(lambda: asyncio.run_coroutine_threadsafe(
                sender._event_pipe_gc(), sender.io_loop.asyncio_loop
            ).result())
        """
        run_cells(sandbox, source, task={"timeout": 60}).succeeded()

    def test_output_redirected_to_a_file_is_written(self, sandbox):
        source = "import sys\nsys.stdout = open('out.txt', 'w')\nprint('kept')"
        run_cells(sandbox, source, task={"timeout": 60}).succeeded()
        assert (sandbox.root / "notebooks/out.txt").read_text() == "kept\n"

    def test_a_kernel_that_cannot_reply_fails_instead_of_hanging(self, sandbox):
        source = "import sys\nwith open('out.txt', 'w') as sys.stdout: pass"
        ran = run_cells(sandbox, source, task={"timeout": 60})
        assert ran.error_code == "KernelDied" and "closed file" in ran.traceback

    def test_idle_pools_do_not_hold_up_the_end(self, sandbox):
        run_cells(
            sandbox,
            """
            import concurrent.futures, joblib, multiprocessing
            manager, pool = multiprocessing.Manager(), multiprocessing.Pool(1)
            executor = concurrent.futures.ProcessPoolExecutor(1)
            executor.submit(abs, 1).result()
            joblib.Parallel(2)(joblib.delayed(abs)(number) for number in range(2))
            """,
        ).succeeded()

    def test_the_kernel_is_reached_through_private_unix_sockets(self, sandbox):
        setup = "import ipykernel, os\nfound = ipykernel.get_connection_info(unpack=True)"
        found = "[found['transport'], os.stat(os.path.dirname(found['ip'])).st_mode & 0o777]"
        assert evaluate(sandbox, setup, found) == ["ipc", 0o700]

    def test_an_edited_module_is_read_afresh_even_within_one_second(self, sandbox):
        module = sandbox.write("notebooks/helper.py", "value = 1")
        py_compile.compile(module)
        before = module.stat()
        module.write_text("value = 2")
        os.utime(module, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert evaluate(sandbox, "import helper", "helper.value") == 2

    def test_folder_and_imports_are_as_in_jupyter(self, sandbox):
        sandbox.write("notebooks/sibling.py", "name = 'sibling'")
        sandbox.write("notebooks/data.txt", "data")
        sandbox.write("library/shared.py", "name = 'shared'")
        # Jupyter's kernel has its own modules loaded before it looks in the notebook's folder.
        sandbox.write("notebooks/random.py", "raise ImportError")
        setup = "import os\ndata = open('data.txt').read()\nos.chdir('/')\n"
        setup += "import sibling, library.shared"
        names = "[data, sibling.name, library.shared.name]"
        for env in ({}, {"PYTHONHASHSEED": "1"}):
            assert evaluate(sandbox, setup, names, env=env) == ["data", "sibling", "shared"]

    def test_attempts_run_side_by_side(self, sandbox):
        def attempt(number):
            return evaluate(sandbox, "import os", "os.environ['N']", env={"N": str(number)})

        with ThreadPoolExecutor(6) as pool:
            assert list(pool.map(attempt, range(6))) == list("012345")


def test_tasks_do_not_share_what_a_sitecustomize_module_made(sandbox):
    sandbox.write(
        "site/sitecustomize.py", "import builtins, random; builtins.RNG = random.Random()"
    )
    sandbox.notebook("n.ipynb", "dbutils.notebook.exit(RNG.random())")
    sandbox.workflow("w", "tasks: [{name: a, notebook: n.ipynb}, {name: b, notebook: n.ipynb}]")
    tasks = sandbox.json("run", "w", env={"PYTHONPATH": str(sandbox.root / "site")})["tasks"]
    assert tasks["a"]["exit_value"] != tasks["b"]["exit_value"]
