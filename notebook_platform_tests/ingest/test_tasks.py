"""An ingestion is a task like any other."""

import json
from datetime import date

import pytest

from notebook_platform.service import Platform
from notebook_platform.validation.project import validate
from notebook_platform_tests.ingest.sources import Source
from notebook_platform_tests.projects import states, wait_for
from notebook_platform_tests.servers import s3_server

SHOP = "connections: {shop: 'sqlite:///shop.db'}\n"


def execute_with_dagster(sandbox, *options, code=0):
    sandbox.nbp("runs")
    env = {"DAGSTER_HOME": str(sandbox.root / ".nbp/dagster")}
    target = ("-m", "notebook_platform.definitions", "-j", "w")
    sandbox.call("dagster", "job", "execute", *target, *options, env=env, code=code)


def rows(sandbox, sql, **options):
    return Platform(sandbox.root).outputs.query(sql, **options).values


def test_the_cursor_follows_checks_repairs_rollbacks_and_a_fresh_start(sandbox, sqlite):
    sqlite.run(
        "CREATE TABLE orders (id INTEGER PRIMARY KEY, region TEXT, amount INT, at INT)",
        "INSERT INTO orders VALUES (1, 'eu', 5, 1), (2, 'us', 5, 1)",
    )
    sandbox.write("platform.yaml", SHOP)
    # A module of the project's must not take a library's place.
    sandbox.write("sqlalchemy.py", "raise SystemExit(3)")
    sandbox.workflow(
        "w",
        """
        window: {every: day, start: 2026-01-01}
        tasks:
          - name: load
            ingest: {connection: shop, table: orders, where: "region = :region", cursor: at}
            parameters: {region: eu}
            outputs: [{name: Orders, mode: merge, key: [id], checks: [{expect: "amount >= 0"}]}]
          - {name: any, depends_on: [load], condition: {left: "{{tasks.load.values.rows}}", op: GREATER_THAN, right: 0}}
          - {name: sum, depends_on: [{task: any, outcome: true}], sql: "SELECT sum(amount) AS total FROM orders"}
        """,
    )
    first = sandbox.json("run", "w")
    assert first["tasks"]["load"]["message"] == "1 row"
    assert "rows/s" in sandbox.nbp("logs", first["run_id"]).stdout
    quiet = sandbox.json("run", "w", "--date", "2026-01-02")
    assert quiet["tasks"]["load"]["message"] == "nothing new"
    assert "expect_amount_ge_0" in json.dumps(quiet["tasks"]["load"]["output"])
    assert states(quiet) == {"load": "SUCCESS", "any": "SUCCESS", "sum": "EXCLUDED"}

    sqlite.run("INSERT INTO orders VALUES (3, 'eu', 1, 2), (4, 'eu', -1, 3)")
    failed = sandbox.json("run", "w", code=1)
    assert failed["tasks"]["load"]["error_code"] == "CheckFailed"
    sqlite.run("UPDATE orders SET amount = 1 WHERE id = 4")
    assert sandbox.json("run", "w", "--scratch")["tasks"]["load"]["values"] == {"rows": 2}
    assert sandbox.json("repair", failed["run_id"])["tasks"]["load"]["message"] == "2 new rows"
    assert Platform(sandbox.root).outputs.rollback("Orders").version == 3
    assert sandbox.json("run", "w")["tasks"]["sum"]["output"]["first_row"] == {"total": 7}

    sqlite.run("DELETE FROM orders WHERE id = 1")
    sandbox.nbp("run", "w", "--afresh")
    assert rows(sandbox, "SELECT id FROM orders ORDER BY 1") == [[3], [4]]
    assert (
        "nothing to start afresh"
        in sandbox.nbp("run", "w", "--afresh", "--task", "sum", code=2).stderr
    )
    text = (sandbox.root / "workflows/w.yaml").read_text()
    sandbox.workflow("w", text.replace("amount >= 0", "amount > 1"))
    assert sandbox.json("run", "w", code=1)["tasks"]["load"]["error_code"] == "CheckFailed"


