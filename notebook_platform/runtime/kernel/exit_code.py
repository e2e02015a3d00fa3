"""Tells whether a notebook goes on to read `_exit_code`, and so handles a failing `!command`."""

import ast
import linecache
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from types import FunctionType
from typing import Any

NAME = "_exit_code"
_COMMANDS = ("system", "getoutput")
_WRAPPERS = ("time", "capture", "prun")
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


class Reader:
    """Looks through code for what comes first: a reading of the status, or the next command."""

    def __init__(self, to_python: Callable[[str], str], names: Mapping[str, Any]) -> None:
        self._to_python = to_python
        self._names = names

    def reads_first(self, places: Iterable[tuple[str, int]], later: Iterable[str]) -> bool:
        """`places` are the running Python sources, each with its line, innermost first."""
        code = chain(
            (node for source, line in places for node in _after(_parsed(source), line)),
            (_parsed(self._to_python(source)) for source in later),
        )
        return next((event for node in code for event in self._events(node)), False)

    def _events(self, node: ast.AST) -> Iterator[bool]:
        """Yields True for each reading and False for each command, in the order of the text."""
        match node:
            case ast.Call(
                ast.Attribute(attr="run_cell_magic"),
                [ast.Constant(magic), _, ast.Constant(str(body))],
            ) if magic in _WRAPPERS:
                yield from self._events(_parsed(self._to_python(body)))
            case ast.Call(ast.Attribute(ast.Call(ast.Name("get_ipython")), method), words) if (
                method in _COMMANDS
            ):
                yield any(NAME in ast.unparse(word) for word in words)
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                # Its commands run only once it is called.
                yield from filter(None, self._inner_events(node))
            case ast.Name(name, ast.Load()) if name == NAME or self._is_reader(name):
                yield True
            case ast.Constant(value) if value == NAME:
                yield True
            case _:
                yield from self._inner_events(node)

    def _inner_events(self, node: ast.AST) -> Iterator[bool]:
        for child in ast.iter_child_nodes(node):
            yield from self._events(child)

    def _is_reader(self, name: str) -> bool:
        """Returns whether a function of this name reads the status, and runs no command itself."""
        function = self._names.get(name)
        used = function.__code__.co_names if type(function) is FunctionType else ()
        return NAME in used and not set(_COMMANDS) & set(used)


def _parsed(source: str) -> ast.AST:
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError):
        return ast.Module([], [])


def _after(node: ast.AST, line: int) -> Iterator[ast.AST]:
    """Yields the code that may run after the statement on this line, within its function."""
    path = list(_path_to(node, line))
    if path and _wraps_a_cell(statement := path[-1][1][path[-1][2]]):
        # IPython keeps no text for the body of `%%time`, so the command's place in it is unknown.
        yield from [ast.Constant(NAME)] if NAME in ast.unparse(statement) else []
    for owner, block, at in reversed(path):
        yield from block[at + 1 :]
        if isinstance(owner, _FUNCTIONS):
            return
        if isinstance(owner, ast.While) and block is owner.body:
            yield owner.test
        if isinstance(owner, ast.Try) and block is not owner.finalbody:
            yield from [*(owner.orelse if block is owner.body else ()), *owner.finalbody]


def _path_to(owner: ast.AST, line: int) -> Iterator[tuple[ast.AST, list[Any], int]]:
    """Yields each block around the line, with its owner and the place in it, outermost first."""
    blocks = [getattr(owner, name, []) for name in ("body", "orelse", "finalbody")]
    blocks += [one.body for one in (*getattr(owner, "handlers", ()), *getattr(owner, "cases", ()))]
    for block in blocks:
        for at, statement in enumerate(block):
            if statement.lineno <= line <= statement.end_lineno:
                yield owner, block, at
                yield from _path_to(statement, line)
                return


def _wraps_a_cell(statement: ast.AST) -> bool:
    return ast.unparse(statement).startswith("get_ipython().run_cell_magic('time'")


def running_places(namespace: Mapping[str, Any]) -> list[tuple[str, int]]:
    """Returns the source and the line of each running frame of the notebook, innermost first."""
    return [
        ("".join(linecache.getlines(frame.f_code.co_filename)), line)
        for frame, line in traceback.walk_stack(sys._getframe())
        if frame.f_globals is namespace
    ]
