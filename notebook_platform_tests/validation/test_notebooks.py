import subprocess
import sys

import pytest

from notebook_platform.base.errors import TaskError
from notebook_platform.registry.loader import load_workflow
from notebook_platform.validation.notebooks import check, check_overrides, parameter_names
from notebook_platform_tests.projects import parameters

TWO_TASKS = """
    tasks:
      - {name: up, notebook: up}
      - {name: down, notebook: down, depends_on: up}
"""


@pytest.fixture
def findings(sandbox):
    def findings(text):
        sandbox.workflow("w", text)
        found = check(load_workflow(sandbox.project, "w"), sandbox.project)
        return [f"{one.severity} {one.code}: {one.message} {one.hint}".strip() for one in found]

    return findings


def test_missing_and_unreadable_files(sandbox, findings):
    sandbox.notebook("n/load.ipynb", "1")
    sandbox.write("plain.py", "print(1)")
    found = findings("""
        tasks:
          - {name: a, notebook: n/laod.ipynb}
          - {name: b, script: gone/x.py}
          - {name: c, notebook: plain.py}
          - {name: d, script: plain.py}
          - {name: e, notebook: /Workspace/n/load}
    """)
    assert found == [
        "error missing-notebook: n/laod.ipynb: File Does Not Exist at Path "
        'Did you mean "n/load.ipynb"?',
        "error missing-script: gone/x.py: File Does Not Exist at Path "
        "A path starts at the project's root.",
        "error invalid-notebook: plain.py is not a notebook. It is a plain Python script: "
        "run it with script: in place of notebook:.",
    ]


def test_a_widget_that_is_neither_declared_nor_passed(sandbox, findings):
    sandbox.notebook("setup.ipynb", "dbutils.widgets.text('included', '')\ngetArgument('given')")
    sandbox.notebook(
        "a.ipynb",
        "%run ./setup $given='1'",
        "dlcutils.widgets.dropdown('declared', ['a'], 'a')",
        *(f"dbutils.widgets.get('{name}')" for name in ("included", "declared", "own", "fromDate")),
        "try:\n    dbutils.widgets.get('guarded')\nexcept Exception:\n    pass",
        "getArgument('optional', 'x')",
        "dbutils.widgets.get('regoin')",
        "%sql SELECT raw:field, 1::int, ':quoted', :region, :day -- :comment",
    )
    found = findings(
        "{parameters: {region: eu}, tasks: [{name: a, notebook: a, parameters: {own: 1}}]}"
    )
    assert found == [
        'warning undefined-widget: Cell 9 of a.ipynb reads the widget "regoin", which is neither '
        'declared nor passed. Did you mean "region"?',
        'warning undefined-widget: Cell 10 of a.ipynb reads the widget "day", which is neither '
        "declared nor passed. Add it to the task's parameters, or declare it.",
    ]


def test_task_values_that_no_upstream_sets(sandbox, findings):
    sandbox.notebook("lib.ipynb", "dbutils.jobs.taskValues.set('shared', 1)")
    sandbox.notebook(
        "up.ipynb",
        "%run ./lib",
        "dbutils.jobs.taskValues.set(key='rows', value=1)",
        "dbutils.jobs.taskValues.get('down', 'x')",
    )
    reads = [("up", "rows"), ("up", "shared"), ("up", "row"), ("upp", "rows")]
    sandbox.notebook("down.ipynb", *(f"dbutils.jobs.taskValues.get{read}" for read in reads))
    found = findings("""
        tasks:
          - {name: up, notebook: up}
          - name: down
            notebook: down
            depends_on: up
            parameters: {a: "{{tasks.up.values.rows.first}}", b: ["{{tasks.up.values.total}}"]}
    """)
    assert [text.removeprefix("warning unset-task-value: ") for text in found] == [
        'Cell 3 of up.ipynb reads the task value "x" of "down", which is not upstream of "up". '
        "Add it to depends_on.",
        '"up" never sets the task value "total". '
        'Call dbutils.jobs.taskValues.set("total", ...) there.',
        'Cell 3 of down.ipynb reads the task value "row" of "up", which never sets it. '
        'Did you mean "rows"?',
        'Cell 4 of down.ipynb reads the task value "rows" of "upp", which is no task of this '
        'workflow. Did you mean "up"?',
    ]


@pytest.mark.parametrize(
    "source", ["dbutils.jobs.taskValues.set(name, 1)", "report(dbutils)", "%run $helper"]
)
def test_code_that_might_set_any_value_draws_no_warning(sandbox, findings, source):
    sandbox.notebook("up.ipynb", source)
    sandbox.notebook("down.ipynb", "dbutils.jobs.taskValues.get('up', 'rows')")
    assert findings(TWO_TASKS) == []


def test_parameters_are_checked_as_a_run_would(sandbox, findings):
    sandbox.notebook("a.ipynb", parameters("n = 1\nm = 1"), "fixed = 1\nfromDate = '2020-01-01'")
    found = findings("""
        window: {every: day, start: 2026-01-01}
        tasks: [{name: a, notebook: a, parameters: {n: many, m: "{{job.id}}", fixed: 2}}]
    """)
    assert [text.partition(":")[0] for text in found] == [
        "error wrong-type",
        "error overwritten-parameter",
        "error overwritten-parameter",
    ]