def test_a_repair_reads_an_output_that_got_no_new_version(sandbox):
    sandbox.write("landing/a.csv", "id\n1\n")
    sandbox.write(
        "read.py",
        "import os\nassert os.listdir(os.environ['NBP_input_ids']) and not os.path.exists('broken')",
    )
    sandbox.workflow(
        "w",
        """
        tasks:
          - {name: load, ingest: {files: landing}, outputs: [Ids]}
          - {name: read, script: read.py, depends_on: [load], inputs: [Ids]}
        """,
    )
    sandbox.nbp("run", "w", "--task", "load")
    broken = sandbox.write("broken", "")
    failed = sandbox.json("run", "w", code=1)
    broken.unlink()
    assert states(sandbox.json("repair", failed["run_id"])) == {
        "load": "SUCCESS",
        "read": "SUCCESS",
    }


def test_a_loop_keeps_a_cursor_for_each_database(sandbox):
    shards = {name: Source(f"sqlite:///{sandbox.root}/{name}.db") for name in "ab"}
    for shard in shards.values():
        shard.run("CREATE TABLE t (id INTEGER PRIMARY KEY)")
    shards["a"].run("INSERT INTO t VALUES (1), (7)")
    sandbox.write("platform.yaml", "connections: {a: 'sqlite:///a.db', b: 'sqlite:///b.db'}")
    sandbox.workflow(
        "w",
        """
        tasks:
          - name: load
            for_each: {inputs: [a, b], concurrency: 2}
            ingest: {connection: "{{input}}", table: t, cursor: id}
            outputs: [Ids]
        """,
    )
    assert sandbox.json("run", "w")["tasks"]["load"]["values"] == {"rows": [2, 0]}
    shards["b"].run("INSERT INTO t VALUES (1), (7)")
    assert sandbox.json("run", "w")["tasks"]["load"]["values"] == {"rows": [0, 2]}
    assert rows(sandbox, "SELECT id FROM ids ORDER BY 1") == [[1], [1], [7], [7]]


@pytest.mark.service
def test_windows_passwords_and_timeouts_on_postgresql(sandbox, postgres):
    postgres.run(
        "CREATE TABLE t (id INT, at TIMESTAMPTZ)",
        "INSERT INTO t VALUES (1, '2026-01-01 21:59Z'), (2, '2026-01-01 22:00Z'), (3, '2026-01-02 22:00Z')",
    )
    sandbox.write(
        "platform.yaml",
        """
        connections: {shop: "postgresql://nobody@127.0.0.1:1/none"}
        environments:
          dev: {default: true}
          prod: {connections: {shop: {url: {env: SHOP_URL}}}}
        """,
    )
    sandbox.notebook(
        "n.ipynb",
        "import os, pandas as pd\nurl = dbutils.connections.get('shop')\nprint(url, url.split(':')[2], 'SHOP_URL' in os.environ)",
        "dbutils.jobs.taskValues.set('n', len(pd.read_sql('SELECT * FROM t', url)))",
    )
    sandbox.workflow(
        "w",
        """
        window: {every: day, start: 2026-01-01, timezone: Europe/Helsinki}
        tasks:
          - name: times
            ingest: {connection: shop, table: t, where: "at >= :fromTime AND at < :toTime"}
            outputs: [{name: Times, date_column: at}]
          - name: dates
            ingest: {connection: shop, query: "SELECT id, :fromDate AS day FROM t WHERE at::date = '{{backfill.iso_date}}'"}
            outputs: [Dates]
          - name: slow
            timeout: 3s
            ingest: {connection: shop, query: "SELECT pg_sleep(600)::text AS s"}
            outputs: [{name: Never, mode: replace}]
          - {name: notebook, notebook: n.ipynb}
        """,
    )
    env, password = {"SHOP_URL": postgres.url}, postgres.engine.url.password
    run = sandbox.json("run", "w", "--env", "prod", "--date", "2026-01-02", env=env, code=1)
    assert run["tasks"]["slow"]["error_code"] == "Timeout"
    assert run["tasks"]["notebook"]["values"] == {"n": 3}
    assert rows(sandbox, "SELECT id, day FROM times JOIN dates USING (id)", environment="prod") == [
        [2, str(date(2026, 1, 2))]
    ]
    assert (
        "[REDACTED]" in (log := sandbox.nbp("logs", run["run_id"], env=env).stdout)
        and "False" in log
    )
    stored = (file.read_bytes() for file in (sandbox.root / ".nbp").rglob("*") if file.is_file())
    assert not any(password.encode() in content for content in stored)
    sleeping = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'"
    wait_for(lambda: not postgres.run(sleeping), "the server to drop the query", 60)

    listed = sandbox.nbp("connections", "--env", "prod", env=env).stdout
    assert "prod" in listed and "postgresql://dagster@127.0.0.1" in listed
    assert (
        "Connected to postgresql"
        in sandbox.nbp("connections", "test", "shop", "--env", "prod", env=env).stdout
    )
    assert "cannot be reached" in sandbox.nbp("connections", "test", "shop", code=1).stdout
    assert sandbox.json("connections", "show", "shop", "--env", "prod", env=env) == ["t"]
    columns = sandbox.json("connections", "show", "shop", "t", "--env", "prod", env=env)
    assert [(one["name"], one["type"]) for one in columns] == [
        ("id", "INTEGER"),
        ("at", "TIMESTAMP WITH TIME ZONE"),
    ]


