import ast
import sys
import time
from pathlib import Path

import duckdb
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from notebook_platform.base import sql_lexer
from notebook_platform.base.sql_lexer import DUCKDB, SPARK

FRAGMENTS = [*"'\"`\\;$:{}+ \n\rEré", "--", "/*", "*/", "$$", "$a$", "${x}", "{{x}}", "BEGIN"]
sql_like = st.lists(st.sampled_from(FRAGMENTS), max_size=14).map("".join)
quick = settings(derandomize=True, max_examples=300, deadline=None, database=None)
each_dialect = pytest.mark.parametrize("dialect", [DUCKDB, SPARK], ids=["duckdb", "spark"])


@each_dialect
@quick
@given(text=sql_like | st.text())
def test_tokens_join_up_to_the_text_and_know_their_places(dialect, text):
    tokens = list(dialect.tokens(text))
    assert "".join(token.text for token in tokens) == text
    for token in tokens:
        assert text[token.start : token.end] == token.text
        assert token.line == text.count("\n", 0, token.start) + 1
    assert dialect.without_comments(text).count("\n") == text.count("\n")


@each_dialect
@pytest.mark.parametrize("opening", ["", "'", '"', "`", "E'", "/*", "$a$", "${", "{{", "--"])
def test_hostile_text_takes_linear_time(dialect, opening):
    # At this size, a pass over the rest of the text for each token would take many seconds.
    for repeated in ("''", "\\'", "``a", "/*", "${", "$a", "\\\n", "a", ";"):
        began = time.process_time()
        dialect.statements(opening + repeated * 20_000)
        assert time.process_time() - began < 1, repeated


# A value in each way of quoting it, and each kind of comment, around text that may break out.
FORMS = ["'{}'", "E'{}'", '1 AS "a{}"', "$${}$$", "$a${}$a$", "1 /*{}*/", "1 --{}\n"]
inside = st.lists(st.sampled_from([*"'\"\\;a \n", "''", "--", "/*", "*/", "$$"]), max_size=4)
query = st.builds(lambda form, parts: form.format("".join(parts)), st.sampled_from(FORMS), inside)


@quick
@given(st.lists(query, min_size=1, max_size=3))
def test_statements_are_those_that_duckdb_finds(queries):
    text = ";".join(f"SELECT {one}" for one in queries)
    try:
        expected = duckdb.extract_statements(text)
    except duckdb.ParserException:
        return
    found = ["".join(token.text for token in tokens) for tokens in DUCKDB.statements(text)]
    assert [len(duckdb.extract_statements(one)) for one in found] == [1] * len(expected)


@each_dialect
@pytest.mark.parametrize("rest", ["'a'' ; b", '"a ; b', "/* a /* b */ ; c"])
def test_what_is_never_closed_stays_for_the_engine_to_report(dialect, rest):
    *_, last = dialect.statements(f"SELECT 1;{rest}")
    assert [(token.kind, token.text) for token in last] == [("unclosed", rest)]


@each_dialect
def test_comments_are_blanked_out_but_not_inside_strings(dialect):
    assert dialect.without_comments("a/* b\n*/'--c' -- d\ne") == "a \n'--c'  \ne"


def test_an_old_python_with_only_its_standard_library_can_import_it():
    tree = ast.parse(Path(sql_lexer.__file__).read_text(), feature_version=(3, 9))
    imported = [node.module for node in tree.body if isinstance(node, ast.ImportFrom)]
    assert {name.partition(".")[0] for name in imported} <= sys.stdlib_module_names
