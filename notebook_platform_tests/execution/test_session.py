"""Task values, notebook.run and restartPython."""

import pytest

from notebook_platform.base.errors import ErrorCode
from notebook_platform.execution import runner
from notebook_platform.registry.values import Argument
from notebook_platform.sources.source import Source
from notebook_platform_tests.execution.attempts import run_cells, run_file
from notebook_platform_tests.projects import parameters

pytestmark = pytest.mark.usefixtures("warm")
VALUES = "values = dbutils.jobs.taskValues"


def test_values_are_json_and_outlive_a_failure(sandbox):
    ran = run_cells(
        sandbox,
        f"{VALUES}\nimport numpy",
        "values.set('rows', values.get('load', 'rows') + numpy.int64(1))",
        "values.set('largest', 'é' * (51_200 - 1))",
        "values.get('lod', 'rows')",
        upstream_values={"load": {"rows": 2}},
    )
    assert ran.values == {"rows": 3, "largest": "é" * 51_199}
    assert ran.cell == 4 and 'Did you mean "load"?' in ran.message


@pytest.mark.parametrize(
    ("source", "said"),
    [
        ("values.set('big', 'é' * 51_200)", '"big" is 102,402 bytes as JSON, and the limit is 100'),
        ("values.set('ids', {1, 2})", '"ids" is not JSON: it holds a value of type set'),
        ("values.set('mean', float('nan'))", '"mean" is not JSON'),
        ("values.set(1, 1)", "must be text"),
        ("for key in range(251): values.set(str(key), 1)", "may set 250 task values"),
        ("dbutils.notebook.exit('x' * 6_000_000)", "the limit is 5 MiB"),
    ],
)
def test_a_value_that_cannot_be_kept_fails_where_it_is_set(sandbox, source, said):
    ran = run_cells(sandbox, VALUES, source, upstream_values={})
    assert ran.cell == 2 and said in ran.message


def test_notebook_run_gives_each_child_its_own_kernel_and_keeps_its_notebook(sandbox):
    sandbox.notebook(
        "lib/child.ipynb",
        parameters("number = 0"),
        "import os\nassert 'mine' not in globals()\nprint('in', os.path.basename(os.getcwd()))",
        "dbutils.notebook.exit(f\"{number * 2} {dbutils.widgets.get('region')}\")",
    )
    ran = run_cells(
        sandbox,
        """
        from concurrent.futures import ThreadPoolExecutor
        mine = lambda number: dbutils.notebook.run("../lib/child", 0, {"number": str(number)})
        print(list(ThreadPoolExecutor().map(mine, [1, 2, 3])))
        """,
        parameters={"region": Argument("eu", "eu")},
    ).succeeded()
    assert ran.printed(-1) == "['2 eu', '4 eu', '6 eu']\n"
    assert ran.log.count("in lib\n") == 3
    assert len(list(ran.attempt.folder.glob("notebooks/*/executed.ipynb"))) == 3


def test_a_childs_failure_and_timeout_are_exceptions_in_the_caller(sandbox):
    sandbox.notebook("slow.ipynb", "import time; time.sleep(600)")
    sandbox.notebook("broken.ipynb", "pass", "1 / 0")
    ran = run_cells(
        sandbox,
        "try:\n    dbutils.notebook.run('/slow', 1)\nexcept Exception as error:\n    print(error)",
        "dbutils.notebook.run('/Workspace/broken', 0)",
    )
    assert "Timed out after 1 seconds" in ran.printed(0)
    assert ran.message.startswith(
        "cell 2: notebook.run of broken.ipynb failed: cell 2: ZeroDivisionError"
    )


def test_a_missing_child_keeps_its_error_code(sandbox):
    ran = run_cells(sandbox, "dbutils.notebook.run('./gone', 0)")
    assert ran.error_code == ErrorCode.FILE_DOES_NOT_EXIST


def test_a_notebook_that_runs_itself_is_stopped(sandbox, monkeypatch):
    monkeypatch.setattr(runner, "MAX_NOTEBOOK_DEPTH", 2)
    sandbox.notebook("loop.ipynb", "dbutils.notebook.run('./loop', 0)")
    assert "nested more than 2 deep" in run_file(sandbox, "loop.ipynb").message


def test_restart_python_gives_a_new_kernel_with_the_same_parameters(sandbox):
    ran = run_cells(
        sandbox,
        parameters("limit = 1\nother = 2"),
        f"import os\nos.environ['OLD'] = 'set'\n{VALUES}\nvalues.set('early', 1)",
        "dbutils.widgets.text('day', 'monday')\ndbutils.library.restartPython()",
        "import os\nprint(limit, other, dbutils.widgets.get('day'), os.getenv('OLD'))",
        "assert 'values' not in globals()",
        parameters={"limit": Argument("5", 5, own=True)},
        upstream_values={},
    ).succeeded()
    assert ran.log == "5 2 monday None\n"
    assert ran.values == {"early": 1}


def test_the_pinned_copy_runs_in_the_live_folder(sandbox):
    live = sandbox.notebook("notebooks/task.ipynb", "print('edited')")
    sandbox.notebook("mirror/notebooks/task.ipynb", "import os; print(os.getcwd())")
    source = Source(sandbox.root, live, sandbox.root / "mirror")
    assert run_file(sandbox, "notebooks/task.ipynb", source=source).log == f"{live.parent}\n"
