"""The history of a release's runs, and the repair of one that failed."""

import subprocess
from types import SimpleNamespace

import pytest

from notebook_platform_tests.projects import states
from notebook_platform_tests.releases.release import (
    FORMAT_1,
    journal,
    journaled_notebook,
    released,
    rows,
    shared_with,
)

PLATFORM = """
    compute:
      shared: {cu: 64, defaults: {size: small}}
    git:
      library: {url: library, branch: main}
"""
NIGHTLY = """
    compute: shared
    parameters: {region: eu}
    tasks:
      - {name: extract, notebook: extract.ipynb}
      - name: is_large
        depends_on: [extract]
        condition: {left: "{{tasks.extract.values.rows}}", op: ">", right: 100}
      - {name: unused, notebook: step.ipynb, depends_on: [{task: is_large, outcome: false}]}
      - {name: query, sql: {query: SELECT 42 AS answer}}
      - name: loop
        depends_on: [extract]
        for_each: {inputs: "{{tasks.extract.values.items}}"}
        notebook: step.ipynb
        parameters: {step: "{{input}}"}
      - {name: call, workflow: child}
      - name: total
        depends_on: [loop, call, query, {task: is_large, outcome: true}]
        notebook: total.ipynb
        parameters:
          rows: "{{tasks.extract.values.rows}}"
          answer: "{{tasks.query.output.first_row.answer}}"
          looped: "{{tasks.loop.values.done}}"
          called: "{{tasks.call.output.tasks.first.values.done}}"
      - name: audit
        depends_on: [loop]
        run_if: ALL_DONE
        notebook: {git: library, path: audit.ipynb}
        outputs: [{name: Audit, mode: append}]
"""
CHILD = """
    tasks:
      - {name: first, notebook: step.ipynb, parameters: {step: first}}
      - {name: second, notebook: step.ipynb, parameters: {step: second}, depends_on: [first]}
"""
EXTRACT = """
    note("extract")
    print("Extracted", 100 + 23, "rows")
    keep("rows", 123)
    keep("items", ["a", "b", "c"])
"""
STEP = """
    note(get("step"))
    if get("step") in pathlib.Path("broken.txt").read_text().split():
        raise ValueError(get("step") + " is broken")
    keep("done", get("step").upper())
"""
TOTAL = """
    note("total")
    keep("given", [get("region"), get("rows"), get("answer"), json.loads(get("looped")), get("called")])
    keep("items", dbutils.jobs.taskValues.get("extract", "items"))
    keep("threads", os.environ["OMP_NUM_THREADS"])
"""


def commit_audit(sandbox, edition):
    code = f"""
        note("audit")
        pathlib.Path(location, "audit.csv").write_text("edition\\n{edition}\\n")
    """
    journaled_notebook(sandbox, "library/audit.ipynb", code)
    git = ["git", "-C", sandbox.root / "library"]
    git += ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=no"]
    for command in (["init", "-q", "-b", "main"], ["add", "."], ["commit", "-q", "-m", edition]):
        subprocess.run([*git, *command], check=True)
    return subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()


@pytest.fixture(scope="module")
def old(module_sandbox):
    """A failed run, and a repair of it that got one item further."""
    sandbox = module_sandbox
    sandbox.write("platform.yaml", PLATFORM)
    sandbox.workflow("nightly", NIGHTLY)
    sandbox.workflow("child", CHILD)
    for name, code in {"extract": EXTRACT, "step": STEP, "total": TOTAL}.items():
        journaled_notebook(sandbox, f"{name}.ipynb", code)
    commit = commit_audit(sandbox, "old")
    with released(sandbox, FORMAT_1) as release:
        sandbox.write("broken.txt", "b c second")
        given = ("-p", "region=us", "--compute", "total.size=medium")
        run = release.json("run", "nightly", *given, code=1)
        sandbox.write("broken.txt", "b second")
        repair = release.json("repair", run["run_id"], code=1)
        listed = release.json("runs")
    return SimpleNamespace(run=run, repair=repair, listed=listed, commit=commit)


