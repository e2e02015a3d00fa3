"""`nbp diff` and `nbp runs show` on two real runs, between which nearly everything changed."""

import json
import shutil
from types import SimpleNamespace

import pytest

from notebook_platform.orchestration.state.instance import open_instance
from notebook_platform.service import NbpError, Platform
from notebook_platform_tests.execution.test_virtualenvs import wheel
from notebook_platform_tests.servers.git_server import Repository, notebook_text

SECRET, ROTATED = "correct-horse-7f3a9", "battery-staple-41c0e"
PLATFORM = """
    git: {library: {url: library}}
    secrets: {shop: {token: {file: token.txt}}}
"""
WORKFLOW = """
    parameters: {rows: 3, note: plain}
    tasks:
      - name: load
        sql: {query: "SELECT * FROM range(:rows)"}
        outputs: [{name: Orders}]
      - name: clean
        depends_on: [load]
        notebook: clean.ipynb
        inputs: [Orders]
        requirements: [%(wheel)s]
        parameters: {token: "{{secrets/shop/token}}", limit: %(limit)s}
      - {name: shared, notebook: {git: library, path: shared.ipynb}}
      - name: each
        for_each: {inputs: %(items)s}
        script: each.py
        arguments: ["{{input}}"]
      - {name: call, workflow: child}
"""


def edition(sandbox, library, number, secret, **settings):
    sandbox.write("token.txt", secret)
    settings["wheel"] = wheel(sandbox, "greeting", f"{number}.0")
    sandbox.workflow("daily", WORKFLOW % settings)
    sandbox.write("helper.py", f"RATE = {number}\nKEY = {secret!r}\n")
    sandbox.write("query.sql", f"SELECT {number} AS n")
    sandbox.write("each.py", f"import sys\nassert ({number}, sys.argv[1]) != (2, 'b'), 'no b'\n")
    return library.commit({"shared.ipynb": notebook_text("x = 0", f"y = {number}")})


@pytest.fixture(scope="module")
def runs(module_sandbox):
    sandbox, library = module_sandbox, Repository(module_sandbox.root / "library")
    (sandbox.root / "wheels").mkdir()
    sandbox.write("platform.yaml", PLATFORM)
    sandbox.workflow("child", "tasks: [{name: ask, sql: {file: query.sql}}]")
    env = {"PIP_NO_INDEX": "1", "UV_CACHE_DIR": str(sandbox.root.parent / "uv")}
    start, keep = "import helper, greeting", "dbutils.jobs.taskValues.set('total', total)"

    first = edition(sandbox, library, 1, SECRET, limit=5, items="[a, b]")
    sandbox.notebook("clean.ipynb", start, "total = helper.RATE * 10", keep)
    good = sandbox.json("run", "daily", "-p", f"note=was {SECRET}", env=env)

    second = edition(sandbox, library, 2, ROTATED, limit=6, items="[a, b, c]")
    sandbox.notebook("clean.ipynb", start, "print('new')", "total = helper.RATE * 100", keep)
    bad = sandbox.json("run", "daily", "-p", "rows=4", "-p", f"note=is {ROTATED}", code=1, env=env)

    ids = good["run_id"], bad["run_id"]
    found = sandbox.json("diff", *(one[:8] for one in ids))
    return SimpleNamespace(ids=ids, good=good, bad=bad, commits=(first, second), diff=found)


def pair(before, after):
    return {"before": before, "after": after}


def test_an_attempt_records_what_it_ran_with(module_sandbox, runs):
    [record] = runs.good["tasks"]["clean"]["records"]
    python = runs.good["pythons"][record["python"]]

    assert python["origin"] == "platform" and python["version"].startswith("3.")
    assert python["packages"]["greeting"].startswith("1.0") and "dagster" in python["packages"]
    assert record["inputs"]["orders"].items() >= {"version": 1, "rows": 3}.items()
    assert (record["file"], sorted(record["code"])) == ("clean.ipynb", ["clean.ipynb", "helper.py"])
    assert record["parameters"]["token"] == "{{secrets/shop/token}}"
    assert [one["item"] for one in runs.good["tasks"]["each"]["records"]] == [None, "a", "b"]

    shown = module_sandbox.nbp("runs", "show", runs.ids[0], "--packages").stdout
    [row] = [line for line in shown.splitlines() if line.startswith("clean ") and "orders" in line]
    assert f"{python['version']} (platform)" in row and "orders v1 (default), 3 rows" in row
    assert "v1, 3 rows written" in shown and "\ngreeting " in shown


def test_the_web_ui_gets_the_python_and_the_inputs(module_sandbox, runs):
    with open_instance(module_sandbox.project) as instance:
        events = [entry.dagster_event for entry in instance.all_logs(runs.ids[0])]
    [metadata] = [
        event.step_materialization_data.materialization.metadata
        for event in events
        if event and event.is_step_materialization and event.step_key.endswith("clean")
    ]
    assert "(platform) with" in metadata["Python"].value
    assert metadata["Input versions"].value == "orders v1 (default)"


