"""Reads the names, defaults and types that a notebook's `parameters` cells declare."""

import ast
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

from notebook_platform.notebooks.analysis.python_cells import (
    NOT_LITERAL,
    assignments,
    dotted_name,
    literal,
    outer_statements,
    parse_expression,
    python_cells,
)
from notebook_platform.notebooks.formats.cells import Notebook, language_of, parameter_cells

_TYPES: dict[str, type] = {
    **{kind.__name__: kind for kind in (str, int, float, bool, date, datetime, Decimal, Path)},
    **{kind.__name__: kind for kind in (list, dict, tuple, set)},
    **{kind.__name__.title(): kind for kind in (list, dict, tuple, set)},
    "Timestamp": datetime,
}
_DISPLAYS: dict[type, type] = {
    ast.JoinedStr: str,
    ast.Compare: bool,
    **dict.fromkeys((ast.List, ast.ListComp), list),
    **dict.fromkeys((ast.Dict, ast.DictComp), dict),
    **dict.fromkeys((ast.Set, ast.SetComp), set),
    ast.Tuple: tuple,
}
_SAMPLE_KEYS: dict[type | None, Any] = {
    **{kind: kind() for kind in (str, int, float, bool)},
    date: date.min,
    datetime: datetime.min,
}
_SAMPLE_ITEMS: dict[type | None, Any] = {str: "", int: 0.0, float: 0.0, Decimal: Decimal()}
_TEXT_METHODS = ("strftime", "isoformat", "format", "join")
FOREIGN_ASSIGNMENT = re.compile(
    r"(?m)^(?:(?:val|var|let|const|export) +)?([\w.]+)(?: *: *\w+)? *(?:<-|=(?!=)) *(.*)$"
)
_FOREIGN_NONE = ("NULL", "nothing", "null", "None")
_FOREIGN_LITERAL = re.compile(
    r"""("(?:[^"\\$]|\\.)*"|'[^'\\]*'|-?\d+L|-?\d+(?:\.\d*)?(?:e-?\d+)?|true|false|TRUE|FALSE"""
    rf"|{'|'.join(_FOREIGN_NONE)})"
    r"\s*;?\s*(?:(?:#|//).*)?"
)


@dataclass(frozen=True)
class Default:
    name: str
    cell: int
    value: Any = None
    """The literal value, or `None` where the default is computed."""
    kind: type | None = None
    """The type, or `None` where neither the default nor an annotation tells."""
    is_naive: bool = False
    """Whether it is a `datetime` with no time zone."""
    sample: Any = None
    """Lists and dictionaries like the default's, which show the types of its keys and items."""
    is_optional: bool = False
    """Whether it is `None`, or its annotation allows that."""
    is_whole: bool = False
    """Whether the author asked for an `int`, rather than wrote a number with no fraction."""


def declared_defaults(notebook: Notebook) -> list[Default]:
    """Returns every assignment in the cells tagged `parameters`, in order."""
    if language_of(notebook) != "python":
        return [
            _foreign_default(name, number, value)
            for number, source in parameter_cells(notebook).items()
            for name, value in foreign_assignments(source)
        ]
    found: list[Default] = []
    kinds: dict[str, type | None] = {}
    for cell in python_cells(notebook):
        for statement in outer_statements(cell.tree) if cell.is_parameters else ():
            for name, node in assignments(statement):
                annotation = statement.annotation if isinstance(statement, ast.AnnAssign) else None
                kinds[name] = _annotated_type(annotation) or _expression_type(node, kinds)
                value = literal(node)
                parts = list(ast.walk(node)) if node else []
                sample = _annotated_sample(annotation) or _sample(node, kinds)
                sample = _SAMPLE_ITEMS.get(kinds[name], sample)
                is_naive = kinds[name] is datetime and bool(parts) and not _has_zone(parts)
                default = Default(
                    name,
                    cell.number,
                    None if value is NOT_LITERAL else value,
                    kinds[name],
                    is_naive,
                    sample,
                    is_optional=(node is not None and value is None) or _allows_none(annotation),
                    is_whole=_annotated_type(annotation) is int or isinstance(node, ast.Call),
                )
                found.append(default)
    return found


def foreign_assignments(source: str) -> Iterator[tuple[str, Any]]:
    """Yields each unindented assignment of R, Julia, Scala and the like, with its literal."""
    for name, expression in FOREIGN_ASSIGNMENT.findall(source):
        found = _FOREIGN_LITERAL.fullmatch(expression)
        text = found[1] if found else ""
        text = "None" if text in _FOREIGN_NONE else text
        text = text.title() if text.isalpha() else text.removesuffix("L")
        yield name, literal(parse_expression(text))