@pytest.fixture(scope="module")
def new(module_sandbox, old):
    """The current code's repair, and the tasks that it executed."""
    before = len(journal(module_sandbox))
    module_sandbox.write("broken.txt", "")
    commit = commit_audit(module_sandbox, "new")
    repair = module_sandbox.json("repair", old.run["run_id"])
    return SimpleNamespace(repair=repair, executed=journal(module_sandbox)[before:], commit=commit)


def test_the_runs_are_listed(module_sandbox, old):
    listed = module_sandbox.json("runs")[-4:]

    assert [(run["workflow"], run["state"]) for run in listed] == 2 * [
        ("child", "FAILED"),
        ("nightly", "FAILED"),
    ]
    assert shared_with(old.listed, listed) == old.listed


def test_a_run_is_shown_as_the_release_showed_it(module_sandbox, old):
    run = module_sandbox.json("runs", "show", old.run["run_id"])

    assert states(run) == {
        "extract": "SUCCESS",
        "is_large": "SUCCESS",
        "unused": "EXCLUDED",
        "query": "SUCCESS",
        "loop": "FAILED",
        "call": "FAILED",
        "total": "UPSTREAM_FAILED",
        "audit": "SUCCESS",
    }
    assert run["parameters"] == {"region": "us"}
    assert run["commits"] == {"library": old.commit}
    assert run["tasks"]["extract"]["values"] == {"rows": 123, "items": ["a", "b", "c"]}
    assert run["tasks"]["call"]["error_code"] == "ChildWorkflowFailed"
    assert shared_with(old.run, run) == old.run


def test_a_repair_is_shown_as_the_release_showed_it(module_sandbox, old):
    repair = module_sandbox.json("runs", "show", old.repair["run_id"])

    assert repair["repairs"] == repair["tasks"]["extract"]["run_id"] == old.run["run_id"]
    iterations = repair["tasks"]["loop"]["output"]["iterations"]
    assert [one["state"] for one in iterations] == ["SUCCESS", "FAILED", "SUCCESS"]
    assert shared_with(old.repair, repair) == old.repair


def test_the_logs_and_the_report_hold_what_the_notebooks_printed(module_sandbox, old, tmp_path):
    assert "Extracted 123 rows" in module_sandbox.nbp("logs", old.run["run_id"], "extract").stdout

    module_sandbox.nbp("report", old.repair["run_id"], "-o", tmp_path / "report.html")

    page = (tmp_path / "report.html").read_text()
    for text in ("Extracted 123 rows", "b is broken", "second is broken", old.commit[:7]):
        assert text in page


def test_a_repair_executes_only_what_had_not_succeeded(old, new):
    assert new.repair["state"] == "SUCCESS"
    assert new.repair["repairs"] == old.repair["run_id"]
    assert sorted(new.executed) == ["audit", "b", "second", "total"]
    assert new.repair["tasks"]["extract"]["run_id"] == old.run["run_id"]
    assert new.repair["tasks"]["unused"]["state"] == "EXCLUDED"
    assert new.repair["tasks"]["loop"]["executions"] == 3


def test_a_repair_gets_the_kept_values_and_the_launchs_parameters_and_compute(new):
    assert new.repair["tasks"]["total"]["values"] == {
        "given": ["us", "123", "42", ["A", "B", "C"], "FIRST"],
        "items": ["a", "b", "c"],
        "threads": "2",
    }


def test_a_repair_repairs_the_childs_run(module_sandbox, old, new):
    child = module_sandbox.json("runs", "show", new.repair["tasks"]["call"]["output"]["run_id"])

    second, first = (run["run_id"] for run in old.listed if run["workflow"] == "child")
    assert (child["state"], child["repairs"]) == ("SUCCESS", second)
    assert child["tasks"]["first"]["run_id"] == first


def test_a_repair_fetches_new_commits_and_replaces_what_its_run_appended(module_sandbox, new):
    assert new.repair["commits"] == {"library": new.commit}
    assert rows(module_sandbox, "FROM audit") == [("new",)]
