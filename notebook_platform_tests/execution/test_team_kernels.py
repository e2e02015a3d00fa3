"""Kernels in an environment that has neither the platform nor ipykernel."""

import json
import shutil

import psutil
import pytest

from notebook_platform.execution.processes.warm_kernels import (
    running_fork_server,
    warm_kernels,
    warm_up,
)
from notebook_platform.runtime import imported_modules
from notebook_platform_tests import pythons
from notebook_platform_tests.execution.attempts import run_cells, run_script
from notebook_platform_tests.execution.test_forking import IS_FORKED, evaluate
from notebook_platform_tests.execution.test_interpreters import make_venv
from notebook_platform_tests.execution.test_virtualenvs import wheel
from notebook_platform_tests.projects import is_alive, wait_for


def listing(folder):
    return sorted(path for path in folder.rglob("*") if "__pycache__" not in path.parts)


class TestForkServers:
    @pytest.fixture
    def packages(self, sandbox):
        return make_venv(sandbox.root / ".venv")

    def servers_of(self, sandbox):
        found = psutil.Process(running_fork_server().process.pid).children()
        python = str(sandbox.root / ".venv/bin/python")
        return [one.pid for one in found if is_alive(one.pid) and one.cmdline()[:1] == [python]]

    def test_tasks_share_one_which_the_next_run_starts_early(self, sandbox, packages):
        seen = f"[{IS_FORKED}, team.name, hasattr(team, 'left'), bool(find_spec('dagster'))]"
        setup, before = "import team\nfrom importlib.util import find_spec", listing(packages)
        with warm_kernels():
            run_cells(sandbox, "import team; team.left = 1").succeeded()
            assert evaluate(sandbox, setup, seen) == [True, "team", False, False]
            [server] = self.servers_of(sandbox)
        wait_for(lambda: not is_alive(server), "it to end with the run")
        assert listing(packages) == before

        with warm_kernels():
            warm_up(sandbox.project.cache)
            early = wait_for(lambda: self.servers_of(sandbox), "it to start")
            assert evaluate(sandbox, "", IS_FORKED) is True
            assert self.servers_of(sandbox) == early

    def test_a_tasks_own_variable_or_sitecustomize_gets_an_ordinary_kernel(self, sandbox, packages):
        with warm_kernels():
            assert evaluate(sandbox, "", IS_FORKED, env={"PYTHON_TOKEN": "s3cret"}) is False
            assert not self.servers_of(sandbox)
            sandbox.write("lib/sitecustomize.py", "")
            (packages / "lib.pth").write_text(
                f"import sys; sys.path.insert(0, {str(sandbox.root / 'lib')!r})"
            )
            assert evaluate(sandbox, "", IS_FORKED) is False

    def test_an_environment_that_breaks_the_kernel_says_how(self, sandbox, packages):
        (packages / "tornado.py").write_text("raise RuntimeError('half installed')")
        with warm_kernels():
            failed = run_cells(sandbox, "pass")
        assert failed.error_code == "KernelDied"
        assert "half installed" in failed.log


@pytest.mark.usefixtures("warm")
def test_the_teams_copy_of_a_kernels_package_is_the_one_imported(sandbox, monkeypatch):
    packages = make_venv(sandbox.root / ".venv")
    sandbox.write(packages / "wcwidth.py", "theirs = True\nwcwidth = wcswidth = len")
    metadata = "Metadata-Version: 2.1\nName: wcwidth\nVersion: 9.0\n"
    sandbox.write(packages / "wcwidth-9.0.dist-info/METADATA", metadata)
    assert evaluate(sandbox, "import wcwidth", "wcwidth.theirs") is True