def _foreign_default(name: str, cell: int, value: Any) -> Default:
    if value is NOT_LITERAL or value is None:
        return Default(name, cell, is_optional=value is None)
    return Default(name, cell, value, type(value), sample=_SAMPLE_ITEMS.get(type(value)))


def _allows_none(annotation: ast.expr | None) -> bool:
    members = [annotation]
    for node in members:
        match node:
            case ast.Constant(value=None):
                return True
            case ast.Constant(value=str(text)):
                members.append(parse_expression(text))
            case ast.BinOp(left=left, right=right):
                members += left, right
            case ast.Subscript(value=outer, slice=ast.Tuple(inner)) if _is_named(outer, "Union"):
                members += inner
            case ast.Subscript(value=outer) if _is_named(outer, "Optional"):
                return True
    return False


def _is_named(node: ast.expr, name: str) -> bool:
    return dotted_name(node).endswith(name)


def _unwrapped(node: ast.expr | None) -> ast.expr | None:
    """Returns an annotation without its quotes, and without what makes it optional."""
    while True:
        match node:
            case ast.BinOp(left=inner, right=ast.Constant(value=None)):
                node = inner
            case ast.BinOp(left=ast.Constant(value=None), right=inner):
                node = inner
            case ast.Subscript(value=outer, slice=inner) if _is_named(outer, "Optional"):
                node = inner
            case ast.Subscript(value=outer, slice=ast.Tuple([inner, ast.Constant(value=None)])) if (
                _is_named(outer, "Union")
            ):
                node = inner
            case ast.Constant(value=str(text)):
                node = parse_expression(text)
            case _:
                return node


def _annotated_type(node: ast.expr | None) -> type | None:
    match _unwrapped(node):
        case ast.Subscript(value=name) | (ast.Name() | ast.Attribute() as name):
            return _TYPES.get(dotted_name(name).rpartition(".")[2])
    return None


def _annotated_sample(node: ast.expr | None, depth: int = 0) -> Any:
    match _unwrapped(node):
        case _ if depth > 50:
            return None
        case ast.Subscript(slice=inner) if _annotated_type(node) is list:
            item = _annotated_sample(inner, depth + 1)
            return None if item is None else [item]
        case ast.Name() | ast.Attribute() if depth:
            return _SAMPLE_ITEMS.get(_annotated_type(node))
        case ast.Subscript(value=outer, slice=ast.Tuple([key, value])):
            is_mapping = dotted_name(outer).lower().endswith(("dict", "mapping"))
            if is_mapping and (kind := _annotated_type(key)) in _SAMPLE_KEYS:
                return {_SAMPLE_KEYS[kind]: _annotated_sample(value, depth + 1)}
    return None


def _sample(node: ast.expr | None, known: Mapping[str, type | None]) -> Any:
    if isinstance(node, ast.List | ast.Tuple | ast.Set):
        return [_sample(item, known) for item in node.elts]
    if not isinstance(node, ast.Dict):
        return _SAMPLE_ITEMS.get(_expression_type(node, known))
    found = {}
    for key, value in zip(node.keys, node.values, strict=True):
        if (kind := _expression_type(key, known)) in _SAMPLE_KEYS:
            written = literal(key)
            found[_SAMPLE_KEYS[kind] if written is NOT_LITERAL else written] = _sample(value, known)
    return found


def _expression_type(
    node: ast.expr | None, known: Mapping[str, type | None], depth: int = 0
) -> type | None:
    if (value := literal(node)) is not NOT_LITERAL:
        return type(value) if type(value) in _TYPES.values() else None
    if depth > 50:
        return None
    match node:
        case ast.Name(id=name):
            return known.get(name)
        case ast.BinOp(left=left, op=operator, right=right):
            first, second = (_expression_type(side, known, depth + 1) for side in (left, right))
            if first in (int, float):
                whole = first is second is int and not isinstance(operator, ast.Div)
                return (int if whole else float) if second in (int, float) else None
            return None if first in (date, datetime) and second is first else first
        case ast.Call(func=function):
            owner, _, called = dotted_name(function).rpartition(".")
            if called in _TYPES:
                return _TYPES[called]
            if owner.endswith("environ") or called in ("getenv", *_TEXT_METHODS):
                return str
            # Constructors such as date.today() and Path.home().
            made = _TYPES.get(owner.rpartition(".")[2])
            return made if made in (date, datetime, Path) else None
    return _DISPLAYS.get(type(node))


def _has_zone(parts: list[ast.AST]) -> bool:
    for part in parts:
        match part:
            case (
                ast.keyword(arg="tz" | "tzinfo") | ast.Attribute(attr="utc" | "UTC" | "astimezone")
            ):
                return True
            case ast.Name(id="UTC" | "ZoneInfo" | "pytz"):
                return True
            case ast.Constant(value=str(text)) if re.search(r":\d\d(Z|[-+]\d\d:?\d\d)$", text):
                return True
    return False