def test_an_account_and_an_environment_limit_connections(sandbox, sqlite):
    sandbox.write(
        "platform.yaml",
        """
        connections: {shop: "sqlite:///shop.db", crm: "sqlite:///shop.db"}
        environments: {dev: {default: true}, prod: {connections: {payroll: "sqlite:///shop.db"}}}
        accounts: {etl: {connections: [crm]}}
        """,
    )
    sandbox.write(
        "s.py", "assert dbutils.connections.list() == ['crm']\ndbutils.connections.get('shop')"
    )
    sandbox.workflow(
        "w",
        """
        run_as: etl
        tasks:
          - {name: shop, ingest: {connection: shop, query: SELECT 1 AS a}, outputs: [A]}
          - {name: crm, ingest: {connection: crm, query: SELECT 1 AS a}, outputs: [B]}
          - {name: payroll, ingest: {connection: payroll, query: SELECT 1 AS a}, outputs: [C]}
          - {name: script, script: s.py}
        """,
    )
    execute_with_dagster(sandbox, code=1)
    run = sandbox.json("runs", "show", sandbox.json("runs")[0]["run_id"], code=None)
    codes = {name: task["error_code"] for name, task in run["tasks"].items()}
    assert codes == {
        "crm": None,
        **dict.fromkeys(("shop", "payroll", "script"), "PermissionDenied"),
    }


def test_a_triggered_run_leaves_a_file_that_has_not_settled(sandbox):
    from notebook_platform.orchestration.state import tags

    first = sandbox.write("landing/a.csv", "id\n1\n")
    late = sandbox.write("landing/b.csv", "id\n2\n")
    wait_for(lambda: late.touch() or late.stat().st_ctime > first.stat().st_ctime, "the clock")
    sandbox.workflow(
        "w",
        """
        triggers: [{name: new, file_arrival: "landing/*.csv"}]
        tasks:
          - {name: all, ingest: {files: "landing/*.csv"}, outputs: [Every]}
          - {name: named, ingest: {files: "{{job.trigger.file_arrival.files}}"}, outputs: [Named]}
        """,
    )
    arrival = {"location": str(first.parent), "files": [str(first)], "count": 1}
    run_tags = {
        tags.TRIGGER_TYPE: "file_arrival",
        **tags.spread(tags.TRIGGER_DETAILS, {"file_arrival": arrival}),
    }
    execute_with_dagster(sandbox, "--tags", json.dumps(run_tags))
    assert rows(sandbox, "FROM every UNION ALL FROM named") == [[1, "landing/a.csv"]] * 2
    sandbox.nbp("run", "w", "--task", "all")
    assert rows(sandbox, "SELECT id FROM every ORDER BY 1") == [[1], [2]]


