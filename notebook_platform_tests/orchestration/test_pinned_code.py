"""Whole runs whose code comes from Git, changes under them, or is limited by an account."""

import json
import signal

import dagster as dg
import pytest

from notebook_platform.orchestration.state import tags
from notebook_platform.orchestration.state.history import run_result
from notebook_platform.orchestration.state.instance import open_instance
from notebook_platform_tests.projects import states, wait_for
from notebook_platform_tests.servers.git_server import GitServer, notebook_text
from notebook_platform_tests.servers.leftovers import processes_of

REPORT = "dbutils.jobs.taskValues.set('saw', {})"
GATE = """
    import pathlib, time
    pathlib.Path({root!r}, "waiting").touch()
    while not pathlib.Path({root!r}, "go").exists():
        time.sleep(0.05)
"""


def files_in_git(version):
    saw = REPORT.format("[SETUP, helper.VALUE, open('data.txt').read()]")
    return {
        "etl/main.ipynb": notebook_text("%run /shared/setup", "import helper", saw),
        "etl/helper.py": f"VALUE = {version!r}",
        "etl/data.txt": version,
        "shared/setup.ipynb": notebook_text(f"SETUP = {version!r}"),
    }


def write_own_files(sandbox, version):
    saw = f"[{version!r}, SETUP, helper.VALUE, dbutils.notebook.run('./child', 0)]"
    sandbox.notebook("own/main.ipynb", "%run ./setup", "import helper", REPORT.format(saw))
    sandbox.notebook("own/setup.ipynb", f"SETUP = {version!r}")
    sandbox.notebook("own/child.ipynb", "import helper", "dbutils.notebook.exit(helper.VALUE)")
    sandbox.write("own/helper.py", f"VALUE = {version!r}")
    sandbox.write("own/job.py", "import helper\n" + REPORT.format(f"[{version!r}, helper.VALUE]"))
    sandbox.write("own/query.sql", f"SELECT '{version}' AS saw")


def tags_of(sandbox, run_id):
    with open_instance(sandbox.project) as instance:
        return instance.get_run_by_id(run_id).tags


def launch_unattended(sandbox, workflow, run_tags=None, env=None):
    """Starts a run as Dagster does, with no mark of `nbp`, and gives its result."""
    open_instance(sandbox.project).dispose()
    home = {"DAGSTER_HOME": str(sandbox.project.state / "dagster"), **(env or {})}
    target = ("-m", "notebook_platform.definitions", "-j", workflow)
    tagged = ("--tags", json.dumps(run_tags or {}))
    sandbox.call("dagster", "job", "execute", *target, *tagged, code=None, env=home)
    with open_instance(sandbox.project) as instance:
        [run] = instance.get_runs(dg.RunsFilter(job_name=workflow), limit=1)
    return sandbox.json("runs", "show", run.run_id, code=None)


@pytest.fixture
def server(tmp_path):
    with GitServer(tmp_path / "served" / "analytics") as server:
        yield server


def test_edits_and_commits_during_a_run_reach_only_its_repair(sandbox, server):
    first = server.commit(files_in_git("one"))
    write_own_files(sandbox, "one")
    sandbox.write("gate.py", GATE.format(root=str(sandbox.root)))
    sandbox.write("platform.yaml", f"git: {{analytics: {{url: '{server.url_with_token}'}}}}")
    sandbox.workflow(
        "daily",
        """
        tasks:
          - {name: gate, script: gate.py}
          - {name: own, notebook: own/main, depends_on: gate}
          - {name: script, script: own/job.py, depends_on: gate}
          - {name: sql, sql: own/query.sql, depends_on: gate}
          - {name: git, notebook: {git: analytics, path: etl/main.ipynb}, depends_on: gate}
          - {name: late, notebook: {git: analytics, path: etl/late.ipynb}, depends_on: gate}
        """,
    )
    with sandbox.start("nbp", "run", "daily", "--json") as process:
        try:
            wait_for(lambda: (sandbox.root / "waiting").exists() or process.poll(), "the gate")
            write_own_files(sandbox, "two")
            (sandbox.root / "own/setup.ipynb").unlink()
            late = files_in_git("two")
            second = server.commit({**late, "etl/late.ipynb": late["etl/main.ipynb"]})
        finally:
            (sandbox.root / "go").touch()
        out, err = process.communicate()
    run = json.loads(out)
    saw = {name: task["values"].get("saw") for name, task in run["tasks"].items()}
    assert (saw["own"], saw["script"], saw["git"]) == (["one"] * 4, ["one"] * 2, ["one"] * 3), out
    assert run["tasks"]["sql"]["output"]["first_row"] == {"saw": "one"}
    assert run["tasks"]["late"]["error_code"] == "InvalidGitPath"
    assert tags_of(sandbox, run["run_id"])["nbp/commit.analytics"] == first

    # A step in a fresh process, as in a pod, has only the project's folder and the instance.
    repair = sandbox.json("repair", run["run_id"], env={"NBP_NO_FORK": "1"})
    assert repair["tasks"]["late"]["values"]["saw"] == ["two"] * 3
    assert tags_of(sandbox, repair["run_id"])["nbp/commit.analytics"] == second
    stored = [file for file in sandbox.project.state.rglob("*") if file.is_file()]
    assert not [file for file in stored if server.token.encode() in file.read_bytes()]
    assert server.token not in out + err
    assert not [file for file in stored if file.name in ("helper.py", "main.ipynb")]


