"""Checks on a query's rows, with no run around them."""

from contextlib import closing
from functools import partial

import pytest

from notebook_platform.execution.secrets import without_secrets
from notebook_platform.outputs import tabular
from notebook_platform.outputs.checks import CELL_WIDTH, EXAMPLE_COLUMNS, EXAMPLE_ROWS, run_checks
from notebook_platform.registry.models.output_checks import Check

ORDERS = """
    FROM (VALUES (1, 10, 'a'), (2, -5, 'b'), (2, NULL, 'c'), (NULL, 7, NULL), (NULL, 8, 'c'))
    AS given(id, amount, "Ä ""b"" c")
"""
ODD = 'Ä "b" c'


def results(*checks, query=ORDERS, **options):
    with closing(tabular.connect(threads=1)) as connection:
        parsed = [Check.model_validate(check) for check in checks]
        return run_checks(connection, query, parsed, "Orders", **options)


@pytest.mark.parametrize(
    ("check", "failed"),
    [
        ({"not_null": "amount"}, 1),
        ({"not_null": ["ID", ODD]}, 2),
        ({"unique": "id"}, 2),
        ({"unique": [ODD, ODD]}, 2),
        ({"unique": ["id", ODD]}, 0),
        ({"expect": "amount >= 0"}, 2),
        ({"expect": "amount >= 0 OR amount IS NULL -- refunds aside"}, 1),
        ({"expect": "amount IS NULL OR amount <> 0"}, 0),
        ({"expect": "(SELECT sum(amount) FROM orders) = 20"}, 0),
        ({"expect": "coalesce(orders.id::VARCHAR, '') <> '$x; --'"}, 0),
    ],
)
def test_a_check_counts_the_rows_that_fail_it(check, failed):
    [result] = results(check)
    assert (result.passed, result.rows, result.failed_rows) == (not failed, 5, failed)
    assert len(result.examples) == failed


def test_min_rows_is_met_by_exactly_that_many():
    found = results({"min_rows": 0}, {"min_rows": 5}, {"min_rows": 6, "severity": "warn"})
    assert [one.state for one in found] == ["PASSED", "PASSED", "WARNING"]
    assert found[2].message == "It has 5 rows, which is too few."


def test_no_rows_fail_only_min_rows():
    checks = ({"not_null": "id"}, {"unique": "id"}, {"expect": "false"}, {"min_rows": 1})
    found = results(*checks, query=f"{ORDERS} WHERE false")
    assert [one.passed for one in found] == [True, True, True, False]


@pytest.mark.parametrize("rows", [0, 2])
def test_a_text_column_with_no_value_can_be_compared_with_anything(rows):
    conditions = ["a > 0 OR a IS NULL", "a > DATE '2026-01-01'", "a", "a LIKE 'x%'"]
    checks = [*({"expect": one} for one in conditions), {"not_null": "a"}, {"unique": "a"}]
    found = results(*checks, query=f"SELECT NULL::VARCHAR AS a, 'x' AS b FROM range({rows})")
    assert [one.failed_rows for one in found] == [0, rows, rows, rows, rows, 0]


def test_a_failure_shows_its_rows_with_the_checked_column_first_and_explains_null():
    [result] = results({"expect": "amount >= 0"})
    assert result.describe("Orders").splitlines() == [
        "Orders (expect: amount >= 0): 2 of 5 rows failed. For 1 it gives NULL. "
        "Allow that with OR ... IS NULL.",
        f"    amount=-5, id=2, {ODD}=b",
        f"    amount=NULL, id=2, {ODD}=c",
    ]


@pytest.mark.parametrize("check", [{"unique": "n"}, {"expect": "n > 9"}])
def test_examples_are_few_short_and_printable(check):
    wide = ", ".join(f"chr(27) || repeat('x', 500) AS c{number}" for number in range(20))
    [result] = results(check, query=f"SELECT {wide}, range % 7 AS n FROM range(2000)")
    assert result.message == "2,000 of 2,000 rows failed."
    assert [len(row) for row in result.examples] == [EXAMPLE_COLUMNS] * EXAMPLE_ROWS
    assert next(iter(result.examples[0])) == "n"
    assert result.examples[0]["c0"] == ("'\\x1b" + "x" * 500)[:CELL_WIDTH] + "..."


@pytest.mark.parametrize(
    ("check", "words"),
    [
        ({"not_null": "amuont"}, 'no column "amuont". Did you mean "amount"?'),
        ({"unique": ["id", "id) FROM t; --"]}, "There is no column"),
        ({"expect": "amuont > 0"}, 'no column "amuont". Did you mean "amount"?'),
        ({"expect": "amount"}, "It gives INTEGER"),
        ({"expect": "COLUMNS(*) IS NULL"}, "not one true or false"),
        ({"expect": "sum(amount) > 0"}, "(SELECT sum(amount) FROM Orders) > 0"),
        ({"expect": "id > lag(id) OVER ()"}, "about one row"),
        ({"expect": "id IN (FROM customers)"}, "Orders, and not customers"),
        ({"expect": "false) OR (true"}, "not one SQL condition"),
        ({"expect": "nothing(id)"}, "nothing does not exist"),
        ({"expect": '"Ä ""b"" c"::INT > 0'}, "Could not convert string 'a'"),
    ],
)
def test_a_check_that_cannot_run_fails_with_the_cause_and_the_others_still_run(check, words):
    before, result, after = results({"min_rows": 1}, check, {"not_null": "amount"})
    assert (result.passed, result.rows) == (False, None)
    assert words in result.message
    assert "FILTER" not in result.message
    assert (before.passed, after.failed_rows) == (True, 1)


def test_secrets_show_neither_in_examples_nor_in_errors_even_where_a_cell_is_cut(sandbox):
    sandbox.write("platform.yaml", "secrets: {s: {long: the-secret-value, short: pin}}")
    query = (
        f"SELECT 'the-secret-value' AS a, 'pin' AS b, repeat('x', {CELL_WIDTH - 5}) || a AS c, 1 n"
    )
    mask = partial(without_secrets, sandbox.project)
    shown, broken = results({"expect": "n < 0"}, {"expect": "a::INT > 0"}, query=query, mask=mask)
    [row] = shown.examples
    assert (row["a"], row["b"], row["c"].lstrip("x")) == ("[REDACTED]", "[REDACTED]", "[REDA...")
    assert "'[REDACTED]'" in broken.message
