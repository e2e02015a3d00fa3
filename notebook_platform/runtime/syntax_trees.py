"""Edits syntax trees without recursion, which a long expression would overflow."""

import ast
from collections.abc import Iterable, Mapping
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
