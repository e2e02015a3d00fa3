"""Lets a notebook's cells read `__file__`.

The name is not put among the globals. With it there, `multiprocessing` would run the notebook's
file in each spawned worker, and libraries such as python-dotenv would take the kernel for a
script.
"""

import ast
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from notebook_platform.runtime.syntax_trees import caught_by, replace_nodes, run_now

_NAME = "__file__"
_included: list[str] = []


@contextmanager
def including(path: str) -> Iterator[None]:
    """Makes `__file__` the file whose cells `%run` is running."""
    _included.append(path)
    try:
        yield
    finally:
        _included.pop()


class FileNameTransformer:
    """Writes the notebook's path in place of each `__file__` that a cell reads."""

    def __init__(self, path: Path, names: Mapping[str, Any]) -> None:
        self._path = str(path)
        self._names = names

    def visit(self, tree: ast.AST) -> ast.AST:
        nodes = list(ast.walk(tree))
        uses = {node for node in nodes if isinstance(node, ast.Name) and node.id == _NAME}
        if not uses or any(map(_binds, nodes)):
            return tree
        if _included:
            # IPython's own `%run` defines the name, so there a probe finds it.
            replace_nodes(nodes, {use: ast.Constant(_included[-1]) for use in uses})
        elif _NAME not in self._names:
            uses -= {one for node in nodes if isinstance(node, ast.Try) for one in _probes(node)}
            replace_nodes(nodes, {use: ast.Constant(self._path) for use in uses})
        return tree


def _probes(node: ast.Try) -> Iterator[ast.AST]:
    """Yields what is tried in order to learn whether this is a notebook."""
    if "NameError" in caught_by(node):
        yield from run_now(node.body)
    yield from (one.value for one in node.body if isinstance(one, ast.Expr))


def _binds(node: ast.AST) -> bool:
    if isinstance(node, ast.Name):
        return node.id == _NAME and not isinstance(node.ctx, ast.Load)
    return isinstance(node, ast.arg) and node.arg == _NAME
