"""The notebook API on real kernels."""

from itertools import count

import nbformat
import pytest

from notebook_platform.base.errors import ErrorCode
from notebook_platform.execution.attempt import Attempt
from notebook_platform.execution.processes.warm_kernels import warm_kernels
from notebook_platform.execution.runner import run_attempt
from notebook_platform.registry.models.workflow import Task
from notebook_platform.registry.values import Argument
from notebook_platform.sources.source import Source
from notebook_platform_tests.projects import parameters

KEEP = "keep = dbutils.jobs.taskValues.set"


@pytest.fixture(scope="module")
def run(module_sandbox):
    module_sandbox.write("platform.yaml", "secrets: {vault: {v1: correct-horse-battery}}")
    numbers = count()

    def run(*cells, path=None, kind="notebook", given=None, shared=None, pinned=None, **options):
        number = next(numbers)
        path = path or module_sandbox.notebook(f"jobs/{number}.ipynb", *cells)
        attempt = Attempt(
            module_sandbox.project,
            Task(name="t", **{kind: path.name}),
            Source(module_sandbox.root, path, pinned),
            module_sandbox.project.runs / str(number),
            {name: Argument(text, text, own=True) for name, text in (given or {}).items()}
            | (shared or {}),
            **options,
        )
        return run_attempt(attempt)

    with warm_kernels():
        yield run


def outputs(outcome):
    assert outcome.error_code is None, outcome.traceback or outcome.message
    return [
        out for cell in nbformat.read(outcome.notebook, 4).cells for out in cell.get("outputs", ())
    ]


def printed(outcome):
    return "".join(output.get("text", "") for output in outputs(outcome))


def test_a_databricks_source_notebook_runs_unchanged(module_sandbox, run):
    cells = [
        "# MAGIC %md-sandbox\n# MAGIC <b>Sales</b>",
        'dbutils.widgets.text("region", "eu")\n'
        'print(getArgument("region"), dlcutils.widgets.get("my-id"))',
        "# MAGIC %python\n# MAGIC for n in [1]:\n# MAGIC     print('python', n)",
        '# MAGIC %sh\n# MAGIC false\n# MAGIC x={a}; echo "sh $x ä" >/dev/stderr\n# MAGIC exit 3',
        "# MAGIC %fs put dbfs:/raw/a.txt 'one $x'",
        "# MAGIC %fs\n# MAGIC head /raw/a.txt",
        "# MAGIC %fs ls /raw",
        "# MAGIC %skip\n# MAGIC 1 / 0",
        "displayHTML('<i>hi</i>')",
        "from databricks.sdk.runtime import dbutils as imported, spark\nassert imported is dbutils",
        "context = dbutils.notebook.entry_point.getDbutils().notebook().getContext()\n"
        "print(context.notebookPath().get(), context.apiToken().getOrElse(None))\n"
        "print(context.tags().apply('jobId'), context.currentRunId().toString())",
        "print(dbutils.secrets.listScopes(), dbutils.secrets.list('vault'))\n"
        "print(dlcutils.secrets.get('vault', 'v1', 'ap-x'), "
        "len(dbutils.secrets.getBytes('vault', 'v1')))",
        "dbutils.notebook.exit(7)",
        "1 / 0",
    ]
    text = "# Databricks notebook source\n" + "\n\n# COMMAND ----------\n\n".join(cells)
    path = module_sandbox.write("my jobs/päivä.py", text.replace("\n", "\r\n"))
    facts = {"workflow": "sales", "task": "t", "run_id": "r1", "url": "http://127.0.0.1:3000/x"}
    outcome = run(
        path=path, given={"region": "us", "my-id": "007"}, facts=facts, upstream_values={}
    )
    assert printed(outcome).splitlines() == [
        "us 007",
        "python 1",
        "sh {a} ä",
        "%sh ended with exit code 3. `%sh -e` would fail the task.",
        "one $x",
        "/my jobs/päivä None",
        "sales Some(r1)",
        "[SecretScope(name='vault')] [SecretMetadata(key='v1')]",
        "[REDACTED] 21",
    ]
    pages = [
        output.data["text/html"]
        for output in outputs(outcome)
        if "text/html" in output.get("data", ())
    ]
    assert "<td>dbfs:/raw/a.txt</td>" in pages[0]
    assert pages[1] == "<i>hi</i>"
    assert outcome.exit_value == "7"


