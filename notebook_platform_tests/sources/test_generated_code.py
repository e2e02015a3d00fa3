import json
import time

import pytest

from notebook_platform.sources.publisher import publish
from notebook_platform_tests.projects import wait_for
from notebook_platform_tests.sources.pins import daily, error, pinned, python, text

FILES = ({"script": "job.py"}, {"script": "lib/made.py"})
IMPORTS = "import multiprocessing, os, shutil, subprocess\nfrom pathlib import Path\n"
USE = "import lib.made; print(lib.made.V)"
BY_SHELL = "subprocess.run('echo V = 2 > lib/made.py', shell=True)"


@pytest.fixture
def files(sandbox):
    sandbox.write("job.py", "import lib.made")
    sandbox.write("lib/made.py", "V = 1")
    return sandbox


def edit(sandbox, path, content):
    """Saves a file as a person would, at a tick of the file system's clock that is its own."""

    def next_tick():
        now = time.time_ns()
        wait_for(lambda: sandbox.write("clock", "x").stat().st_ctime_ns > now, "the clock")

    next_tick()
    sandbox.write(path, content)
    next_tick()


@pytest.mark.parametrize(
    "program",
    [
        "Path('lib/made.py').write_text('V = 2')",
        "Path('draft').write_text('V = 2'); os.replace('draft', 'lib/made.py')",
        "os.mkdir('new'); Path('new/made.py').write_text('V = 2')\n"
        "os.rename('lib', 'old'); os.rename('new', 'lib')",
        "os.write(os.open('lib/made.py', os.O_WRONLY), b'V = 2')",
        "assert os.unlink in os.supports_dir_fd; open(mode='r+', file='lib/made.py').write('V = 2')",
        BY_SHELL,
        "os.system('cd lib && echo V = 2 > made.py')",
        *(
            f"one = multiprocessing.get_context('{method}').Process("
            "target=Path('lib/made.py').write_text, args=['V = 2']); one.start(); one.join()"
            for method in ("fork", "spawn")
        ),
    ],
)
def test_module_that_a_task_generates_is_the_one_that_runs(files, program):
    code = pinned(files, *FILES)
    assert python(code, f"{IMPORTS}{program}\n{USE}").stdout == "2\n"
    code.settle_writes("t")
    assert python(code, USE).stdout == "2\n"
    edit(files, "lib/made.py", "V = 3")
    assert text(code, 1) != "V = 1"


def test_file_that_a_task_deletes_is_gone(files):
    code = pinned(files, *FILES)
    assert "ModuleNotFoundError" in python(code, f"{IMPORTS}shutil.rmtree('lib')\n{USE}").stderr
    assert error(code, 1).code == "FileDoesNotExist"


def test_edit_after_a_tasks_programs_have_ended_does_not_reach_the_run(files):
    code = pinned(files, *FILES)
    python(code, f"{IMPORTS}subprocess.run('true'); Path('other.py').write_text('')")
    edit(files, "lib/made.py", "V = 3")
    assert code.settle_writes("t") == []
    assert python(code, USE).stdout == "1\n"
    assert text(code, 1) == "V = 1"


def test_version_runs_what_is_surely_generated_and_refuses_what_may_be_an_edit(files):
    publish(files.project, daily(files, *FILES))
    code = pinned(files, *FILES, version="1")
    assert "differs from version 1" in python(code, f"{IMPORTS}{BY_SHELL}\n{USE}").stderr
    assert "made.py changed while a task ran another program" in error(code, 1).message
    code = pinned(files, *FILES, {"script": "new.py"}, version="1")
    assert text(code, 1) == "V = 1"
    python(code, "for name in 'lib/made.py', 'new.py': open(name, 'w').write('V = 4')")
    assert [text(code, 1), text(code, 2)] == ["V = 4"] * 2


def test_run_uses_every_kind_of_generated_file_and_no_edit(sandbox):
    sandbox.workflow(
        "w",
        """
        tasks:
          - {name: wait, notebook: wait.ipynb}
          - {name: call, workflow: maker, depends_on: [wait]}
          - name: copy
            depends_on: [wait]
            sql: {query: "copy (select 'select 2') to 'ROOT/q.sql' (format csv, header false)"}
          - {name: query, sql: {file: q.sql}, depends_on: [copy]}
          - {name: own, notebook: own.py, depends_on: [call]}
          - {name: use, notebook: use.ipynb, depends_on: [call]}
        """.replace("ROOT", str(sandbox.root)),
    )
    sandbox.workflow("maker", "tasks: [{name: make, notebook: make.ipynb}]")
    sandbox.notebook(
        "wait.ipynb",
        "!true",
        "import os, time\nopen('ready', 'w').close()\n"
        "while not os.path.exists('go'): time.sleep(0.02)",
    )
    sandbox.notebook(
        "make.ipynb",
        "for name in 'module', 'included', 'own':\n"
        "    text = open(f'{name}.py').read()\n"
        "    with open(f'{name}.py', 'w') as file: file.write(text.replace('1', '2'))",
        "import cloudpickle; cloudpickle.loads(cloudpickle.dumps(lambda: open('child.py')))()",
        "!sed -i.old s/1/2/ child.py",
    )
    sandbox.notebook(
        "use.ipynb",
        "%run ./included",
        "import module, edited\nchild = dbutils.notebook.run('./child', 0)\n"
        "dbutils.jobs.taskValues.set('v', [V, module.V, child, edited.V])",
    )
    for name in ("module", "included", "edited"):
        sandbox.write(f"{name}.py", "# %%\nV = 1")
    sandbox.write("child.py", "# %%\ndbutils.notebook.exit('1')")
    sandbox.write("own.py", "# %%\ndbutils.jobs.taskValues.set('v', 1)")
    sandbox.write("q.sql", "select error('stale')")
    with sandbox.start("nbp", "run", "w", "--json") as process:
        wait_for(lambda: (sandbox.root / "ready").exists() or process.poll(), "the first task")
        edit(sandbox, "edited.py", "V = 3")
        sandbox.write("go", "")
        printed, complaints = process.communicate()
    assert process.returncode == 0, printed + complaints
    tasks = json.loads(printed)["tasks"]
    assert [tasks[name]["values"]["v"] for name in ("own", "use")] == [2, [2, 2, "2", 1]]
