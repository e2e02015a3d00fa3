"""Names, parameters, refusals and errors, on each kind of database."""

import socket
from datetime import UTC, date, datetime, timedelta, timezone

import pytest
import sqlalchemy as sa

from notebook_platform.base.errors import ErrorCode, TaskError
from notebook_platform.ingest.binding import Clause, bound
from notebook_platform.ingest.database import opened
from notebook_platform.ingest.selection import Selection
from notebook_platform.registry.values import Argument
from notebook_platform_tests.ingest.sources import Ingestion
from notebook_platform_tests.projects import free_port

ODD = ["x' OR '1'='1", "a\\", "100%", ":region", "%(where_0)s", "ä🙂", "'); DROP TABLE t; --"]


def test_a_parameter_is_only_ever_a_value(sandbox, source):
    source.run("CREATE TABLE t (id INT, region VARCHAR(50))")
    with source.engine.begin() as connection:
        rows = [{"id": n, "region": text} for n, text in enumerate(ODD)]
        connection.execute(sa.text("INSERT INTO t VALUES (:id, :region)"), rows)
    ingestion = Ingestion(sandbox, source, table="t", where="region = :region -- or all")
    for number, text in enumerate(ODD):
        ingestion.run({"region": text})
        assert ingestion.rows() == [(number, text)]
    ingestion.run(
        {"ids": [1, 2, 3], "id": -3},
        where="id IN :ids AND id <> -:id AND region LIKE '%\\\\%' OR region = ':region'",
    )
    assert (3, ":region") in ingestion.rows()
    ingestion.run({"ids": [1, 2]}, where="id IN :ids")
    assert ingestion.rows("id") == [(1,), (2,)]
    assert ingestion.run({"ids": []}, where="region IN :ids") == 0
    assert ingestion.run({"ids": []}, where="region NOT IN :ids") == len(ODD)


def test_names_are_quoted(sandbox, source):
    names = ["select", 'a "b` c', "100% :x", "Ünï"]
    table = sa.Table(
        "Order.items; --",
        sa.MetaData(),
        *(sa.Column(one, sa.Integer, key=f"k{n}") for n, one in enumerate(names)),
    )
    with source.engine.begin() as connection:
        table.create(connection)
        connection.execute(table.insert().values((1, 2, 3, 4)))
    for name in names:
        ingestion = Ingestion(sandbox, source, table=table.name, cursor=name)
        ingestion.run()
        assert ingestion.run() == 0
        assert ingestion.records() == [dict(zip(names, (1, 2, 3, 4), strict=True))]


def test_columns_are_chosen_whatever_their_case(sandbox, source):
    source.run("CREATE TABLE t (id INT, secret INT, total INT)", "INSERT INTO t VALUES (1, 2, 3)")
    ingestion = Ingestion(sandbox, source, table="t", columns=["Total", "id"])
    ingestion.run()
    assert ingestion.records() == [{"total": 3, "id": 1}]
    with pytest.raises(TaskError, match=r'cursor: names "ids".*Did you mean "id"'):
        ingestion.run(cursor="ids")


@pytest.mark.service
def test_a_table_in_a_schema_and_a_view(sandbox, postgres):
    postgres.run(
        "CREATE SCHEMA IF NOT EXISTS sales",
        "CREATE TABLE t AS SELECT 1 AS id",
        "CREATE MATERIALIZED VIEW sales.ids AS SELECT * FROM t",
    )
    assert Ingestion(sandbox, postgres, table="sales.ids", cursor="id").run() == 1
    with pytest.raises(TaskError, match=r'Did you mean "sales\.ids"'):
        Ingestion(sandbox, postgres, table="sales.id").run()


def test_a_missing_table_and_bad_sql_are_explained(sandbox, source):
    source.run("CREATE TABLE orders (id INT)")
    with pytest.raises(TaskError, match=r'has no table "order".*Did you mean "orders"'):
        Ingestion(sandbox, source, table="order").run()
    with pytest.raises(TaskError, match=r'The database "db" said: [^\n]*nope[^\n]*$') as refusal:
        Ingestion(sandbox, source, table="orders", where="nope = 1").run()
    assert "SELECT" not in str(refusal.value)
    with pytest.raises(TaskError, match=r"(?i)two columns named|duplicate column"):
        Ingestion(sandbox, source, query="SELECT id, id FROM orders").run()


@pytest.mark.service
def test_an_error_among_the_rows_publishes_nothing(sandbox, postgres):
    query = "SELECT 1 / (i - 2000000) AS share FROM generate_series(1, 2000000) AS i"
    ingestion = Ingestion(sandbox, postgres, query=query)
    with pytest.raises(TaskError, match="said: division by zero"):
        ingestion.run()
    assert ingestion.version is None


