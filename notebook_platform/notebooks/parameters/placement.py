"""Decides after which cell each parameter is injected."""

import ast
import re
from collections.abc import Collection, Iterable

from notebook_platform.notebooks.analysis.api_usage import api_usage
from notebook_platform.notebooks.analysis.python_cells import (
    assignments,
    outer_statements,
    python_cells,
)
from notebook_platform.notebooks.formats.cells import (
    Notebook,
    code_text,
    language_of,
    parameter_cells,
)
from notebook_platform.notebooks.parameters.defaults import declared_defaults


def first_tagged_cell(notebook: Notebook) -> int:
    """Returns the number of the first `parameters` cell, or 0 for the notebook's start."""
    return min(parameter_cells(notebook), default=0)


def injection_points(notebook: Notebook, names: Iterable[str]) -> dict[int, list[str]]:
    """Returns the names to set after each cell, by the cell's number."""
    # A value follows every tagged cell that assigns its name, so that no cell sees the default.
    declared: dict[str, set[int]] = {}
    for default in declared_defaults(notebook):
        declared.setdefault(default.name, set()).add(default.cell)
    first = first_tagged_cell(notebook)
    found: dict[int, list[str]] = {}
    for name in names:
        for number in declared.get(name, (first,)):
            found.setdefault(number, []).append(name)
    return found


def defined_early(notebook: Notebook) -> set[str]:
    """Returns the imports, functions and classes that an injected variable would replace."""
    names = set()
    for statement in _early_statements(notebook):
        if isinstance(statement, ast.alias):
            names.add(statement.asname or statement.name.partition(".")[0])
        elif isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            names.add(statement.name)
    return names


def not_injected(notebook: Notebook, unasked: Collection[str]) -> set[str]:
    """Returns the system parameters that the code never names, or may have set itself."""
    # Python has them all from its start, so the injected cell is only a record of them.
    if language_of(notebook) != "python":
        return set()
    first = first_tagged_cell(notebook)
    if any(inclusion.cell <= first for inclusion in api_usage(notebook).inclusions):
        return set(unasked)
    code = code_text(notebook)
    assigned = {name for line in _early_statements(notebook) for name, _ in assignments(line)}
    return {name for name in unasked if name not in code or name in assigned}


def is_read(notebook: Notebook, name: str) -> bool:
    """Returns whether code may read a variable, rather than only name a widget by it."""
    return bool(re.search(rf"""(?<![\w'":.]){re.escape(name)}(?![\w'"])""", code_text(notebook)))


def _early_statements(notebook: Notebook) -> Iterable[ast.AST]:
    first = first_tagged_cell(notebook)
    early = (cell for cell in python_cells(notebook) if cell.number <= first)
    return (statement for cell in early for statement in outer_statements(cell.tree))
