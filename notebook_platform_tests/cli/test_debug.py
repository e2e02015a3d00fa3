"""`nbp debug`'s notebooks, run by ordinary Jupyter clients after the project has moved on."""

import json
import subprocess
import venv
from contextlib import contextmanager
from textwrap import dedent

import nbformat
import papermill
import pytest
from jupyter_client.manager import start_new_kernel
from nbclient import NotebookClient

from notebook_platform.base.errors import NbpError
from notebook_platform.service import Platform
from notebook_platform_tests.projects import is_alive, parameters, wait_for

SECRET = "hunter2-of-prod"
WORKFLOW = """
    window: {every: day, start: 2026-01-01}
    parameters: {factor: 2}
    tasks:
      - name: load
        script: load.py
        arguments: ["{{job.parameters.factor}}"]
        outputs: [{name: Orders, mode: replace}]
      - name: total
        notebook: total.ipynb
        python: team
        depends_on: [load]
        inputs: [Orders]
        outputs: [Totals]
        parameters: {password: "{{secrets/db/password}}", rows: "{{tasks.load.values.rows}}"}
      - name: regions
        notebook: {git: shared, path: region.py}
        for_each: [eu, us, asia]
        parameters: {region: "{{input}}"}
      - name: after
        sql: {query: SELECT 1}
        depends_on: [total]
      - name: query
        sql: {query: SELECT 1}
"""
LOAD = """
    import os, sys
    from pathlib import Path
    from databricks.sdk.runtime import dbutils

    Path(os.environ["NBP_location"], "orders.csv").write_text(f"amount\\n{sys.argv[1]}\\n")
    dbutils.jobs.taskValues.set("rows", int(sys.argv[1]) + 40)
    print(__name__, Path(__file__).name, sys.argv[1:])
"""
TOTAL = """
    import json, os, sys
    from pathlib import Path
    import rules, team_only

    orders = Path(input_orders)
    Path(location, "totals.csv").write_text("total\\n1\\n")
    dbutils.fs.put("dbfs:/seen.txt", str(factor), True)
    print(json.dumps([
        "then", rules.WHEN, team_only.__file__, factor, rows, password, str(fromDate), environment,
        dbutils.jobs.taskValues.get("load", "rows"),
        [file.read_bytes().hex() for file in sorted(orders.rglob("*.*"))],
    ]))
"""
REGION = """
    # %% tags=["parameters"]
    region = ""

    # %%
    import helper
    print(helper.WHEN, region)
    assert region == "eu"
"""


def commit(folder):
    who = ("-c", "user.name=Ada", "-c", "user.email=ada@example.com", "-c", "commit.gpgsign=false")
    for command in (["init", "-qb", "main"], ["add", "."], [*who, "commit", "-qm", "Change"]):
        subprocess.run(["git", "-C", folder, *command], check=True)


def install(sandbox, version):
    packages = next((sandbox.root / "team/lib").glob("python*/site-packages"))
    sandbox.write(packages / "team_only.py", "")
    for old in packages.glob("team_only-*"):
        old.rename(packages / f"team_only-{version}.dist-info")
    metadata = f"Metadata-Version: 2.1\nName: team-only\nVersion: {version}\n"
    sandbox.write(packages / f"team_only-{version}.dist-info/METADATA", metadata)


@pytest.fixture(scope="module")
def project(module_sandbox):
    sandbox = module_sandbox
    sandbox.write(
        "platform.yaml",
        """
        git: {shared: {url: ../shared}}
        secrets: {db: {password: {file: ../password}}}
        environments: {dev: {default: true}, prod: {}}
        retention: {versions: 1, version_age: 1s}
        """,
    )
    sandbox.write("../password", SECRET)
    sandbox.workflow("daily", WORKFLOW)
    sandbox.write("load.py", LOAD)
    sandbox.write("rules.py", "WHEN = 'then'")
    sandbox.notebook(
        "total.ipynb",
        parameters("factor = 1\nrows = 0\npassword = ''"),
        TOTAL,
        "raise ValueError(f'Refused {password}')",
    )
    sandbox.write("../shared/region.py", REGION)
    sandbox.write("../shared/helper.py", "WHEN = 'then'")
    commit(sandbox.root / "../shared")
    venv.create(sandbox.root / "team", symlinks=True)
    install(sandbox, "1.0")
    return sandbox


@pytest.fixture(scope="module")
def run(project):
    """The failed run. Since it, the code, the data and a package have all changed."""
    run = project.json("run", "daily", "--env=prod", "--date=2026-01-05", "-p", "factor=3", code=1)
    project.nbp("run", "daily", "--env=prod", "--date=2026-01-06", "--task=load")
    project.write("rules.py", "WHEN = 'now'")
    project.notebook("total.ipynb", "print('now')")
    project.workflow("daily", WORKFLOW.replace("factor: 2", "factor: 9"))
    project.write("../shared/helper.py", "WHEN = 'now'")
    commit(project.root / "../shared")
    install(project, "2.0")
    return run


@pytest.fixture(scope="module")
def debug(project, run):
    return lambda *task, **options: Platform(project.root).runs.debug(
        run["run_id"], *task, **options
    )


def printed(notebook):
    outputs = (output for cell in notebook.cells for output in cell.get("outputs", ()))
    return "".join(one.get("text") or one.get("evalue", "") for one in outputs)


def executed(file):
    return NotebookClient(nbformat.read(file, 4), allow_errors=True).execute()


