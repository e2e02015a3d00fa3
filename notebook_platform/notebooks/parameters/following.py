"""Makes what a Python `parameters` cell computes from a parameter follow its value.

The value is set inside the cell, between the default and the first statement that may read it.
"""

import ast
import builtins
from collections.abc import Callable, Collection, Iterator

from notebook_platform.notebooks.analysis.python_cells import (
    MAGIC_MARK,
    aligned_tree,
    assignments,
    outer_statements,
    python_cells,
)
from notebook_platform.notebooks.formats.cells import Notebook, parameter_cells

_BUILTINS = frozenset(dir(builtins)) - {"globals", "locals", "vars", "eval", "exec"}
_MUTATORS = frozenset(
    "append extend insert update add setdefault sort reverse remove pop clear discard".split()  # noqa: SIM905
)
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_LOOPS = (ast.For, ast.AsyncFor, ast.While)
_ASSIGNMENTS = (ast.Assign, ast.AnnAssign, ast.AugAssign, ast.Expr)


class PythonFollower:
    """Finds the places in one tagged cell where the parameters in `names` must be set."""

    def __init__(self, notebook: Notebook, number: int, names: Collection[str]) -> None:
        self._source = parameter_cells(notebook)[number]
        self._names = frozenset(names)
        self._places: dict[ast.stmt, set[str]] = {}
        self.unsure: set[str] = set()
        """The parameters whose default the cell may use, wherever they are set."""
        cells = [cell for cell in python_cells(notebook) if cell.number <= number]
        if not cells or cells[-1].number != number:
            return
        tree = aligned_tree(self._source)
        body = (tree or cells[-1].tree).body
        if not any(map(_loaded, body)) and ":=" not in self._source:
            return
        nodes = [node for cell in cells for node in ast.walk(cell.tree)]
        imported = {_bound_by(node) for node in nodes if isinstance(node, ast.alias)}
        variables = {name for cell in cells for name in _written(cell.tree)} - imported
        self._fixed = (_BUILTINS | imported) - variables - self._names
        mentioned = {node.id for node in nodes if isinstance(node, ast.Name)}
        self._follow(body, (self._names & mentioned) - _written(cells[-1].tree))
        if any(map(self._may_read, body)):
            # A function can assign these at any call.
            shared = {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
            self.unsure |= shared & self._names
        if tree is None:
            self.unsure.update(*self._places.values())

    def source(self, statements: Callable[[list[str]], list[str]]) -> str:
        """Returns the cell's code with the statements that set the parameters."""
        lines = self._source.encode(errors="surrogatepass").splitlines(keepends=True)
        places = sorted((_start(one), sorted(names)) for one, names in self._places.items())
        for (line, column), names in reversed(places):
            before, after = lines[line - 1][:column], lines[line - 1][column:]
            code = "; ".join(statements(names)).encode()
            joint = b"; " if before.strip() else b"  # Parameters\n" + before
            lines[line - 1] = before + code + joint + after
        return b"".join(lines).decode(errors="surrogatepass")

    def _follow(self, block: list[ast.stmt], unset: frozenset[str]) -> frozenset[str]:
        """Notes a block's places. It takes and returns the names that may hold a default."""
        for statement in block:
            written = _written(statement)
            only_builds = isinstance(statement, _ASSIGNMENTS) and written and written <= self._names
            if unset and not only_builds and self._may_read(statement):
                self._places[statement], unset = set(unset), frozenset()
            if isinstance(statement, _LOOPS):
                # Setting a value at each turn could keep the loop from ending.
                changed = set[str]().union(*map(_written, statement.body + statement.orelse))
                self._doubt(changed, changed)
            elif not isinstance(statement, _DEFINITIONS):
                self._doubt(set(_inline_targets(statement)), written)
                inner = unset | (self._names & set(_inline_targets(statement)))
                for nested in _blocks(statement):
                    # Each part of a `try` starts where an earlier one stopped.
                    left = self._follow(nested, inner)
                    if isinstance(statement, ast.Try | ast.TryStar):
                        inner |= left | (self._names & written)
            is_opaque = {MAGIC_MARK, "get_ipython", "*"} & (_loaded(statement) | written)
            unset |= self._names if is_opaque else self._names & written
        return unset

    def _doubt(self, unreachable: set[str], written: set[str]) -> None:
        if written - self._names:
            self.unsure |= unreachable & self._names

    def _may_read(self, statement: ast.stmt) -> bool:
        # Any variable may be a function or an object that reads a parameter.
        return bool(_loaded(statement) - self._fixed)


def _loaded(statement: ast.AST) -> set[str]:
    names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
    return {node.id for node in names if isinstance(node.ctx, ast.Load)}


def _written(root: ast.AST) -> set[str]:
    """Returns the notebook's variables that the code assigns or changes in place."""
    found = set[str]()
    for node in [root, *(() if isinstance(root, _DEFINITIONS) else outer_statements(root))]:
        found.update(name for name, _ in assignments(node))
        match node:
            case ast.Assign(targets=targets):
                found.update(name for target in targets for name in _owners(target))
            case ast.AugAssign(target=one) | ast.For(target=one) | ast.AnnAssign(target=one):
                found.update(_owners(one))
            case ast.withitem(optional_vars=ast.expr() as one):
                found.update(_owners(one))
            case ast.Expr(ast.Call(ast.Attribute(owner, method))) if method in _MUTATORS:
                found.update(_owners(owner))
            case ast.alias():
                found.add(_bound_by(node))
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                found.add(name)
        if not isinstance(node, _DEFINITIONS):
            found.update(_inline_targets(node))
    return found


def _owners(target: ast.expr) -> Iterator[str]:
    while isinstance(target, ast.Attribute | ast.Subscript | ast.Starred):
        target = target.value
    if isinstance(target, ast.Name):
        yield target.id
    elif isinstance(target, ast.Tuple | ast.List):
        for part in target.elts:
            yield from _owners(part)


def _inline_targets(statement: ast.AST) -> Iterator[str]:
    """Yields what `:=` assigns in a statement's own expressions."""
    for part in ast.iter_child_nodes(statement):
        if isinstance(part, ast.expr):
            yield from (one.target.id for one in ast.walk(part) if isinstance(one, ast.NamedExpr))


def _bound_by(alias: ast.alias) -> str:
    return alias.asname or alias.name.partition(".")[0]


def _blocks(statement: ast.stmt) -> Iterator[list[ast.stmt]]:
    parts = [statement, *getattr(statement, "handlers", ()), *getattr(statement, "cases", ())]
    yield from (getattr(part, "body", []) for part in parts)
    rest = getattr(statement, "orelse", [])
    # Nothing can stand before an elif, and a long chain of them is too deep to recurse into.
    while rest and isinstance(rest[0], ast.If) and rest[0].col_offset == statement.col_offset:
        yield rest[0].body
        rest = rest[0].orelse
    yield from (rest, getattr(statement, "finalbody", []))


def _start(statement: ast.stmt) -> tuple[int, int]:
    first = min([statement, *getattr(statement, "decorator_list", ())], key=lambda one: one.lineno)
    return first.lineno, statement.col_offset
