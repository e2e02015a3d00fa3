"""What notebooks that were written for Jupyter or papermill expect of their kernel."""

import pytest

from notebook_platform.runtime.integrations import spark
from notebook_platform_tests.execution.attempts import run_cells, run_file, run_script
from notebook_platform_tests.execution.test_interpreters import make_venv

pytestmark = pytest.mark.usefixtures("warm")
STATE = "application/vnd.jupyter.widget-state+json"


def test_output_widgets_keep_their_text(sandbox):
    ran = run_cells(
        sandbox,
        "import ipywidgets\nappended, captured = ipywidgets.Output(), ipywidgets.Output()",
        "display(appended, captured)\nappended.append_stdout('old')",
        "appended.clear_output()\nappended.append_stdout('total is 12')",
        "with captured:\n    print('first')\n    captured.clear_output(wait=True)\n    print('last')",
    ).succeeded()
    widgets = ran.executed.metadata.widgets[STATE]["state"].values()
    kept = [one["state"]["outputs"] for one in widgets if one["model_name"] == "OutputModel"]
    assert [["".join(one["text"]) for one in outputs] for outputs in kept] == [
        ["total is 12"],
        ["last\n"],
    ]


@pytest.mark.parametrize("module", ["tqdm", "tqdm.notebook"])
def test_a_progress_bar_takes_a_few_lines_of_the_log(sandbox, module):
    loop = "for _ in tqdm(range(300), desc='rows', mininterval=0, miniters=1): pass"
    log = run_cells(sandbox, f"from {module} import tqdm\n{loop}", "print('after')").succeeded().log
    *bars, last = log.splitlines()
    assert 1 <= len(bars) <= 6 and "\r" not in log
    assert "rows" in bars[-1] and "300/300" in bars[-1]
    assert last == "after"


def test_argparse_file_and_bytes_work(sandbox):
    sandbox.notebook(
        "jobs/a.ipynb",
        "import argparse\nparser = argparse.ArgumentParser()\nparser.add_argument('--size', default=3)",
        "print(parser.parse_args().size, parser.parse_args(['--size=4']).size)",
        "print(__file__)",
        "try:\n    __file__\n    print('script')\nexcept NameError:\n    print('notebook')",
        "import sys\nfor byte in 'né\\n'.encode(): sys.stdout.buffer.write(bytes([byte]))",
    )
    ran = run_file(sandbox, "jobs/a.ipynb").succeeded()
    expected = ["3 4\n", f"{sandbox.root}/jobs/a.ipynb\n", "notebook\n", "né\n"]
    assert [ran.printed(position) for position in range(1, 5)] == expected


def test_run_follows_cd(sandbox):
    sandbox.write("notebooks/tool.py", "print('beside')")
    sandbox.write("other/tool.py", "print('moved')")
    sandbox.notebook("other/part.ipynb", "print('part')")
    ran = run_cells(sandbox, "%run tool.py", "%cd -q ../other", "%run tool.py\n%run part.ipynb")
    assert ran.succeeded().log == "beside\nmoved\npart\n"


PROBES = [
    "try:\n    spark\n    where = 'cluster'\nexcept NameError:\n    where = 'local'",
    "try:\n    dbutils\n    where = 'cluster'\nexcept NameError:\n    where = 'local'",
    "try:\n    dbutils.fs.ls('/')\n    where = 'cluster'\nexcept NameError:\n    where = 'local'",
    "where = 'cluster' if 'spark' in globals() or 'dbutils' in globals() else 'local'",
    "where = 'cluster' if 'dbutils' in get_ipython().user_ns else 'local'",
    "where = 'cluster' if globals().get('dbutils') else 'local'",
    "try:\n    from databricks.sdk.runtime import dbutils\n    where = 'cluster'\n"
    "except ImportError:\n    where = 'local'",
]


def test_without_spark_a_probe_takes_its_local_branch_and_dbutils_still_works(sandbox):
    make_venv(sandbox.root / ".venv")
    result = "try:\n    dbutils.jobs.taskValues.set('kept', 1)\nexcept NameError:\n    pass"
    ran = run_cells(sandbox, *(f"{probe}\nprint(where)" for probe in PROBES), result).succeeded()
    assert ran.log.split() == ["local"] * len(PROBES)
    assert ran.values == {"kept": 1}
    assert run_script(sandbox, f"{PROBES[1]}\nprint(where)").succeeded().log == "local\n"
    assert "Spark is not installed" in run_cells(sandbox, "spark.range(1)").message


def test_with_spark_a_probe_finds_a_cluster(sandbox):
    pytest.importorskip("pyspark")
    cells = (f"{probe}\nprint(where)" for probe in PROBES)
    ran = run_cells(sandbox, *cells, extensions={spark.__name__: None}).succeeded()
    assert ran.log.split() == ["cluster"] * len(PROBES)


def test_a_failed_command_passes_only_if_its_status_is_read_before_the_next(sandbox):
    ran = run_cells(
        sandbox,
        "!exit 3\nprint(_exit_code)",
        "lines = !echo no; exit 4",
        "print(lines, _exit_code)",
    )
    assert ran.succeeded().log == "3\n['no'] 4\n"
    unread = run_cells(sandbox, "!exit 3", "!true\nprint(_exit_code)")
    assert (unread.error_code, unread.cell) == ("NotebookError", 1)
