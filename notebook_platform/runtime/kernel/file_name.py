"""Lets a notebook's cells read `__file__`.

The name is not put among the globals. With it there, `multiprocessing` would run the notebook's
file in each spawned worker, and libraries such as python-dotenv would take the kernel for a
script.
"""

import ast
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from notebook_platform.runtime.syntax_trees import replace_nodes

_NAME = "__file__"


class FileNameTransformer:
    """Writes the notebook's path in place of each `__file__` that a cell reads."""

    def __init__(self, path: Path, names: Mapping[str, Any]) -> None:
        self._path = str(path)
        self._names = names

    def visit(self, tree: ast.AST) -> ast.AST:
        nodes = list(ast.walk(tree))
        uses = {node for node in nodes if isinstance(node, ast.Name) and node.id == _NAME}
        if not uses or _NAME in self._names or any(map(_binds, nodes)):
            return tree
        # `try: __file__` only asks whether this is a notebook.
        tried = (one for node in nodes if isinstance(node, ast.Try) for one in node.body)
        uses -= {one.value for one in tried if isinstance(one, ast.Expr)}
        replace_nodes(nodes, {use: ast.Constant(self._path) for use in uses})
        return tree


def _binds(node: ast.AST) -> bool:
    if isinstance(node, ast.Name):
        return node.id == _NAME and not isinstance(node.ctx, ast.Load)
    return isinstance(node, ast.arg) and node.arg == _NAME
