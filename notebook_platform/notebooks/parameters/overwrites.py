"""Finds where a notebook would replace a parameter's value with a literal of its own."""

import ast
from collections.abc import Collection, Iterator
from itertools import takewhile

from notebook_platform.notebooks.analysis.api_usage import ApiUsage, api_usage
from notebook_platform.notebooks.analysis.python_cells import (
    NOT_LITERAL,
    assignments,
    dotted_name,
    literal,
    python_cells,
)
from notebook_platform.notebooks.formats.cells import (
    Notebook,
    authored_code,
    language_of,
    parameter_cells,
)
from notebook_platform.notebooks.parameters.defaults import declared_defaults, foreign_assignments
from notebook_platform.notebooks.parameters.placement import first_tagged_cell

# A call of one of these on literals is as fixed as a literal.
_CONSTRUCTORS = {"date", "datetime", "Timestamp", "Path", "Decimal", "fromisoformat", "to_datetime"}


def overwrites(notebook: Notebook, names: Collection[str]) -> dict[str, int]:
    """Maps each overwritten name to the first cell that always replaces it with a literal."""
    if not names:
        return {}
    if language_of(notebook) != "python":
        return _foreign_overwrites(notebook, names)
    steps = [
        (cell.number, statement)
        for cell in python_cells(notebook)
        for statement in _unconditional(cell.tree.body)
    ]
    # A value that no tagged cell declares is injected after the first of them.
    start = first_tagged_cell(notebook)
    injected_after = {default.name: default.cell for default in declared_defaults(notebook)}
    fixed: dict[str, list[int]] = {}
    for at, (cell, statement) in enumerate(steps):
        for name, value in assignments(statement):
            if name in names and cell > injected_after.get(name, start) and _is_fixed(value):
                fixed.setdefault(name, []).append(at)
    statements = [statement for _, statement in steps]
    found = {}
    for name, places in fixed.items():
        lost = (at for at in places if _loses_value(notebook, name, statements, at))
        if (first := next(lost, None)) is not None:
            found[name] = steps[first][0]
    return found


def _unconditional(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """Yields the statements that run whatever the parameters are."""
    for statement in body:
        match statement:
            case ast.With() | ast.If(test=ast.Compare(left=ast.Name("__name__"), ops=[ast.Eq()])):
                yield from _unconditional(statement.body)
            case ast.Try():
                # Past its first statement that can raise, the body may be a fallback's test.
                assigning = takewhile(_assigns_literal, statement.body)
                yield from (*assigning, statement, *_unconditional(statement.finalbody))
            case _:
                yield statement


def _assigns_literal(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Assign) and _is_fixed(statement.value)


def _is_fixed(value: ast.expr | None) -> bool:
    if isinstance(value, ast.JoinedStr):
        return all(isinstance(part, ast.Constant) for part in value.values)
    if isinstance(value, ast.BinOp):
        parts = (part for part in ast.walk(value) if isinstance(part, ast.expr))
        return all(isinstance(part, ast.BinOp | ast.UnaryOp | ast.Constant) for part in parts)
    if isinstance(value, ast.Call) and dotted_name(value.func).split(".")[-1] in _CONSTRUCTORS:
        given = [*value.args, *(keyword.value for keyword in value.keywords)]
        return bool(given) and all(literal(part) is not NOT_LITERAL for part in given)
    return literal(value) is not NOT_LITERAL


def _loses_value(notebook: Notebook, name: str, statements: list[ast.stmt], at: int) -> bool:
    before, after = statements[:at], statements[at + 1 :]
    if _reads_variable(before, name) and not _reads_variable(after, name):
        return False
    if _reads_widget(after, name):
        return False
    came_from_widget = any(
        _reads_widget([statement], name)
        for statement in before
        if name in dict(assignments(statement))
    )
    # A notebook that takes the value as a widget may use the variable's name for something else.
    reads = api_usage(notebook).widget_reads
    return came_from_widget or not any(read.name == name for read in reads)


def _reads_variable(statements: list[ast.stmt], name: str) -> bool:
    return any(
        isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Load)
        for statement in statements
        for node in ast.walk(statement)
    )


def _reads_widget(statements: list[ast.stmt], name: str) -> bool:
    usage = ApiUsage()
    usage.add_python(ast.Module(body=statements, type_ignores=[]), 0)
    return any(read.name in (name, None) for read in usage.widget_reads)


def _foreign_overwrites(notebook: Notebook, names: Collection[str]) -> dict[str, int]:
    found: dict[str, int] = {}
    tagged = parameter_cells(notebook)
    for number, cell in authored_code(notebook):
        for name, value in foreign_assignments(cell["source"]):
            if number in tagged:
                found.pop(name, None)
            elif name in names and value not in (NOT_LITERAL, None):
                found.setdefault(name, number)
    return found