def real_data(project):
    files = (project.root / ".nbp/environments").rglob("*")
    return {file: file.read_bytes() for file in files if file.is_file()}


def test_a_notebook_stands_where_the_attempt_stood_and_publishes_nothing(project, run):
    project.nbp("files", "rm", "dbfs:/seen.txt", "--env=prod")
    before = real_data(project)
    then = nbformat.read(run["tasks"]["total"]["notebook"], 4).cells
    then = next(cell.outputs[0].text for cell in then if "team_only" in cell.source)

    done = project.nbp("debug", run["run_id"][:8], "total", "--json")
    (key, file), *others = json.loads(done.stdout).items()
    notebook = executed(file)

    assert (key, others) == ("notebook", [])
    assert json.loads(then)[3:9] == [3, 43, "[REDACTED]", "2026-01-05", "prod", 43]
    assert then in printed(notebook)
    assert notebook.cells[-1].outputs[0].evalue == "Refused [REDACTED]"
    assert notebook.cells[-1].metadata.tags == ["failed-here"]
    assert SECRET not in nbformat.writes(notebook)
    for text in (done.stderr, notebook.cells[0].source, printed(notebook)):
        assert "team-only 1.0" in text
    assert real_data(project) == before
    wait_for(lambda: not any(project.root.glob(".nbp/cache/scratch/*")), "the layer to go")


def test_an_iteration_runs_its_commit_under_papermill(debug, tmp_path):
    made = debug("regions")
    assert made.attempt == "daily/regions, iteration 2, attempt 1"
    assert "asia" in made.other_failures
    assert "region = 'asia'" in debug("regions", iteration=3).notebook.read_text()

    notebook = papermill.execute_notebook(
        made.notebook, tmp_path / "out.ipynb", {"region": "eu"}, progress_bar=False
    )

    assert "then eu\n" in printed(notebook)


class Session:
    def __init__(self, manager, client):
        self.manager, self.client = manager, client

    def run(self, code, on_text=lambda text: None, answers=()):
        texts, answers = [], list(answers)

        def hear(message):
            texts.append(message["content"].get("text", ""))
            on_text(texts[-1])

        reply = self.client.execute_interactive(
            dedent(code),
            output_hook=hear,
            allow_stdin=True,
            stdin_hook=lambda message: self.client.input(answers.pop(0)),
            stop_on_error=False,
            timeout=180,
        )["content"]
        return "".join(texts) + (reply["status"] != "ok") * "{ename}: {evalue}".format_map(
            {"ename": "", "evalue": "", **reply}
        )


@contextmanager
def session():
    manager, client = start_new_kernel(startup_timeout=180)
    try:
        yield Session(manager, client)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


def test_a_scripts_session_takes_the_debugger_an_interrupt_and_a_dead_kernel(project, debug):
    first, script = (c.source for c in nbformat.read(debug("load").notebook, 4).cells[1:])
    with session() as kernel:
        assert "Ready" in kernel.run(first)
        assert kernel.run(script) == "__main__ load.py ['3']\n"
        assert "ZeroDivisionError" in kernel.run("(lambda inner: 1 / 0)(6 * 7)")
        assert "42\n" in kernel.run("%debug", answers=["p inner", "q"])
        waits = "import time\nprint('waiting', flush=True)\nwhile True: time.sleep(0.05)"
        ended = kernel.run(waits, lambda text: "wait" in text and kernel.manager.interrupt_kernel())
        assert "KeyboardInterrupt" in ended
        assert "first cell" in kernel.run("os._exit(3)")
        # It must not fall back to Jupyter's own Python.
        assert "first cell" in kernel.run("print(1)")
        assert "Ready" in kernel.run(first)
        pid = int(kernel.run("import os; print(os.getpid())"))
    wait_for(lambda: not is_alive(pid), "the task's kernel to end with Jupyter's")


def test_an_edited_notebook_is_kept_and_jupyterlab_gets_the_new_one(project, run, debug):
    file = debug("load").notebook
    assert debug("load").notebook == file
    file.write_text(file.read_text().replace("orders.csv", "mine.csv"))
    lab = project.write("../lab/jupyterlab.py", "import sys; print(*sys.argv[1:])")

    done = project.nbp("debug", run["run_id"], "load", env={"PYTHONPATH": str(lab.parent)})

    assert "mine.csv" in file.read_text()
    assert f"{file} has been edited" in done.stderr
    assert "--ServerApp.ip=127.0.0.1" in done.stdout
    assert done.stdout.endswith(f" {file.with_stem(file.stem + '-2')}\n")


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        (None, {}, "2 tasks failed. Name one"),
        ("totl", {}, 'Did you mean "total"'),
        ("after", {}, '"after" made no attempt'),
        ("query", {}, "only a notebook or a script"),
        ("total", {"attempt": 2}, "Choose from: 1"),
        ("total", {"iteration": 1}, "has no iterations"),
        ("regions", {"iteration": 4}, "no record of iteration 4"),
    ],
)
def test_what_cannot_be_debugged_is_named(debug, task, options, message):
    with pytest.raises(NbpError, match=message):
        debug(task, **options)


def test_a_cleaned_input_is_refused_by_name(project, debug):
    # This comes last, since it takes the input away from the tests above.
    project.nbp("clean", "--env=prod")
    with pytest.raises(NbpError, match='version 1 of "orders", which is no longer kept'):
        debug("total")