def test_an_included_literal_counts_unless_the_caller_sets_the_name_again(sandbox, findings):
    sandbox.notebook("config.ipynb", "a = b = c = 'dev'")
    sandbox.notebook("setup.ipynb", "%run ./config")
    sandbox.notebook(
        "a.ipynb",
        parameters("a = ''"),
        "%run ./setup",
        parameters("b = ''"),
        "c = getArgument('c')",
    )
    (found,) = findings("tasks: [{name: a, notebook: a, parameters: {a: 1, b: 2, c: 3}}]")
    assert 'Cell 1 of config.ipynb overwrites the parameter "a"' in found


def test_run_mistakes_and_foreign_cells(sandbox, findings):
    sandbox.notebook("up.ipynb", "%run ./gone", "%scala\nval x = 1")
    sandbox.notebook("down.ipynb", "%run ./loop")
    sandbox.notebook("loop.ipynb", "%run ./down")
    foreign, missing, cycle = findings(TWO_TASKS)
    assert "Cell 2 of up.ipynb is a %scala cell" in foreign
    assert "gone: File Does Not Exist at Path" in missing
    assert "down.ipynb -> loop.ipynb -> down.ipynb" in cycle


def test_a_script_that_run_names_among_options_is_followed(sandbox, findings):
    sandbox.notebook("a.ipynb", "%run -i tool.py --in other.ipynb", "%run -m json.tool x.py")
    sandbox.write("tool.py", "dbutils.widgets.get('day')")
    (found,) = findings("tasks: [{name: a, notebook: a}]")
    assert found.startswith('warning undefined-widget: tool.py reads the widget "day"')


def test_a_magic_below_code_is_pointed_out(sandbox, findings):
    sandbox.write("a.py", "# Databricks notebook source\nx = 1\n# MAGIC %sql SELECT 1\n")
    cell, script = findings("tasks: [{name: a, notebook: a}, {name: b, script: a.py}]")
    assert cell.startswith("warning buried-magic: Cell 1 of a.py")
    assert script.endswith("Run it with notebook:.")


def test_a_launch_value_that_would_change_nothing_is_refused(sandbox):
    sandbox.notebook("up.ipynb", "region = 'eu'\nlimit = 1")
    sandbox.notebook("down.ipynb", "print(limit)")
    sandbox.workflow("w", TWO_TASKS)
    workflow = load_workflow(sandbox.project, "w")
    check_overrides(workflow, sandbox.project, ["limit", "other"])
    with pytest.raises(TaskError, match=r'Cell 1 of up\.ipynb overwrites the parameter "region"'):
        check_overrides(workflow, sandbox.project, ["limit", "region"])


def test_an_overwritten_workflow_parameter_is_an_error_unless_a_task_uses_it(sandbox, findings):
    sandbox.notebook("up.ipynb", "limit = 1\nregion = 'eu'")
    sandbox.notebook("down.ipynb", "print(limit)")
    text = "    parameters: {limit: 5, region: us}" + TWO_TASKS
    limit, region = findings(text)
    assert limit.startswith("warning overwritten-parameter") and '"limit"' in limit
    assert region.startswith("error overwritten-parameter") and '"region"' in region
    sandbox.notebook("down.ipynb", "dbutils.notebook.run('child', 0)")
    assert [found.split()[0] for found in findings(text)] == ["warning", "warning"]


def test_a_name_that_can_reach_neither_a_variable_nor_a_widget(sandbox, findings):
    text = "tasks: [{name: a, notebook: a, parameters: {my-param: 1, class: 2, fine: 3}}]"
    sandbox.notebook("a.ipynb", parameters("my_param = 0"))
    first, second = findings(text)
    assert first.startswith('error unsupported-parameter: "my-param" cannot be a variable')
    assert '"class"' in second
    sandbox.notebook("a.ipynb", "dbutils.widgets.get('my-param')")
    assert findings(text) == []


def test_parameter_names_come_from_cells_and_widgets(sandbox):
    sandbox.notebook("up.ipynb", parameters("a = 1"), "%run ./down")
    sandbox.notebook("down.ipynb", "dbutils.widgets.text('b', '')\ndbutils.widgets.get('c')")
    sandbox.workflow("w", TWO_TASKS)
    assert parameter_names(load_workflow(sandbox.project, "w"), sandbox.project) == {"a", "b", "c"}


def test_checking_plain_notebooks_imports_nothing_heavy(sandbox):
    sandbox.notebook("up.ipynb", parameters("a = 1"), "%run ./down")
    sandbox.write("down.py", "# Databricks notebook source\n# MAGIC %pip install x\n")
    sandbox.workflow("w", TWO_TASKS)
    script = """
import sys
from notebook_platform.validation.notebooks import check
from notebook_platform.registry.loader import load_workflow
from notebook_platform.registry.project import find_project
print(list(check(load_workflow(find_project(), "w"), find_project())))
print({"IPython", "nbformat", "jupytext", "dagster"} & set(sys.modules))
"""
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=sandbox.root, text=True)
    assert printed == "[]\nset()\n"
