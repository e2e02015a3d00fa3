import duckdb
import pytest

from notebook_platform.registry.values import Argument
from notebook_platform.sql.dialect import from_databricks
from notebook_platform.sql.parameters import bind


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ('"name"', "name"),
        ("`name`", "column"),
        ("'a''b' || " + '"c""d"', "a'bc\"d"),
        ('"it\'s"', "it's"),
        (r"'it\'s; \"so\"'", 'it\'s; "so"'),
        (r"regexp_extract('a12', '\\d+')", "12"),
        (r"r'\d' || R" + '"\\"', "\\d\\"),
        (r"'a\tb\u00e9\101\ud83d\ude00\q'", "a\tbéA\U0001f600q"),
        ("/* it's */ \"a\" -- \"b\n || 'c'", "ac"),
        ('"${who}!"', "o'\\n!"),
        (r"""/* a /* b */ it's */ "c" """, "c"),
        ("1 -- a \\\n + 1\n", 1),
    ],
)
def test_databricks_strings_keep_their_meaning_in_duckdb(expression, value):
    sql = from_databricks(f"SELECT {expression} FROM (SELECT 'column' AS name)")
    [statement] = bind(sql, {"who": Argument("o'\\n", "o'\\n")}, pytest.fail)
    with duckdb.connect() as connection:
        assert connection.execute(statement.text).fetchall() == [(value,)]
