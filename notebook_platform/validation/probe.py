"""Compiles code and looks for what it imports, and runs none of it.

The task's own interpreter runs this file by its path, so it uses only the standard library. It
reads a list of `Program`s as JSON, and prints a list of `Fault`s for each.
"""

import ast
import json
import sys
import warnings
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import decode_source, find_spec
from pathlib import Path
from typing import NamedTuple


class Program(NamedTuple):
    pieces: list[tuple[str, bool]]
    """The Python of each cell or script, with whether it is a cell."""
    folders: list[str]
    """What the task adds to `sys.path`."""
    root: str
    """The modules under this folder are the task's own code, and are checked with it."""


class Fault(NamedTuple):
    place: int | str
    """The index of a piece, or the path of a module."""
    line: int
    column: int
    text: str
    """The compiler's message, or the name of the missing module."""
    is_import: bool


class _Import(NamedTuple):
    line: int
    column: int
    level: int
    module: str
    members: tuple[str, ...]


def faults_of(program: Program) -> Iterator[Fault]:
    waiting: list[tuple[int | str, str, bool]] = [
        (index, text, is_cell) for index, (text, is_cell) in enumerate(program.pieces)
    ]
    seen = set()
    for place, text, is_cell in waiting:
        error, imports = _compiled(text, is_cell)
        if error:
            yield Fault(place, error.lineno or 1, error.offset or 1, error.msg, False)
        for one in imports:
            if not one.level:
                missing, files = _found(one.module, one.members, tuple(program.folders))
            elif isinstance(place, str) and len(above := Path(place).parents) >= one.level:
                missing, files = "", _found_below(above[one.level - 1], one)
            else:
                continue
            if missing:
                yield Fault(place, one.line, one.column, missing, True)
            for file in files:
                if file not in seen and (source := _own_source(file, program.root)):
                    seen.add(file)
                    waiting.append((file, source, False))


@cache
def _compiled(text: str, is_cell: bool) -> tuple[SyntaxError | None, list[_Import]]:
    flags = ast.PyCF_ALLOW_TOP_LEVEL_AWAIT if is_cell else 0
    try:
        try:
            compile(text, "", "exec", flags, dont_inherit=True)
        except SyntaxError:
            if not is_cell:
                raise
            # IPython compiles one statement at a time, so `from __future__` may come late.
            for statement in ast.parse(text).body:
                compile(ast.Module([statement], []), "", "exec", flags, dont_inherit=True)
    except SyntaxError as error:
        return error, []
    except (ValueError, RecursionError, MemoryError) as error:
        return SyntaxError(str(error) or "it is nested too deeply"), []
    return None, list(_imports(ast.parse(text).body)) if "import" in text else []


def _imports(statements: list[ast.stmt]) -> Iterator[_Import]:
    """Yields the imports that no `try`, `if` or `suppress` makes optional."""
    for node in statements:
        place = node.lineno, node.col_offset + 1
        match node:
            case ast.Import(names):
                yield from (_Import(*place, 0, alias.name, ()) for alias in names)
            case ast.ImportFrom(module, names, level):
                yield _Import(*place, level, module or "", tuple(alias.name for alias in names))
            case ast.If(ast.Compare(ast.Name("__name__"), [ast.Eq()]), body):
                yield from _imports(body)
            case ast.With(items, body) if "suppress" not in ast.dump(items[0]):
                yield from _imports(body)
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef() | ast.For():
                yield from _imports(node.body)


@cache
def _found(
    module: str, members: tuple[str, ...], folders: tuple[str, ...]
) -> tuple[str, list[str]]:
    """Returns the name that cannot be found, if any, and the files that the import would run."""
    first, *rest = module.split(".")
    if first in sys.modules or first in sys.builtin_module_names:
        return "", []
    spec = PathFinder.find_spec(first, [*folders, *sys.path])
    if spec is None or spec.origin is None:
        # An editable install, or setuptools' distutils, has a finder of its own.
        installed = find_spec(first)
        spec = installed if installed and (installed.origin or not spec) else spec
    if spec is None:
        return first, []
    name, specs = first, [spec]
    for part in rest:
        name = f"{name}.{part}"
        if not (inner := _inside(specs[-1], part)):
            # Only a namespace package, such as google, has no code that could make the module.
            if all(one.origin is None for one in specs) and not _is_findable(name):
                return name, []
            return "", _files(specs)
        specs.append(inner)
    return "", _files([*specs, *(_inside(specs[-1], member) for member in members)])


def _found_below(folder: Path, one: _Import) -> list[str]:
    specs: list[ModuleSpec | None] = [ModuleSpec("", None)]
    assert specs[0]
    specs[0].submodule_search_locations = [str(folder)]
    for part in filter(None, one.module.split(".")):
        specs.append(_inside(specs[-1], part))
    return _files([*specs, *(_inside(specs[-1], member) for member in one.members)])


def _inside(package: ModuleSpec | None, name: str) -> ModuleSpec | None:
    folders = list(package.submodule_search_locations or ()) if package else []
    return PathFinder.find_spec(name, folders) if folders else None


def _is_findable(name: str) -> bool:
    with suppress(ImportError):
        return find_spec(name) is not None
    return False


def _files(specs: "list[ModuleSpec | None] | list[ModuleSpec]") -> list[str]:
    return [spec.origin for spec in specs if spec and spec.origin and spec.origin.endswith(".py")]


@cache
def _own_source(file: str, root: str) -> str:
    path = Path(file)
    is_installed = "site-packages" in path.parts or path.is_relative_to(sys.base_prefix + "/lib")
    with suppress(OSError, SyntaxError, ValueError):
        if path.is_relative_to(root) and not is_installed:
            return decode_source(path.read_bytes())
    return ""


if __name__ == "__main__":
    sys.path[:] = [entry for entry in sys.path if entry != str(Path(__file__).parent)]
    warnings.simplefilter("ignore")
    # A .pth file may have printed something, so the answer is the last line.
    answer = [list(faults_of(Program(*program))) for program in json.load(sys.stdin)]
    print("\n" + json.dumps(answer))