def test_unattended_run_has_its_accounts_credentials_and_limits_and_nbp_has_neither(
    sandbox, server
):
    server.commit(
        {"etl/ok.ipynb": notebook_text("import os", REPORT.format("os.environ.get('ETL_TOKEN')"))}
    )
    sandbox.notebook("etl/includes.ipynb", "%run ../hr/pay")
    sandbox.notebook("etl/calls.ipynb", "dbutils.notebook.run('../hr/pay', 0)")
    sandbox.notebook("etl/open.ipynb", "dbutils.secrets.get('warehouse', 'key')")
    sandbox.notebook("etl/closed.ipynb", "dbutils.secrets.get('hr', 'key')")
    sandbox.notebook("hr/pay.ipynb", "1")
    sandbox.write(
        "platform.yaml",
        f"""
        git: {{analytics: {{url: "{server.url}"}}}}
        compute: {{small: {{cu: 8}}, large: {{cu: 8}}}}
        secrets: {{warehouse: {{key: first-secret}}, hr: {{key: second-secret}}}}
        accounts:
          etl:
            git: {{analytics: {{env: ETL_TOKEN}}}}
            paths: [etl, "analytics:etl"]
            secret_scopes: [warehouse]
            compute: [small]
        """,
    )
    sandbox.workflow("callee", "tasks: [{name: pay, notebook: hr/pay}]")
    sandbox.workflow(
        "daily",
        """
        run_as: etl
        tasks:
          - {name: git, notebook: {git: analytics, path: etl/ok}}
          - {name: open, notebook: etl/open, compute: {resource: small, size: small}}
          - {name: path, notebook: hr/pay}
          - {name: includes, notebook: etl/includes}
          - {name: calls, notebook: etl/calls}
          - {name: closed, notebook: etl/closed}
          - {name: env, notebook: etl/open, env: {KEY: "{{secrets/hr/key}}"}}
          - {name: large, notebook: etl/open, compute: {resource: large, size: small}}
          - {name: child, workflow: callee}
        """,
    )
    env = {"ETL_TOKEN": server.token, "HOME": str(sandbox.root), "GIT_CONFIG_NOSYSTEM": "1"}
    by_hand = sandbox.json("run", "daily", code=1, env=env)
    assert {name for name, state in states(by_hand).items() if state != "SUCCESS"} == {"git"}
    assert by_hand["tasks"]["git"]["error_code"] == "PermissionDenied"
    assert set(server.credentials) == {""}

    # As a re-execution from the web UI inherits it.
    run = launch_unattended(sandbox, "daily", {tags.FROM_CLI: by_hand["run_id"]}, env)
    breaches = ("path", "includes", "calls", "closed", "env", "large")
    denied = dict.fromkeys(breaches, "PermissionDenied")
    codes = {name: task["error_code"] for name, task in run["tasks"].items()}
    assert codes == {"git": None, "open": None, "child": "ChildWorkflowFailed", **denied}, run
    assert run["tasks"]["git"]["values"] == {"saw": None}
    assert 'The account "etl" may not run hr/pay.ipynb' in run["tasks"]["child"]["message"]
    assert tags_of(sandbox, run["run_id"])["nbp/run_as"] == "etl"


def test_pinned_version_serves_a_run_and_its_repair(sandbox):
    write_own_files(sandbox, "one")
    sandbox.write("gate.py", "open('go')")
    sandbox.workflow(
        "daily",
        "tasks: [{name: gate, script: gate.py}, {name: own, notebook: own/main, depends_on: gate}]",
    )
    sandbox.nbp("publish", "daily")
    write_own_files(sandbox, "two")
    sandbox.write("gate.py", "pass")
    run = launch_unattended(sandbox, "daily", {tags.VERSION: "1"})
    assert states(run) == {"gate": "FAILED", "own": "UPSTREAM_FAILED"}
    (sandbox.root / "go").touch()
    assert sandbox.json("repair", run["run_id"])["tasks"]["own"]["values"]["saw"] == ["one"] * 4


@pytest.mark.parametrize(
    ("stop", "state"), [(signal.SIGINT, "CANCELED"), (signal.SIGKILL, "FAILED")]
)
def test_run_that_waits_for_a_silent_remote_can_be_stopped(sandbox, server, stop, state):
    server.answers.clear()
    sandbox.write("platform.yaml", f"git: {{analytics: {{url: '{server.url}'}}}}")
    sandbox.workflow("daily", "tasks: [{name: a, notebook: {git: analytics, path: a.ipynb}}]")
    with sandbox.start("nbp", "run", "daily") as process:
        wait_for(lambda: server.credentials, "the fetch")
        process.send_signal(stop)
        # Git gives up by itself after two minutes.
        process.communicate(timeout=100)
    wait_for(lambda: not processes_of(sandbox), "git to end", timeout=100)
    with open_instance(sandbox.project) as instance:
        assert run_result(instance, instance.get_run_ids()[0]).state == state