@pytest.mark.service
def test_files_and_outputs_in_a_bucket(sandbox, sqlite):
    sqlite.run("CREATE TABLE t (id INT)", "INSERT INTO t VALUES (1)")
    with s3_server.s3_server() as address:
        bucket = s3_server.client(address)
        bucket.pipe("lake/in/a b#1?.csv", b"id\n1\n")
        options = (
            f"{{endpoint_url: '{address}', key: {s3_server.KEY}, secret: {{env: LAKE_SECRET}}}}"
        )
        sandbox.write(
            "platform.yaml",
            f"{SHOP}environments: {{prod: {{storage: 's3://lake/out', storage_options: {options}}}}}",
        )
        sandbox.workflow(
            "w",
            """
            tasks:
              - {name: files, ingest: {files: "s3://lake/in/*.csv"}, outputs: [Files]}
              - {name: table, ingest: {connection: shop, table: t, cursor: id}, outputs: [Ids]}
            """,
        )
        env = {"LAKE_SECRET": s3_server.SECRET}
        sandbox.nbp("run", "w", env=env)
        bucket.pipe("lake/in/b.csv", b"id\n2\n")
        run = sandbox.json("run", "w", env=env)
        assert [task["message"] for task in run["tasks"].values()] == [
            "1 new row from 1 file",
            "nothing new",
        ]
        found = sandbox.json(
            "outputs", "query", "SELECT _source_file AS f FROM files ORDER BY id", env=env
        )
    assert [row["f"] for row in found["rows"]] == ["s3://lake/in/a b#1?.csv", "s3://lake/in/b.csv"]


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ("ingest: {connection: shop, table: t}", "into one output, and has 0"),
        ("ingest: {connection: shpo, table: t}, outputs: [O]", 'Did you mean "shop"'),
        ("ingest: {table: t}, outputs: [O]", "needs its database"),
        ("ingest: {connection: shop, table: t, files: a}, outputs: [O]", "both table: and files:"),
        ("ingest: {files: a, cursor: id}, outputs: [O]", "cursor: does not apply to files:"),
        ("ingest: {connection: shop, table: t, lookback: 1h}, outputs: [O]", "only with cursor:"),
        (
            "ingest: {connection: shop, table: t, cursor: id}, outputs: [{name: O, mode: replace}]",
            "would lose the others",
        ),
        (
            "ingest: {connection: shop, table: t, where: 'a = :nope'}, outputs: [{name: O, mode: replace}]",
            'no parameter "nope"',
        ),
        ("ingest: {connection: shop, table: t}, outputs: [O]", "never reads its window"),
        ("ingest: {files: a}, outputs: [{name: O, date_column: day}]", "has no windows"),
    ],
)
def test_validation(sandbox, task, message):
    sandbox.write("platform.yaml", SHOP)
    sandbox.workflow(
        "w", f"window: {{every: day, start: 2026-01-01}}\ntasks:\n  - {{name: t, {task}}}\n"
    )
    assert message in "\n".join(map(str, validate(sandbox.project)))


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://etl:p@ss-w0rd-long@db/shop",
        "postgresql://etl:p@ss/w0rd-long@db/shop",
        "etl:ss-w0rd-long",
        "mysql://etl:ss-w0rd-long@db:port/x",
    ],
)
def test_a_url_that_cannot_be_read_is_not_repeated(sandbox, url):
    sandbox.write("platform.yaml", f"connections: {{shop: '{url}'}}")
    [listed] = Platform(sandbox.root).connections.list()
    assert "not a SQLAlchemy URL" in listed.problem and "w0rd" not in str(listed)
