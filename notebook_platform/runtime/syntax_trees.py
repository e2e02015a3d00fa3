"""Reads and edits syntax trees without recursion, which a long expression would overflow."""

import ast
from collections.abc import Iterable, Iterator, Mapping
from typing import Any


def replace_nodes(parents: Iterable[ast.AST], replacements: Mapping[Any, ast.AST]) -> None:
    """Puts new nodes in the place of some children of these nodes. One may hold the old node."""
    for old, new in replacements.items():
        ast.fix_missing_locations(ast.copy_location(new, old))
    for parent in parents:
        for name, child in ast.iter_fields(parent):
            if isinstance(child, list):
                child[:] = [replacements.get(one, one) for one in child]
            elif isinstance(child, ast.AST) and child in replacements:
                setattr(parent, name, replacements[child])


def caught_by(node: ast.Try) -> set[str]:
    """Returns the names of the exceptions after which the code goes on."""
    going_on = [one for one in node.handlers if not isinstance(one.body[-1], ast.Raise)]
    kinds = (ast.walk(one.type or ast.Name("BaseException")) for one in going_on)
    return {kind.id for parts in kinds for kind in parts if isinstance(kind, ast.Name)}


def run_now(statements: list[ast.stmt]) -> Iterator[ast.AST]:
    """Yields the nodes of a block, without those of the functions that it defines."""
    waiting: list[ast.AST] = [*statements]
    while waiting:
        node = waiting.pop()
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
            yield node
            waiting += ast.iter_child_nodes(node)