def test_code_is_compared_cell_by_cell(runs):
    notebook, module = runs.diff["tasks"]["clean"]["code"]

    assert [(one["change"], one["before"], one["after"]) for one in notebook["cells"]] == [
        ("added", None, 2),
        ("changed", 2, 3),
    ]
    assert notebook["cells"][1]["diff"].splitlines()[1:] == [
        "-total = helper.RATE * 10",
        "+total = helper.RATE * 100",
    ]
    assert module["file"] == pair("helper.py", "helper.py")
    assert "-RATE = 1\n+RATE = 2\n" in module["diff"]
    assert "+    for_each: {inputs: [a, b, c]}" in runs.diff["workflow_files"][0]["diff"]


def test_parameters_packages_inputs_and_rows_are_compared(runs):
    load, clean = (runs.diff["tasks"][name] for name in ("load", "clean"))

    assert runs.diff["parameters"]["rows"] == pair("3", "4")
    assert (load["parameters"], clean["parameters"]) == ({}, {"limit": pair("5", "6")})
    assert [version[:3] for version in clean["packages"].pop("greeting").values()] == ["1.0", "2.0"]
    assert clean["packages"] == clean["python"] == {}
    read, written = clean["inputs"]["orders"].values(), load["outputs"]["orders"].values()
    assert [(one["version"], one["rows"]) for one in read] == [(1, 3), (2, 4)]
    assert [one["rows_written"] for one in written] == [3, 4]
    assert load["results"] == {"row_count": pair(3, 4)}
    assert clean["results"] == {"values.total": pair(10, 200)}
    assert min(clean["seconds"].values()) > 0


def test_loops_git_sources_and_called_workflows_are_compared(runs):
    each, shared, call = (runs.diff["tasks"][name] for name in ("each", "shared", "call"))

    assert {one["item"]: tuple(one["state"].values()) for one in each["iterations"]} == {
        "a": ("SUCCESS", "SUCCESS"),
        "b": ("SUCCESS", "FAILED"),
        "c": (None, "SUCCESS"),
    }
    assert "+assert (2," in each["code"][0]["diff"] and each["parameters"] == {}
    assert runs.diff["commits"] == {"library": pair(*runs.commits)}
    assert [cell["after"] for cell in shared["code"][0]["cells"]] == [2]
    assert "+SELECT 2 AS n" in call["called"]["tasks"]["ask"]["code"][0]["diff"]


def test_the_text_tells_the_same_and_no_form_holds_a_secret(module_sandbox, runs):
    text = module_sandbox.nbp("diff", runs.ids[1]).stdout

    for line in (
        f"-  {runs.ids[0][:8]}  daily",
        "parameter rows: 3 -> 4",
        "code clean.ipynb, cell 3 changed (was cell 2)",
        "input orders: v1 (default), 3 rows -> v2 (default), 4 rows",
        "output orders: v1, 3 rows written -> v2, 4 rows written",
        "iteration b: SUCCESS -> FAILED",
        "Task call/ask",
    ):
        assert line in text
    kept = [file.read_text() for file in module_sandbox.root.glob(".nbp/runs/*/kept/*")]
    everything = "".join([text, json.dumps([runs.diff, runs.good, runs.bad]), *kept])
    assert kept and SECRET not in everything and ROTATED not in everything


def test_a_repair_is_compared_with_the_tasks_that_it_kept(module_sandbox, runs):
    module_sandbox.write("each.py", "pass\n")
    repair = module_sandbox.json("repair", runs.ids[1])["run_id"]
    service = Platform(module_sandbox.root).runs

    tasks = service.diff(runs.ids[1], repair).tasks
    assert [name for name, task in tasks.items() if task.code] == ["each"]
    assert "+pass" in tasks["each"].code[0].diff
    assert {one.item: one.state.after for one in tasks["each"].iterations} == dict.fromkeys(
        "abc", "SUCCESS"
    )
    kept = service.diff(runs.ids[0], repair).model_dump(mode="json")["tasks"]["clean"]
    assert kept["code"] == runs.diff["tasks"]["clean"]["code"]


def test_a_run_equals_itself_and_a_cleaned_one_says_what_is_gone(module_sandbox, runs):
    service = Platform(module_sandbox.root).runs
    same = service.diff(runs.ids[0], runs.ids[0])
    assert not (same.parameters or same.workflow_files or same.settings)
    assert not any(one.code or one.packages or one.inputs for one in same.tasks.values())
    with pytest.raises(NbpError, match="No run of its workflow succeeded before"):
        service.diff(runs.ids[0])

    shutil.rmtree(module_sandbox.project.run_folder(runs.ids[0]))
    clean = service.diff(*runs.ids).tasks["clean"]
    assert [one.note for one in clean.code] == 2 * [
        "it has changed, but `nbp clean` has deleted its text"
    ]
    assert list(clean.packages) == ["greeting"]