def test_task_values_in_a_workflow(run):
    outcome = run(
        KEEP,
        "get = dbutils.jobs.taskValues.get",
        "keep('found', [get('up', 'rows', 1, 2), get('up', 'gone', 0, 2), get('up', 'null', 1)])",
        """
        for task in ("up", "stranger"):
            try:
                get(task, "row", debugValue=1)
            except ValueError as error:
                keep(task, str(error))
        """,
        upstream_values={"up": {"rows": 3, "null": None}},
    )
    assert outcome.values["found"] == [3, 0, None]
    assert outcome.values["up"].startswith('No task values with key "row"')
    assert "not upstream" in outcome.values["stranger"]


def test_run_shares_names_however_its_path_is_written(module_sandbox, run):
    module_sandbox.notebook(
        "my lib/setup.ipynb",
        "dbutils.widgets.text('mode', 'default')\nseen.append(dbutils.widgets.get('mode'))",
        "%run ./inner",
    )
    module_sandbox.write(
        "my lib/inner.py",
        "# Databricks notebook source\nimport asyncio\nawait asyncio.sleep(0)\ninner = 1",
    )
    module_sandbox.notebook("my lib/typed.ipynb", parameters("n = 1\nm = 1"), "seen.append(n + m)")
    module_sandbox.write("my lib/plain.py", "seen.append(dbutils.widgets.get('n'))")
    module_sandbox.write("jobs/tool.py", "import sys\nargv = sys.argv[1:]")
    outcome = run(
        f"{KEEP}\nseen = []",
        '%run "../my lib/setup"',
        '%run /Workspace/my lib/setup.ipynb $mode="a {seen} $b"',
        '%run\n"/my lib/typed"\n$m=20',
        "%run '../my lib/plain'\n%run tool.py --fast\nkeep('all', [seen, inner, argv])",
        given={"n": "300"},
    )
    assert outcome.values == {"all": [["default", "a {seen} $b", 320, "300"], 1, ["--fast"]]}


def test_what_an_included_notebook_shows_is_kept(module_sandbox, run):
    module_sandbox.notebook(
        "jobs/shows.ipynb", "6 * 7", "'hidden';", "dbutils.notebook.exit('early')"
    )
    outcome = run("%run ./shows", "1 / 0")
    assert [output.data["text/plain"] for output in outputs(outcome)[:-1]] == ["42"]
    assert outcome.exit_value == "early"


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("%run ./fails", "KeyError: 'region' (in jobs/fails.ipynb, cell 2)"),
        ("%run ./ping", "jobs/ping.ipynb -> jobs/pong.ipynb -> jobs/ping.ipynb"),
        ("%run ./deep/0", "%run is nested more than 32 deep"),
        ("%run ./gone", "jobs/gone: File Does Not Exist at Path"),
        ("%run ./resets", 'Cell 1 of jobs/resets.ipynb overwrites the parameter "region"'),
        ("%run raises.py", "ZeroDivisionError"),
        ("%run -i exits.py", "4"),
        ("%run -t raises.py", "ZeroDivisionError"),
        ("%sh -e\nfalse\necho after", "`%sh -e` exited with status 1"),
        ("%scala\nval x = 1", "%scala cells are not supported"),
        ("%fs mount a", "dbutils.fs.mount is not supported"),
    ],
)
def test_a_failure_is_never_passed_over(module_sandbox, run, cell, cause):
    module_sandbox.notebook("jobs/fails.ipynb", "pass", "{}['region']")
    module_sandbox.notebook("jobs/ping.ipynb", "%run ./pong")
    module_sandbox.notebook("jobs/pong.ipynb", "%run ./ping")
    module_sandbox.notebook("jobs/resets.ipynb", "region = 'test'")
    module_sandbox.write("jobs/raises.py", "1 / 0")
    module_sandbox.write("jobs/exits.py", "raise SystemExit(4)")
    for depth in range(40 if "deep" in cell else 0):
        module_sandbox.notebook(f"jobs/deep/{depth}.ipynb", f"%run ./{depth + 1}")
    outcome = run(nbformat.v4.new_markdown_cell("Title"), cell, given={"region": "us"})
    assert outcome.error_code is not None
    assert outcome.message.startswith("cell 2: ")
    assert cause in outcome.message
    assert "self._evaluate" not in (outcome.traceback or "")


