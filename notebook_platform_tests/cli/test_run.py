import datetime
import json

import pytest
from click.testing import CliRunner

from notebook_platform.cli.main import COMMANDS, main
from notebook_platform_tests.projects import Sandbox, parameters

SHOW = "dbutils.notebook.exit(repr({name: globals()[name] for name in %r}))"
TRICKY = "it's \"{{job.id}}\" \\ \n'''; import os"


def nbp(sandbox, *arguments):
    """For commands that start no run, and so need no process of their own."""
    return CliRunner().invoke(main, ["-C", str(sandbox.root), *arguments])


def test_init_writes_a_project_that_runs(sandbox):
    own = sandbox.write("new/workspace.yaml", "load_from: []")
    sandbox.nbp("init", "new")
    assert own.read_text() == "load_from: []"
    assert sandbox.nbp("-C", "new", "validate", "--strict").stdout.startswith(
        "1 workflow: 0 errors"
    )
    run = sandbox.nbp("run", "hello", env={"NBP_PROJECT": "new"})
    assert "words=6" in run.stderr
    assert "SUCCESS" in run.stdout
    assert "exists already" in sandbox.nbp("init", "new", code=2).stderr


def test_parameters_arrive_typed_and_as_text(sandbox):
    names = ["zip_code", "n", "day", "text", "echo", "only_here", "kept", "version", "nested"]
    sandbox.notebook(
        "a.ipynb",
        parameters("only_here = 1.5\nkept = 'default'\nversion = '1'\ntext = echo = nested = None"),
        SHOW % names,
    )
    sandbox.notebook(
        "widgets.ipynb",
        "import json\ndbutils.notebook.exit(json.dumps(dbutils.widgets.getAll()))",
    )
    sandbox.workflow(
        "w",
        """
        parameters:
          zip_code: {type: string, default: 00123}
          n: 1
          day: {type: date}
          text: plain
          whose: "{{job.name}}"
        tasks:
          - name: a
            notebook: a.ipynb
            parameters:
              echo: "<{{job.parameters.text}}>"
              version: 1.10
              nested: {n: "{{job.parameters.n}}", list: [1, "2"]}
          - name: widgets
            notebook: widgets.ipynb
            parameters:
              n: 9
              state: "{{tasks.a.result_state}}"
              old: "{{job_id}} {{task_key}} {{task_retry_count}} {{parent_run_id}}"
            depends_on: [a]
        """,
    )
    given = ("n=007", "day=2026-02-01", f"text={TRICKY}", "only_here=2")
    run = sandbox.json("run", "w", *(word for pair in given for word in ("-p", pair)))
    assert run["tasks"]["a"]["exit_value"] == repr(
        {
            "zip_code": "00123",
            "n": 7,
            "day": datetime.date(2026, 2, 1),
            "text": TRICKY,
            "echo": f"<{TRICKY}>",
            "only_here": 2.0,
            "kept": "default",
            "version": "1.10",
            "nested": {"n": 7, "list": [1, "2"]},
        }
    )
    widgets = json.loads(run["tasks"]["widgets"]["exit_value"])
    assert widgets.items() >= {"n": "9", "whose": "w", "state": "success", "text": TRICKY}.items()
    assert widgets["old"] == f"w widgets 0 {run['run_id']}"


def test_a_secret_reaches_the_task_and_no_file(sandbox):
    sandbox.write("platform.yaml", "secrets: {db: {password: {env: DB_PASSWORD}}}")
    sandbox.notebook(
        "a.ipynb",
        parameters("token = ''"),
        "import os\nassert token == os.environ['PGPASSWORD'] == 'drowssap-eurt'[::-1]",
        "assert 'DB_PASSWORD' not in os.environ\ndbutils.jobs.taskValues.set('leak', token)",
        "print(token)\nraise ValueError(token)",
    )
    secret = '"{{secrets/db/password}}"'
    keys = f"parameters: {{token: {secret}}}, env: {{PGPASSWORD: {secret}}}"
    sandbox.workflow("w", f"tasks: [{{name: a, notebook: a.ipynb, {keys}}}]")
    task = sandbox.json("run", "w", code=1, env={"DB_PASSWORD": "true-password"})["tasks"]["a"]
    assert (task["message"], task["values"]) == (
        "cell 4: ValueError: [REDACTED]",
        {"leak": "[REDACTED]"},
    )
    files = [file for file in sandbox.project.state.rglob("*") if file.is_file()]
    assert not [file for file in files if b"true-password" in file.read_bytes()]


