"""Tells, without running it, whether code reads an output as a table.

SQL and Spark open every output whose name is a word of a statement, although the word may name a
column, a file or another database's table.
"""

import ast
import re
from collections.abc import Collection, Iterator
from enum import Enum, auto

from notebook_platform.base.sql_lexer import SPARK, Dialect
from notebook_platform.registry.models.outputs import Output
from notebook_platform.registry.project import Project
from notebook_platform.validation.output_code import method_name
from notebook_platform.validation.whole_code import WholeCode

_COMPUTED = "nbp_computed"
_BEFORE_TABLES = {"from", "join", "table", "pivot", "unpivot", "summarize", "describe", "using"}
_BEFORE_COLUMNS = {"select", "where", "by", "having", "qualify", "with", "set", "values"}
_TAKES_A_TABLE = {"table", "tableExists", "read_table"}
_COMPUTES_A_NAME = {_COMPUTED, "identifier", "query_table", "query"}
_PLACEHOLDER = re.compile(r"\$?\{+[^{}]*\}+|\$\w+|%s")


class Use(Enum):
    TABLE = auto()
    UNKNOWN = auto()
    OTHER = auto()


def use_of(output: Output, code: WholeCode, project: Project) -> Use:
    """Returns what the output's name stands for in the code."""
    names = {name.lower() for name in output.names}
    texts = list(_texts(code))
    views = {
        name.lower()
        for block in code.blocks
        for name in re.findall(r"""(?i)temp(?:orary)? ?(?:view|table)[ ("']+(\w+)""", block.source)
    }
    environments = project.platform.environments.items()
    ours = {
        _COMPUTED,
        "main",
        "memory",
        *(one.database_for(key).lower() for key, one in environments),
    }
    uses = {use for text, dialect in texts for use in _uses(text, dialect, names, views, ours)}
    if Use.TABLE in uses:
        return Use.TABLE
    return Use.OTHER if uses == {Use.OTHER} and code.is_complete else Use.UNKNOWN


def _texts(code: WholeCode) -> Iterator[tuple[str, Dialect]]:
    """Yields each text that may be SQL. A call that takes a table's name is given as SQL too."""
    for block in code.blocks:
        if block.tree is None:
            yield block.source, block.dialect
            continue
        nodes = list(ast.walk(block.tree))
        unread = {node.value for node in nodes if isinstance(node, ast.Expr)}
        for node in nodes:
            if isinstance(node, ast.Call) and method_name(node) in _TAKES_A_TABLE and node.args:
                yield f"FROM {_text(node.args[0])}", SPARK
            elif isinstance(node, ast.Constant | ast.JoinedStr) and node not in unread:
                unread.update(ast.iter_child_nodes(node))  # type: ignore[arg-type]
                # A text that stops after FROM is completed with +.
                yield f"{_text(node)} {_COMPUTED}", SPARK


def _text(node: ast.expr) -> str:
    if isinstance(node, ast.JoinedStr):
        return "".join(map(_text, node.values))
    return str(node.value) if isinstance(node, ast.Constant) else _COMPUTED


def _uses(
    text: str, dialect: Dialect, names: set[str], views: set[str], databases: Collection[str]
) -> Iterator[Use]:
    tokens = dialect.tokens(_PLACEHOLDER.sub(_COMPUTED, text))
    words = ["", "", *(one.text.lower().strip('"`') for one in tokens if not one.is_blank), "", ""]
    # Whether each open parenthesis is, by now, in a clause that lists tables.
    lists_tables = [False]
    for at in range(2, len(words) - 2):
        qualifier, before, word, after, then = words[at - 2 : at + 3]
        if word == "(":
            lists_tables.append(lists_tables[-1] and before in (*_BEFORE_TABLES, ",", "("))
        elif word == ")" and len(lists_tables) > 1:
            lists_tables.pop()
        elif word in _BEFORE_TABLES or word in _BEFORE_COLUMNS:
            lists_tables[-1] = word in _BEFORE_TABLES
        is_table = lists_tables[-1] and after != "."
        if before == ".":
            is_table &= qualifier in databases
        else:
            is_table &= before in (*_BEFORE_TABLES, ",", "(") and word not in views
        if word in names:
            if (after, then) == ("as", "(") and not _is_read_inside(word, words[at + 2 :]):
                # From here on, the name means this common table expression.
                views = views | {word}
            yield Use.TABLE if is_table else Use.OTHER
        elif is_table and (word in _COMPUTES_A_NAME or _COMPUTED in word):
            yield Use.UNKNOWN
        elif names.intersection(re.findall(r"\w+", word)):
            yield Use.OTHER


def _is_read_inside(name: str, words: list[str]) -> bool:
    """Returns whether the parenthesis that the words start with selects from the name."""
    depth = 0
    for at, word in enumerate(words):
        depth += {"(": 1, ")": -1}.get(word, 0)
        if not depth:
            break
        if word == name and words[at - 1] in _BEFORE_TABLES:
            return True
    return False
