"""SQL reads a CSV file by the rules of an output, and its task's own output only on use."""

from contextlib import closing

import pytest

from notebook_platform.base.errors import TaskError
from notebook_platform.outputs.reader import Tables
from notebook_platform.sql.session import SqlSession
from notebook_platform_tests.outputs.publishers import publish


@pytest.fixture
def run(catalog, sandbox, tmp_path):
    sandbox.write("rates.csv", "Rates\n\ncode;rate\n7E2;1,5\n")

    def run(*statements, tables=None):
        tables = tables or Tables(catalog.environment)
        with closing(SqlSession(tables, tmp_path / "spill", threads=1)) as session:
            session.attach(statements)
            return [session.execute(statement, 100) for statement in statements][-1].rows

    return run


@pytest.mark.parametrize(
    "sql",
    [
        "FROM 'rates.csv'",
        'FROM "rates.csv"',
        "FROM rates.csv",
        "FROM 'ra*.csv'",
        "SELECT rates.code, /* å 'rates.csv' */ rates.rate FROM 'rates.csv'",
        "SELECT r.code, s.rate FROM 'rates.csv' r JOIN 'rates.csv' AS s USING (code)",
        "SELECT (SELECT code FROM 'rates.csv'), rate FROM range(1), r: 'rates.csv'",
        "WITH r AS (FROM 'rates.csv') FROM r",
        "CREATE TABLE t AS FROM 'rates.csv'; FROM t",
        "CREATE VIEW t AS FROM 'rates.csv'; FROM t",
        "CREATE TABLE t (c TEXT, r DOUBLE); INSERT INTO t FROM 'rates.csv'; FROM t",
        "BEGIN; FROM 'rates.csv'; ROLLBACK; FROM 'rates.csv'",
        "PIVOT 'rates.csv' ON code = '' USING max(rate) GROUP BY code",
    ],
)
def test_a_file_is_read_as_an_output_wherever_it_is_a_table(run, sql):
    assert run(*sql.split("; ")) == [["7E2", 1.5]]


def test_a_path_that_is_no_table_keeps_its_meaning(sandbox, run):
    sandbox.write("codes.csv", "code\n7E2\n")
    assert run("SELECT 'codes.csv', 'a' IS DISTINCT FROM 'codes.csv'") == [["codes.csv", True]]
    assert run("FROM read_csv('codes.csv')") == [[700]]
    assert run("CREATE TABLE t (n DOUBLE)", "COPY t FROM 'codes.csv' (HEADER)", "FROM t") == [[700]]
    assert run("DESCRIBE 'codes.csv'")[0][:2] == ["code", "VARCHAR"]
    with pytest.raises(TaskError, match=r"missing\.csv"):
        run("FROM 'missing.csv'")


def test_a_file_is_read_as_the_statement_before_left_it(run, tmp_path):
    def write(value):
        return f"COPY (SELECT '{value}' AS code) TO '{tmp_path}/out.csv'"

    source = f"FROM '{tmp_path}/out.csv'"
    assert run(write(1), source, write("7E2"), source) == [["7E2"]]
    assert run(write(1), f"CREATE VIEW v AS {source}", write("7E2"), "FROM v") == [["7E2"]]
    with pytest.raises(TaskError, match="day or the month"):
        run(write(1), f"CREATE VIEW v AS {source}", write("01/02/2026"), "FROM v")


def test_the_files_of_a_glob_share_their_types(sandbox, run):
    sandbox.write("in/month=01/n=1/a.csv", "code,qty\n1.50,\n")
    sandbox.write("in/month=02/n=2/a.csv", "QTY;Code;new\n4;007;x\n")
    rows = run("SELECT code, qty, new, month, n FROM 'in/**/*.csv' ORDER BY n")
    assert rows == [["1.50", None, None, "01", 1], ["007", 4, "x", "02", 2]]


def test_an_unclear_file_is_refused_with_read_csv_as_the_remedy(sandbox, run):
    sandbox.write("due.csv", "due\n01/02/2026\n")
    with pytest.raises(TaskError, match=r"due.csv: .*'01/02/2026'.*read_csv\('due.csv'") as caught:
        run("FROM 'due.csv'")
    assert "csv:" not in str(caught.value).replace("due.csv:", "")
    assert run("FROM read_csv('due.csv', dateformat = '%d/%m/%Y')") == [["2026-02-01"]]


@pytest.mark.parametrize(
    ("sql", "rows", "is_read"),
    [
        ("SELECT 1 AS orders", [[1]], False),
        ("FROM 'orders.csv'", [[9]], False),
        ("WITH orders AS (SELECT 1) FROM orders", [[1]], False),
        ("CREATE TABLE orders AS SELECT 1; FROM orders", [[1]], False),
        ("FROM ORDERS", [[5]], True),
        ("BEGIN; CREATE TABLE t AS FROM main.orders; FROM t", [[5]], True),
        ("FROM mine", [[5]], True),
        ("CREATE TABLE IF NOT EXISTS orders (n BIGINT); FROM orders", [[5]], True),
        ("SELECT count(*) FROM information_schema.tables WHERE table_name = 'orders'", [[1]], True),
    ],
)
def test_a_tasks_own_output_is_read_only_when_used(catalog, sandbox, run, sql, rows, is_read):
    publish(catalog, [5])
    sandbox.write("orders.csv", "n\n9\n")
    tables, calls = Tables(catalog.environment, aliases={"mine": "orders"}), []
    tables.own["orders"] = lambda: calls.append(1) or catalog.current("orders")
    assert (run(*sql.split("; "), tables=tables), bool(calls)) == (rows, is_read)
