from datetime import UTC, date, datetime
from decimal import Decimal

import duckdb
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from notebook_platform.base.errors import TaskError
from notebook_platform.registry.scalars import Plain
from notebook_platform.registry.values import Argument, ValueType, typed_argument, untyped_argument
from notebook_platform.sql.parameters import bind, read_sql

PIECES = ["'", '"', "`", "\\", ";", "--", "/*", "*/", "$$", "$x", "${x}", ":x", "{{x}}", "\n", "\r"]
PIECES += [" ", "a", "E", "é", "\u00a0", "\u2019", ")", "?", "-", "DROP TABLE t"]
awkward = st.lists(st.sampled_from(PIECES), max_size=8).map("".join)


@pytest.fixture(scope="module")
def database():
    with duckdb.connect(config={"threads": 1}) as connection:
        connection.execute("CREATE SCHEMA shop; CREATE TABLE shop.sales_eu AS SELECT 7 AS n")
        yield connection


def bound(sql, **values):
    arguments = {
        name: value if isinstance(value, Argument) else untyped_argument(value)
        for name, value in values.items()
    }
    return bind(sql, arguments, lambda reference: Argument("it's", "it's"))


def row(database, sql, /, **values):
    (statement,) = bound(sql, **values)
    (only,) = database.execute(statement.text).fetchall()
    return only


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(value=awkward)
def test_any_text_comes_back_as_it_was_in_every_form(database, value):
    sql = """SELECT $x, :x, ${x}, {{x}}, '$x', '${x}', '<{{ x }}>', 'a''\\$x', [$x] -- it's $x
        /* $x /* nested ' */ $x */, $tag$ ' $tag$ || $x, E'\\'' || $x"""
    expected = (*[value] * 6, f"<{value}>", f"a'\\{value}", [value], f" ' {value}", f"'{value}")
    assert row(database, sql, x=value) == expected


@settings(derandomize=True, deadline=None, max_examples=800, database=None)
@given(before=awkward, after=awkward, value=awkward, marker=st.sampled_from(["$x", "'$x'", ":x"]))
@example(before="`", after="", value="`", marker="$x")
def test_no_value_turns_any_sql_into_another_statement(database, before, after, value, marker):
    try:
        statements = bound(f"SELECT {before}{marker}{after}", x=f"{value}; CALL injected(); --")
    except TaskError:
        return
    for statement in statements:
        try:
            parsed = database.extract_statements(statement.text)
        except duckdb.ParserException:
            continue
        assert duckdb.StatementType.CALL not in [one.type for one in parsed]


@pytest.mark.parametrize(
    ("value", "expression", "expected"),
    [
        (-1, "5-$x", 6),
        (Plain("1.10"), "$x", Decimal("1.10")),
        (Plain("00120"), "$x", "00120"),
        (typed_argument("-0.5", ValueType.DOUBLE), "1-$x", 1.5),
        (typed_argument("inf", ValueType.DOUBLE), "$x > 1e300", True),
        (True, "NOT :x", False),
        (None, "$x IS NULL", True),
        (typed_argument("2026-01-31", ValueType.DATE), "$x + 1", date(2026, 2, 1)),
        (typed_argument("2026-01-31", ValueType.DATE), "DATE '$x'", date(2026, 1, 31)),
        (
            typed_argument("2026-01-31T02:00+02:00", ValueType.TIMESTAMP),
            "$x",
            datetime(2026, 1, 31, tzinfo=UTC),
        ),
        (["a'", "b"], "'a''' IN $x", True),
        ({"k": "it's"}, "$x->>'k'", "it's"),
        (3, "(DATE '2026-01-01' + INTERVAL $x DAY)::DATE", date(2026, 1, 4)),
        ("7", ":x::INT", 7),
        (0, "{{tasks.a.values.b}} || '{{job.id}}'", "it'sit's"),
    ],
)
def test_values_keep_their_types(database, value, expression, expected):
    assert row(database, f"SELECT {expression}", x=value) == (expected,)


@pytest.mark.parametrize(
    "source",
    [
        "${database}.sales_eu",
        "$database.sales_$region",
        "`shop`.`sales_${region}`",
        'shop."sales_$region"',
        "IDENTIFIER(:database || '.sales_' || :region)",
        "identifier('${database}.sales_eu')",
    ],
)
def test_a_parameter_can_be_part_of_a_name(database, source):
    assert row(database, f"SELECT n FROM {source}", database="shop", region="eu") == (7,)


def test_duckdbs_own_colons_dollars_and_braces_stay():
    sql = "SELECT a::INT, b[1:n], b[:n], {'k':n}, k: 1, j->>'$.n', 'US$rate :x', '{{1}}', $$$x$$"
    assert bound(sql, x=1)[0].text == sql


def test_statements_are_split_outside_text_and_know_their_lines():
    statements = bound("-- a;\r\nSELECT ';';;\r\n\r\nSELECT 2; -- end")
    assert [(one.text, one.line) for one in statements] == [
        ("-- a;\nSELECT ';'", 2),
        ("SELECT 2", 4),
    ]


@pytest.mark.parametrize(
    ("sql", "value", "message"),
    [
        ("SELECT 1,\n$regoin", "eu", r'line 2: \$regoin has no value.*Did you mean "region"'),
        ("SELECT '$regoin'", "eu", "has no value"),
        ("SELECT '%${regoin}%'", "eu", "has no value"),
        ("SELECT :regoin", "eu", "has no value"),
        ("FROM t_$region", "x; DROP TABLE t", "cannot be a name"),
        ("FROM IDENTIFIER(:region)", "../a/b", "cannot be a name"),
        ("SELECT E'\\$region'", "'", "E'...' string"),
        ("SELECT $region", "a\0b", "NUL"),
        ("SELECT $region", Argument("", "", secret=("scope", "key")), "is a secret"),
        ("-- nothing\n;", "eu", "no statement"),
    ],
)
def test_mistakes_are_named(sql, value, message):
    with pytest.raises(TaskError, match=message):
        bound(sql, region=value)


def test_a_comment_that_is_never_closed_cannot_hide_statements(database):
    _, hidden = bound("SELECT 1; /* note; SELECT 2")
    with pytest.raises(duckdb.ParserException, match="unterminated"):
        database.execute(hidden.text)


def test_a_file_may_have_a_byte_order_mark_but_must_be_utf8(tmp_path):
    file = tmp_path / "a.sql"
    file.write_text("SELECT 'é'", "utf-8-sig")
    assert read_sql(file, "a.sql") == "SELECT 'é'"
    file.write_text("SELECT 'é'", "utf-16")
    with pytest.raises(TaskError, match=r"a\.sql: it is not UTF-8"):
        read_sql(file, "a.sql")