def test_a_notebook_runs_alone_with_no_registry_and_can_be_repaired(sandbox):
    (sandbox.root / "workflows").rmdir()
    sandbox.notebook(
        "my notes/é.ipynb",
        "value = dbutils.jobs.taskValues.get('up', 'key', debugValue=5)",
        "{'a': 1}[dbutils.widgets.get('any')]",
        "dbutils.notebook.exit(str(value))",
    )
    failed = sandbox.nbp("run", "my notes/é.ipynb", "-p", "any=b", code=1)
    assert "my notes/é.ipynb/é failed in cell 2: KeyError: 'b'" in failed.stdout
    assert "notebook_platform" not in failed.stdout + failed.stderr
    [listed] = sandbox.json("runs")
    assert (
        sandbox.json("repair", listed["run_id"], "-p", "any=a")["tasks"]["é"]["exit_value"] == "5"
    )


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "sale"], 'Did you mean "sales"?'),
        (["run", "sales", "-p", "limt=1"], 'Did you mean "limit"?'),
        (["run", "sales", "-p", "limit=many"], "is not an integer"),
        (["run", "sales", "-p", "rate=high"], "rate"),
        (["run", "sales", "-p", "limit"], 'has no "="'),
        (["run", "sales", "-p", "region=us"], "outranks a launch"),
        (["run", "sales", "--task", "lod"], 'Did you mean "load"?'),
        (["run", "sales", "--date", "2026-01-01"], "window"),
        (["run", "sales", "--env", "prod"], "prod"),
        (["run", "needy"], "-p key=VALUE"),
        (["run", "undone"], "cell 1"),
        (["run", "broken"], "workflows/broken.yaml:1:"),
        (["run", "lod.ipynb"], "File Does Not Exist at Path"),
        (["run", "load.ipynb", "-p", "rat=1"], 'Did you mean "rate"?'),
        (["run", "fixed.ipynb", "-p", "a=2"], "a"),
        (["runs", "show", "ffff"], "No run's id starts with"),
        (["runs", "sale"], 'Did you mean "sales"?'),
        (["show", "broken"], "syntax"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(module_sandbox, arguments, words):
    box = module_sandbox
    box.notebook("load.ipynb", parameters("limit = 1\nrate = 0.5\nregion = ''"))
    box.notebook("fixed.ipynb", "a = 1", "print(a)")
    task = "tasks: [{name: load, notebook: load.ipynb, parameters: {region: eu}}]"
    box.workflow("sales", f"parameters: {{limit: 3}}\n{task}")
    box.workflow("needy", f"parameters: {{key: {{type: string}}}}\n{task}")
    box.workflow("undone", "tasks: [{name: a, notebook: fixed.ipynb, parameters: {a: 2}}]")
    box.workflow("broken", "tasks: [}")
    result = nbp(box, *arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert words in result.stderr
    assert not box.project.runs.exists()


def test_list_show_and_validate_report_as_json(sandbox):
    sandbox.notebook("a.ipynb", parameters("until = None"))
    sandbox.workflow("broken", "tasks: [}")
    sandbox.workflow(
        "w",
        """
        parameters:
          start: 2026-01-31
          until: {type: date, formula: "plusMonths(start, 1)"}
          unused: 1
        tasks:
          - {name: a, notebook: a.ipynb}
          - {name: b, sql: "SELECT $start", depends_on: [a]}
        schedules: [{name: nightly, cron: "0 2 * * *"}]
        """,
    )
    listed = json.loads(nbp(sandbox, "list", "--json").stdout)
    assert [(one["name"], one["valid"]) for one in listed] == [("broken", False), ("w", True)]
    shown = json.loads(nbp(sandbox, "show", "w", "--json").stdout)
    assert {name: (one["value"], one["used_by"]) for name, one in shown["parameters"].items()} == {
        "start": ("2026-01-31", ["a", "b"]),
        "until": ("2026-02-28", ["a"]),
        "unused": (1, []),
    }
    assert "02:00" in nbp(sandbox, "show", "w").stdout
    checked = nbp(sandbox, "validate", "--json")
    assert checked.exit_code == 2
    assert [one["file"] for one in json.loads(checked.stdout)["diagnostics"]] == [
        "workflows/broken.yaml"
    ]


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(sandbox, command):
    result = nbp(sandbox, command, "--help")
    assert (result.exit_code, result.stdout.startswith("Usage:")) == (0, True)


def test_a_notebook_behind_a_link_runs_in_the_project_which_can_then_be_moved(sandbox, tmp_path):
    sandbox.write("platform.yaml", "environments: {dev: {database: sales}}")
    Sandbox(tmp_path).notebook("elsewhere/n.ipynb", "print('in', database)")
    (sandbox.root / "notebooks").symlink_to(tmp_path / "elsewhere")
    run = sandbox.json("run", "notebooks/n.ipynb")
    moved = Sandbox(sandbox.root.rename(tmp_path / "moved"))
    moved.nbp("report", run["run_id"], "-o", "page.html")
    assert "in sales" in (moved.root / "page.html").read_text()


def test_a_state_folder_that_cannot_be_made_is_named(sandbox, tmp_path):
    sandbox.workflow("w", "tasks: [{name: t, sql: SELECT 1}]")
    sandbox.write(".nbp", "")
    said = sandbox.nbp("run", "w", code=2, env={"DAGSTER_HOME": str(tmp_path / "home")}).stderr
    assert "Cannot keep a run's files" in said