def test_run_reads_pinned_scripts_and_heeds_cell_tags(module_sandbox, run):
    def tagged(source, tag):
        return nbformat.v4.new_code_cell(source, metadata={"tags": [tag]})

    module_sandbox.notebook(
        "jobs/tags.ipynb", tagged("n = 0", "skip-execution"), tagged("1 / 0", "raises-exception")
    )
    for name in ("edited.py", "edited.ipy"):
        module_sandbox.write(f"jobs/{name}", "print('live')")
        module_sandbox.write(f"pinned/jobs/{name}", "print('pinned')")
    module_sandbox.write("jobs/ends.py", "dbutils.notebook.exit(n)")
    outcome = run(
        "%run ./tags",
        "%run edited.py\n%run -i ../jobs/edited.py --fast\n%run edited.ipy",
        "%run -i ends.py\nprint('after the exit')",
        given={"n": "1"},
        pinned=module_sandbox.root / "pinned",
    )
    assert printed(outcome).splitlines() == [
        "ZeroDivisionError: division by zero",
        "in jobs/tags.ipynb, cell 2",
        *["pinned"] * 3,
    ]
    assert outcome.exit_value == "1"


def test_the_api_outlives_a_reset_and_a_kernel_that_restarts_itself(run):
    outcome = run(
        "%reset -f",
        "dbutils.widgets.text('w', 'kept')\nlost = get_ipython().kernel.do_shutdown(True)",
        "print(dbutils.widgets.get('w'), 'lost' in globals())",
    )
    assert printed(outcome) == "kept False\n"


def test_a_workflow_parameter_that_no_task_uses_may_not_be_overwritten(module_sandbox, run):
    shared = {"a": Argument("5", 5)}
    assert printed(run("a = 1\nprint(a)", shared=shared)) == "1\n"
    outcome = run("a = 1\nprint(a)", shared=shared, is_used=lambda name: False)
    assert outcome.error_code is ErrorCode.INVALID_PARAMETER


def test_widgets_and_parameters_outlive_a_restart(run):
    outcome = run(
        parameters("n = 1"),
        "dbutils.widgets.text('w', 'kept')\nlost = 1",
        "%restart_python",
        "print(n, dbutils.widgets.get('w'), 'lost' in globals())",
        given={"n": "2"},
    )
    assert printed(outcome) == "2 kept False\n"


def test_notebook_run_takes_and_gives_text(module_sandbox, run):
    module_sandbox.notebook(
        "jobs/child.ipynb", "dbutils.notebook.exit(dbutils.widgets.get('x') * 2)"
    )
    outcome = run(
        "print(dbutils.notebook.run('./child', 0, {'x': 1}))",
        "print(dlcutils.notebook.run('child', timeout=0, parameters={'x': 'a'}))",
    )
    assert printed(outcome) == "11\naa\n"


def test_a_script_imports_dbutils(module_sandbox, run):
    source = (
        "from databricks.sdk.runtime import *\ndbutils.jobs.taskValues.set('a', getArgument('a'))"
    )
    outcome = run(path=module_sandbox.write("job.py", source), kind="script", given={"a": "1"})
    assert outcome.values == {"a": "1"}


def test_the_interactive_line_changes_nothing_in_a_task(run):
    outcome = run(
        "%load_ext notebook_platform", "print(dbutils.widgets.get('a'))", given={"a": "1"}
    )
    assert printed(outcome) == "1\n"


def test_a_refused_parameter_runs_no_cell(module_sandbox, run):
    outcome = run("open('ran', 'w')", "a = 1", given={"a": "5"})
    assert outcome.error_code is ErrorCode.INVALID_PARAMETER
    assert not (module_sandbox.root / "jobs/ran").exists()
