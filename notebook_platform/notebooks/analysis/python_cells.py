"""Parses a notebook's Python cells, and reads their syntax trees."""

import ast
import re
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from notebook_platform.notebooks.formats.cells import (
    PARAMETERS_TAG,
    Notebook,
    authored_code,
    has_tag,
    language_of,
)
from notebook_platform.runtime.kernel.magic_syntax import (
    CELL_MAGICS,
    PYTHON_MAGICS,
    join_run_lines,
    leading_magic,
)

_WRAPPER = re.compile(r"\A\s*%%(?:time|timeit|capture|prun)\b.*")
_LINE_MAGIC = re.compile(r"(?m)^([ \t]*)(?:%(\w+)[ \t]*|!(?!=))(.*)(?<!\\)$")
_MAGIC_LINE = re.compile(r"(?m)^([ \t]*(?:[\w, ]+= *)?)(?:%[A-Za-z]|!(?!=)).*(?<!\\)$")
_CELL_HEADER = re.compile(r"(?m)^[ \t]*(?:%%(?:time|capture|prun)\b.*|%(?:python|py)[ \t]*$)")
MAGIC_MARK = "__magic__"
NOT_LITERAL: Any = object()


@dataclass(frozen=True)
class PythonCell:
    number: int
    source: str
    tree: ast.Module
    """A cached tree in which magics are calls on `get_ipython()`. Invalid Python has no nodes."""
    is_parameters: bool

    @property
    def body(self) -> str:
        """The source without a cell magic, such as `%%time`, that only wraps it."""
        return _WRAPPER.sub("", self.source)


def python_cells(notebook: Notebook) -> Iterator[PythonCell]:
    """Yields the author's cells that hold Python, in order."""
    if language_of(notebook) != "python":
        return
    for number, cell in authored_code(notebook):
        magic, rest = leading_magic(cell["source"])
        if magic in CELL_MAGICS - PYTHON_MAGICS:
            continue
        source = rest if magic in PYTHON_MAGICS else join_run_lines(cell["source"])
        tree = parse_python(_WRAPPER.sub("", source))
        yield PythonCell(number, source, tree, has_tag(cell, PARAMETERS_TAG))


def parse_python(source: str) -> ast.Module:
    return _translated(source)[1] or ast.Module(body=[], type_ignores=[])


def as_python(source: str) -> str:
    """Returns the source with its magics as calls on `get_ipython()`, whether or not it parses."""
    return _translated(source)[0]


@lru_cache(maxsize=512)
def _translated(source: str) -> tuple[str, ast.Module | None]:
    # Importing IPython takes longer than checking a project, so it is kept for the hard cases.
    if tree := _parsed(source):
        return source, tree
    if tree := _parsed(python := _LINE_MAGIC.sub(_as_call, source)):
        return python, tree
    from IPython.core.inputtransformer2 import TransformerManager

    with suppress(SyntaxError, RuntimeError, IndexError):
        python = TransformerManager().transform_cell(source)
    return python, _parsed(python)


def aligned_tree(source: str) -> ast.Module | None:
    """Returns a tree whose statements start where they do in the source, if one can be made."""
    masked = _MAGIC_LINE.sub(rf"\1{MAGIC_MARK}", _CELL_HEADER.sub("", source, count=1))
    return _parsed(source) or _parsed(masked)


def parse_expression(source: str) -> ast.expr | None:
    body = parse_python(source).body
    return body[0].value if body and isinstance(body[0], ast.Expr) else None


def _as_call(found: re.Match[str]) -> str:
    indent, magic, line = found.groups()
    call = f"run_line_magic({magic!r}, {line!r})" if magic else f"system({line!r})"
    return f"{indent}get_ipython().{call}"


def _parsed(source: str) -> ast.Module | None:
    try:
        # The kernel reports the author's odd escapes when the cell runs.
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def literal(node: ast.AST | None) -> Any:
    """Returns the value of a literal expression, else `NOT_LITERAL`."""
    if not isinstance(node, ast.expr):
        return NOT_LITERAL
    try:
        return ast.literal_eval(node)
    except (ValueError, TypeError, OverflowError, RecursionError):
        return NOT_LITERAL


def dotted_name(node: ast.AST) -> str:
    """Returns `a.b.c` for a chain of attributes, or `.b.c` if it does not start with a name."""
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    return ".".join([node.id if isinstance(node, ast.Name) else "", *reversed(parts)])


def argument(call: ast.Call, position: int, *keywords: str) -> ast.expr | None:
    if position < len(call.args):
        return call.args[position]
    return next((given.value for given in call.keywords if given.arg in keywords), None)


def text_argument(call: ast.Call, position: int, *keywords: str) -> str | None:
    """Returns an argument's value if it is written as a string literal."""
    value = literal(argument(call, position, *keywords))
    return value if isinstance(value, str) else None


def outer_statements(node: ast.AST) -> Iterator[ast.AST]:
    """Yields the statements of the notebook's own scope, however deep in `if` or `try`."""
    # Each elif is one level deeper, so a long chain of them is too deep to recurse into.
    waiting = [*ast.iter_child_nodes(node)][::-1]
    while waiting:
        if not isinstance(child := waiting.pop(), ast.expr):
            yield child
            if not isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                waiting += [*ast.iter_child_nodes(child)][::-1]


def assignments(statement: ast.AST) -> Iterator[tuple[str, ast.expr | None]]:
    """Yields each name that a statement assigns, with its expression where that can be told."""
    if isinstance(statement, ast.AnnAssign) and isinstance(statement.target, ast.Name):
        yield statement.target.id, statement.value
    elif isinstance(statement, ast.Assign):
        for target in statement.targets:
            yield from _unpacked(target, statement.value)


def _unpacked(target: ast.expr, value: ast.expr | None) -> Iterator[tuple[str, ast.expr | None]]:
    if isinstance(target, ast.Name):
        yield target.id, value
    elif isinstance(target, ast.Tuple | ast.List):
        values = value.elts if isinstance(value, ast.Tuple | ast.List) else []
        paired = len(values) == len(target.elts)
        for at, part in enumerate(target.elts):
            yield from _unpacked(part, values[at] if paired else None)
