"""Dev beside prod: each one's parameters and secrets, `reads_from`, and scratch runs."""

import pytest

from notebook_platform.orchestration.state.instance import open_instance
from notebook_platform.service import Platform
from notebook_platform_tests.projects import states
from notebook_platform_tests.servers.inboxes import WebhookServer

ENV = {"PROD_PASSWORD": "only-for-prod-91", "DEV_PASSWORD": "only-for-dev-17"}
PLATFORM = """
    destinations: {hook: {url: "%s"}}
    environments:
      dev:
        default: true
        reads_from: prod
        parameters: {region: test}
        secrets: {db: {password: {env: DEV_PASSWORD}}}
      prod:
        secrets: {db: {password: {env: PROD_PASSWORD}, admin: {env: PROD_PASSWORD}}}
"""
LOAD = """
    parameters: {region: eu}
    alerts: [{on: [success, failure], to: [hook]}]
    tasks:
      - name: load
        sql: {query: "SELECT :region AS region"}
        outputs: [{name: Orders, mode: append}]
      - {name: look, notebook: look.ipynb, depends_on: [load], inputs: [Orders]}
"""
LOOK = """
    import os, pandas
    password = dbutils.secrets.get("db", "password")
    dbutils.jobs.taskValues.set("seen", {
        "regions": sorted(pandas.read_parquet(input_orders)["region"]),
        "password": password.split("-")[2],
        "variables": [name for name in os.environ if name.endswith("_PASSWORD")],
        "keys": sorted(one.key for one in dbutils.secrets.list("db")),
    })
    dbutils.fs.put("dbfs:/last.txt", dbutils.widgets.get("region"), True)
    assert not os.path.exists("fail"), "asked to"
"""


@pytest.fixture(scope="module")
def hook():
    with WebhookServer() as hook:
        yield hook


@pytest.fixture(scope="module")
def project(module_sandbox, hook):
    sandbox = module_sandbox
    sandbox.write("platform.yaml", PLATFORM % hook.url)
    sandbox.workflow("load", LOAD)
    sandbox.workflow(
        "read",
        """
        parameters: {region: eu}
        tasks:
          - {name: look, notebook: look.ipynb, inputs: [Orders]}
          - {name: query, sql: {query: "SELECT count(*) AS n FROM orders"}}
          - {name: admin, script: admin.py}
        """,
    )
    sandbox.write("admin.py", "dbutils.secrets.get('db', 'admin')")
    sandbox.notebook("look.ipynb", LOOK)
    return sandbox


@pytest.fixture(scope="module")
def prod(project):
    return project.json("run", "load", "--env=prod", env=ENV)


def seen(run):
    return run["tasks"]["look"]["values"]["seen"]


def stored(project, environment="prod"):
    files = (project.root / ".nbp/environments" / environment).rglob("*")
    return {file: file.read_bytes() for file in files if file.is_file()}


def materializations(project):
    with open_instance(project.project) as instance:
        keys = instance.get_asset_keys()
        return sum(len(instance.fetch_materializations(key, 100).records) for key in keys)


def test_prod_has_the_workflows_defaults_and_its_own_secrets(prod):
    assert seen(prod) == {
        "regions": ["eu"],
        "password": "prod",
        "variables": [],
        "keys": ["admin", "password"],
    }


def test_a_scratch_run_and_its_repair_build_on_real_rows_and_leave_no_trace(project, prod, hook):
    before = stored(project), materializations(project), list(hook.titles)
    fail = project.write("fail", "")
    failed = project.json(
        "run", "load", "--env=prod", "--scratch", "-p", "region=us", code=1, env=ENV
    )
    fail.unlink()
    repaired = project.json("repair", failed["run_id"], env=ENV)

    assert seen(repaired)["regions"] == ["eu", "us"]
    assert before[2] == ["load succeeded"] and before[1] > 0
    assert (stored(project), materializations(project), hook.titles) == before
    outputs = Platform(project.root).outputs
    counted = "SELECT count(*) AS n FROM orders"
    rows = [outputs.query(counted, environment=name).rows for name in (repaired["scratch"], "prod")]
    assert rows == [[{"n": 2}], [{"n": 1}]]
    assert "load (scratch)" in project.nbp("runs").stdout


def test_dev_reads_what_it_lacks_from_prod_and_none_of_its_secrets(project, prod):
    before = stored(project)
    done = project.nbp("run", "read", code=1, env=ENV)
    run = Platform(project.root).runs.show(done.stdout.split("Run ")[-1][:8]).model_dump()

    assert states(run) == {"look": "SUCCESS", "query": "SUCCESS", "admin": "FAILED"}
    assert run["parameters"] == {"region": "test"}
    assert seen(run) == {
        "regions": ["eu"],
        "password": "dev",
        "variables": [],
        "keys": ["password"],
    }
    assert 'belongs to the environment "prod"' in run["tasks"]["admin"]["message"]
    assert [run["tasks"][name]["read_from"] for name in ("look", "query")] == 2 * [
        {"Orders": "prod"}
    ]
    assert "prod" in done.stdout
    assert stored(project) == before


def test_a_write_in_dev_neither_changes_nor_takes_in_prods_rows(project, prod):
    before = stored(project)
    run = project.json("run", "load", "-p", "region=given", env=ENV)
    assert seen(run)["regions"] == ["given"]
    assert not run["tasks"]["look"]["read_from"]
    assert stored(project) == before


def test_validation_names_a_misfit_a_cycle_and_a_schedule_without_its_secret(sandbox):
    sandbox.write("admin.py", "dbutils.secrets.get('db', 'admin')")
    sandbox.workflow(
        "w",
        """
        parameters: {limit: 1}
        tasks: [{name: admin, script: admin.py}]
        schedules: [{name: nightly, every: day, environment: dev}]
        """,
    )
    environments = """
        environments:
          dev: {parameters: {limit: many, limt: 2}}
          prod: {secrets: {db: {admin: {env: ADMIN}}}%s}
    """
    sandbox.write("platform.yaml", environments % "")
    found = Platform(sandbox.root).workflows.validate()
    assert {one.code for one in found.diagnostics} == {
        "wrong-type",
        "unknown-parameter",
        "unknown-secret",
    }
    for source, expected in ("prod", "circle: prod -> prod"), ("staging", "is no environment"):
        sandbox.write("platform.yaml", environments % f", reads_from: {source}")
        said = sandbox.nbp("validate", code=2).stdout
        assert expected in said


def test_a_version_ignores_a_parameter_that_it_lacks_and_scratch_spares_local_files(project):
    kept = project.write("kept.txt", "real")
    project.write("tidy.py", f"dbutils.fs.rm('file:{kept}')")
    project.workflow("tidy", "tasks: [{name: tidy, script: tidy.py}]")
    project.nbp("publish", "tidy")
    run = project.json("run", "tidy", "--version=1", "--scratch", code=1, env=ENV)
    assert "A scratch run or a debug session cannot change" in run["tasks"]["tidy"]["message"]
    assert kept.read_text() == "real"
