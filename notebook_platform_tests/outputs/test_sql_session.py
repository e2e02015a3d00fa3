import json
from contextlib import closing

import pyarrow.parquet as pq
import pytest

from notebook_platform.base.errors import TaskError
from notebook_platform.outputs.reader import Tables
from notebook_platform.sql.results import task_output
from notebook_platform.sql.session import SqlSession
from notebook_platform_tests.outputs.publishers import catalog_of, publish


@pytest.fixture
def run(catalog, tmp_path):
    def run(*statements, max_rows=1000, save_to=None, tables=None, **settings):
        tables = tables or Tables(catalog.environment)
        with closing(SqlSession(tables, tmp_path / "spill", threads=1, **settings)) as session:
            session.attach(statements)
            for statement in statements[:-1]:
                session.execute(statement, 1)
            return task_output(session.execute(statements[-1], max_rows, save_to), max_rows)

    return run


def test_outputs_are_tables_in_any_case_and_in_the_database(sandbox, run):
    sandbox.write("platform.yaml", "environments: {prod: {database: Shop}}")
    catalog = catalog_of(sandbox)
    publish(catalog, [1, 2])
    sql = "SELECT sum(a.n * b.n) AS total FROM ORDERS a, shop.orders b"
    assert run(sql, tables=Tables(catalog.environment))["first_row"] == {"total": 9}
    assert run("SHOW TABLES", tables=Tables(catalog.environment))["rows"] == [{"name": "orders"}]


def test_a_table_that_is_missing_or_not_a_table_is_explained(catalog, run):
    publish(catalog, [1])
    publish(catalog, {"model.pkl": "x"}, name="Model")
    with pytest.raises(TaskError, match=r'no table "ordres".*"default".*Did you mean "orders"'):
        run("FROM main.ordres")
    with pytest.raises(TaskError, match="not a table"):
        run("FROM model")
    assert run("SELECT n AS model FROM orders")["rows"] == [{"model": 1}]


@pytest.mark.parametrize("statement", ["INSERT INTO orders VALUES (2)", "DELETE FROM orders"])
def test_an_output_cannot_be_changed_in_place(catalog, run, statement):
    publish(catalog, [1])
    with pytest.raises(TaskError):
        run(statement)


def test_a_query_before_the_last_statement_runs_to_its_end(run):
    check = "SELECT CASE WHEN range = 9999 THEN error('bad row') END FROM range(10000)"
    with pytest.raises(TaskError, match="bad row"):
        run(check, "SELECT 1")


def test_every_type_becomes_exact_json(run):
    row = run(
        """SELECT 1 a, 2 a, 2.50 price, 12345678901234567.891 wide, 2::DECIMAL(9, 0) whole,
        'nan'::DOUBLE nan, DATE '2026-01-31' AS day, TIMESTAMPTZ '2026-01-31 00:00Z' moment,
        [{k: NULL}] nested, 'ab'::BLOB bytes, 9007199254740993::HUGEINT huge""",
        zone="Europe/Helsinki",
    )["first_row"]
    assert json.loads(json.dumps(row, allow_nan=False)) == {
        "a": 1,
        "a_1": 2,
        "price": 2.5,
        "wide": "12345678901234567.891",
        "whole": 2,
        "nan": "nan",
        "day": "2026-01-31",
        "moment": "2026-01-31T02:00:00+02:00",
        "nested": [{"k": None}],
        "bytes": "6162",
        "huge": 9007199254740993,
    }


def test_rows_past_a_limit_are_withheld_rather_than_cut(run):
    assert len(run("FROM range(3)", max_rows=3)["rows"]) == 3
    output = run("FROM range(4) ORDER BY 1 DESC", max_rows=3)
    assert ("rows" in output, output["first_row"], output["row_count"]) == (False, {"range": 3}, 4)
    assert "4 rows, and max_rows is 3" in output["unavailable"]["rows"]
    assert run("SELECT repeat('x', 600000) FROM range(2)")["unavailable"].keys() == {"rows"}


def test_an_empty_result_and_a_last_statement_that_is_no_query_say_so(run):
    output = run("SELECT 1 AS n WHERE false")
    assert (output["rows"], output["row_count"]) == ([], 0)
    assert "no rows" in output["unavailable"]["first_row"]
    assert "not a query" in run("CREATE TABLE t AS SELECT 1")["unavailable"]["rows"]
    assert run('SELECT 5 AS "Count"')["first_row"] == {"Count": 5}


@pytest.mark.parametrize(
    "sql", ["PIVOT (SELECT 1 k, 2 v) ON k USING sum(v)", "DESCRIBE SELECT 1", "EXPLAIN SELECT 1"]
)
def test_other_statements_that_give_rows_are_queries(run, sql):
    assert run(sql)["row_count"] == 1


def test_a_saved_result_is_whole_exact_and_the_same_as_the_rows(run, tmp_path):
    (location := tmp_path / "location").mkdir()
    sql = "SELECT random() r, sum(9007199254740993) s, 1 s FROM range(5000) GROUP BY range"
    output = run(sql, max_rows=10, save_to=location)
    saved = pq.read_table(location).to_pylist()
    assert (len(saved), saved[0], saved[0]["s"]) == (5000, output["first_row"], 9007199254740993)


def test_relative_paths_start_at_the_project(sandbox, run):
    sandbox.write("data/a.csv", "n\n4\n")
    assert run("FROM 'data/a.csv'")["rows"] == [{"n": 4}]