@pytest.mark.usefixtures("warm")
def test_requirements_pip_and_a_restart_leave_the_environment_alone(sandbox, monkeypatch):
    make_venv(sandbox.root / ".venv")
    (sandbox.root / "wheels").mkdir()
    asked, later = wheel(sandbox, "asked", "1.0"), wheel(sandbox, "later", "2.0")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    before = listing(sandbox.root / ".venv")
    ran = run_cells(
        sandbox,
        "import asked, team",
        f"%pip install --quiet {sandbox.root / later}",
        "dbutils.library.restartPython()",
        "import asked, later, team\ndbutils.jobs.taskValues.set('all', [asked.text, later.text, team.name])",
        task={"requirements": [asked]},
    )
    assert ran.succeeded().values == {"all": ["1.0", "2.0", "team"]}
    assert listing(sandbox.root / ".venv") == before


WORK = """
    import asyncio, concurrent.futures, multiprocessing, sys, threading
    with concurrent.futures.ThreadPoolExecutor() as threads:
        doubled = list(threads.map(abs, [-1, -2]))
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        doubled += pool.map(abs, [-3])
    dbutils.fs.put("dbfs:/note.txt", "kept", True)
    dbutils.jobs.taskValues.set("seen", [sys.version[:4], doubled, dbutils.fs.head("dbfs:/note.txt")])
"""


@pytest.mark.service
@pytest.mark.usefixtures("warm")
@pytest.mark.parametrize("version", [pythons.OLDEST, pythons.NEWEST])
def test_the_oldest_and_the_newest_python_run_and_fail_as_ours_does(sandbox, version):
    options = {"python": str(pythons.conda_environment(version))}
    sandbox.notebook("notebooks/part.ipynb", "1 / 0")

    pip = "%pip --quiet list\n!true"
    ran = run_cells(sandbox, WORK, f"print({IS_FORKED})", pip, **options).succeeded()
    assert ran.values == {"seen": [version, [1, 2, 3], "kept"]}
    assert ran.printed(1) == "True\n"

    unread = "import threading\nthreading.Thread(target=lambda: [][0]).start()"
    assert "IndexError" in run_cells(sandbox, unread, **options).message
    assert "IndexError" in run_script(sandbox, unread, **options).message
    included = run_cells(sandbox, "%run ./part", **options)
    assert "ZeroDivisionError" in included.message and "part.ipynb" in included.message
    swallowed = "try:\n    exit(1)\nexcept:\n    pass"
    assert run_cells(sandbox, swallowed, **options).error_code == "NotebookError"


@pytest.mark.service
def test_a_conda_environment_inside_the_project_is_none_of_its_code(sandbox):
    shutil.copytree(pythons.conda_environment(), sandbox.root / "env", symlinks=True)
    imported = []
    ran = run_cells(
        sandbox,
        "import colorsys; print(colorsys.__file__)",
        python="env",
        extensions={imported_modules.__name__: None},
        handlers={"imported_modules": imported.extend},
    )
    assert ran.succeeded().printed(0).startswith(f"{sandbox.root}/env/lib") and not imported


@pytest.mark.service
def test_every_module_of_the_runtime_imports_on_the_oldest_python(sandbox):
    program = """
        import importlib, json, pathlib, notebook_platform.runtime as runtime
        root, failed = pathlib.Path(runtime.__file__).parent, {}
        for file in sorted(root.rglob("*.py")):
            name = ".".join(file.relative_to(root.parents[1]).with_suffix("").parts)
            try:
                importlib.import_module(name.removesuffix(".__init__"))
            except ModuleNotFoundError as error:
                failed[name] = error.name.partition(".")[0]
        print(json.dumps(sorted(set(failed.values()))))
    """
    ran = run_cells(sandbox, program, python=str(pythons.conda_environment())).succeeded()
    assert set(json.loads(ran.printed(0))) <= {"pyspark", "py4j", "delta", "mlflow"}


@pytest.mark.service
def test_a_package_that_no_kernel_runs_on_is_named(sandbox):
    pythons.make_virtualenv(sandbox.root / ".venv", "typing-extensions==4.5.0")
    failed = run_cells(sandbox, "pass")
    assert failed.error_code == "EnvironmentError"
    assert failed.message.startswith("The task's environment has typing-extensions 4.5.0")