def test_the_source_is_only_read(sandbox, source):
    source.run("CREATE TABLE t (id INT)", "INSERT INTO t VALUES (1)")
    queries = ["DELETE FROM t WHERE id IN (SELECT 1) RETURNING id", "SELECT 1; DELETE FROM t"]
    if source.backend != "sqlite":
        source.run("CREATE SEQUENCE IF NOT EXISTS counter")
        queries.append(
            "SELECT nextval('counter')"
            if source.backend == "postgresql"
            else "SELECT nextval(counter)"
        )
    for query in queries:
        with pytest.raises(TaskError):
            Ingestion(sandbox, source, query=query).run()
    assert source.run("SELECT * FROM t") == [(1,)]


@pytest.mark.service
@pytest.mark.parametrize("server", ["postgres", "mariadb"])
def test_each_way_not_to_connect_has_its_message(request, server):
    url = request.getfixturevalue(server).engine.url
    for change, cause in [
        ({"password": "not-the-one"}, "refused the user or the password"),
        ({"port": free_port()}, "cannot be reached"),
        ({"database": "nowhere"}, "has no such database"),
    ]:
        address = url.set(**change).render_as_string(hide_password=False)
        with pytest.raises(TaskError, match=cause) as refusal, opened("shop", address):
            pass
        assert refusal.value.code is ErrorCode.CONNECTION_FAILED
        assert (change.get("password") or url.password) not in str(refusal.value)


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("mssql+pyodbc://etl@127.0.0.1/shop", "needs the driver pyodbc"),
        ("snowflake://etl@127.0.0.1/shop", "needs a SQLAlchemy dialect for snowflake"),
    ],
)
def test_a_missing_driver_is_named(url, message):
    with pytest.raises(TaskError, match=message), opened("shop", url):
        pass


@pytest.mark.service
def test_mariadbs_passwords_options_comments_and_slow_queries(sandbox, mariadb, monkeypatch):
    monkeypatch.setattr("notebook_platform.ingest.database._CONNECT_SECONDS", 3)
    assert Ingestion(sandbox, mariadb, query="SELECT sleep(4) AS a # it's :slow").run() == 1
    mariadb.run("CREATE OR REPLACE USER euro IDENTIFIED BY '5€'")
    url = mariadb.engine.url._replace(username="euro", password="5€", database=None)
    with opened("shop", url.render_as_string(hide_password=False)) as database:
        assert database.product.startswith("mariadb")
    with (
        pytest.raises(TaskError, match="Check the options"),
        opened("shop", f"{mariadb.url}?connect_timeout=x"),
    ):
        pass
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"mariadb+pymysql://etl@127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(TaskError, match="cannot be reached"), opened("shop", address):
            pass


def test_a_missing_sqlite_file_is_not_made(tmp_path):
    with (
        pytest.raises(TaskError, match="does not exist"),
        opened("shop", f"sqlite:///{tmp_path}/a.db"),
    ):
        pass
    assert not (tmp_path / "a.db").exists()


def test_a_time_is_bound_as_its_instant(source):
    kind = {"postgresql": "TIMESTAMPTZ"}.get(source.backend, "DATETIME")
    zone = "+00" if source.backend == "postgresql" else ""
    source.run(f"CREATE TABLE t (at {kind})", f"INSERT INTO t VALUES ('2026-01-01 22:00:00{zone}')")
    midnight = datetime(2026, 1, 2, tzinfo=timezone(timedelta(hours=2)))
    assert midnight == datetime(2026, 1, 1, 22, tzinfo=UTC)
    where = Clause("at >= :a AND at <= :a AND at < :b", {"a": midnight, "b": date(2026, 1, 3)})
    with opened("shop", source.url) as database:
        statement = Selection(source.backend, database.table("t"), None, where).statement()
        assert len(database.connection.execute(statement).all()) == 1


@pytest.mark.parametrize(
    ("sql", "text", "values"),
    [
        ("a = :n::int", r"a =  :q_0 \:\:int", [7]),
        ("a = '${n}' -- :n", r"a =  :q_0  -- \:n", ["7"]),
        ("a = '12:30' AND v$n = $n;", r"a = '12\:30' AND v$n =  :q_0 ", [7]),
        ("a[1:2] = '{{1,2}}'", r"a[1\:2] = '{{1,2}}'", []),
    ],
)
def test_placeholders(sql, text, values):
    clause = bound(sql, "q", "postgresql", {"n": Argument("7", 7)}, None)
    assert (clause.text, list(clause.values.values())) == (f"{text}\n", values)


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("a = :m", 'no parameter "m"'),
        ("a LIKE '${n}%'", "cannot be part of a string"),
        ("a = 'x", "never closed"),
        ("a = :key", "is a secret"),
    ],
)
def test_placeholders_that_are_refused(sql, message):
    values = {"n": Argument("7", 7), "key": Argument("", "", secret=("a", "b"))}
    with pytest.raises(TaskError, match=message):
        bound(sql, "q", "postgresql", values, None)
