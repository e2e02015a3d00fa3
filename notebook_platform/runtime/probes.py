"""Answers "no" to code that looks for `dbutils` to learn whether it is on a Spark cluster.

Without Spark, such code must take its local branch, while code that simply uses `dbutils` must
find it. So the name stays, and the questions are rewritten.
"""

import ast
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from notebook_platform.runtime import session
from notebook_platform.runtime.integrations.spark.presence import has_spark
from notebook_platform.runtime.syntax_trees import caught_by, replace_nodes, run_now

HIDDEN = ("dbutils", "displayHTML")
MENTION = re.compile(rb"dbutils|displayHTML|databricks\.sdk\.runtime")
_LISTS_NAMES = ("globals", "locals", "vars", "dir")
_NAMESPACES = ("user_ns", "user_global_ns", "__dict__")
_CATCH_ALLS = {"Exception", "BaseException"}
_WIDGET = re.compile(r"dbutils\.widgets\.\w+")
_EXCHANGE = re.compile(r"dbutils\.(secrets\.\w+|jobs\.taskValues\.\w+|notebook\.(exit|run))")
_READ = re.compile(r"dbutils\.(widgets|secrets)\.get(Bytes)?")

ours: dict[str, Any] = {}
"""The platform's objects of the hidden names. One that the notebook has made is never hidden."""


def _is_ours(name: str, value: Any) -> bool:
    return name in HIDDEN and name in ours and value is ours[name]


def defined(value: Any) -> Any:
    """Returns the value of a name, or raises as if the platform had not defined it."""
    for name in HIDDEN:
        if _is_ours(name, value):
            raise NameError(f"name {name!r} is not defined", name=name)
    return value


def without_ours(names: Any) -> Any:
    """Returns a namespace, or what `dir()` gave, without the platform's objects."""
    if isinstance(names, Mapping):
        return {name: value for name, value in list(names.items()) if not _is_ours(name, value)}
    if isinstance(names, list):
        main = vars(sys.modules["__main__"])
        return [name for name in names if not _is_ours(name, main.get(name))]
    return names


def attribute_name(name: str) -> str:
    """Returns the name for `hasattr` to look for in the main module."""
    return "" if _is_ours(name, vars(sys.modules["__main__"]).get(name)) else name


def or_undefined(read: Callable[..., Any]) -> Callable[..., Any]:
    """Makes the reading of a widget or a secret that the task lacks raise `NameError`."""
    if not type(getattr(read, "__self__", None)).__module__.startswith("notebook_platform."):
        return read

    def call(*arguments: Any, **options: Any) -> Any:
        try:
            return read(*arguments, **options)
        except Exception as error:
            raise NameError(str(error), name="dbutils") from error

    return call


def no_module(name: str) -> None:
    raise ModuleNotFoundError(f"No module named {name!r}", name=name)


class ProbeTransformer:
    """Rewrites the probes in a cell, a script or a module of the project."""

    def visit(self, tree: ast.AST) -> ast.AST:
        nodes = list(ast.walk(tree))
        found: dict[ast.AST, ast.AST] = {}
        for node in nodes:
            found.update(_in_try(node) if isinstance(node, ast.Try) else _in_expression(node))
        if found and not has_spark():
            replace_nodes(nodes, found)
        return tree


_Replacements = Iterator[tuple[ast.AST, ast.AST]]


def _through(function: Callable[..., Any], node: ast.expr) -> tuple[ast.AST, ast.expr]:
    # The code may be pickled and run where this module is not loaded.
    module = f"__import__('sys').modules.get({__name__!r})"
    found = ast.parse(f"getattr({module}, {function.__name__!r}, lambda one: one)", mode="eval")
    for part in ast.walk(found.body):
        ast.copy_location(part, node)
    return node, ast.Call(found.body, [node], [])


def _in_expression(node: ast.AST) -> _Replacements:
    match node:
        case ast.Compare(key, [ast.In() | ast.NotIn()], [names]):
            if (namespace := _namespace(names)) and (
                _is_hidden(key) or not isinstance(key, ast.Constant)
            ):
                yield _through(without_ours, namespace)
        case ast.Call(ast.Attribute(names, "get"), [key, *_]) if _is_hidden(key):
            if _namespace(names) is names:
                yield _through(without_ours, names)
        case ast.Call(ast.Name("hasattr"), [owner, key]) | ast.Call(
            ast.Name("getattr"), [owner, key, _]
        ) if _is_hidden(key) and "__main__" in ast.unparse(owner):
            yield _through(attribute_name, key)


def _is_hidden(key: ast.AST) -> bool:
    return isinstance(key, ast.Constant) and key.value in HIDDEN


def _namespace(node: ast.expr) -> ast.expr | None:
    """Returns the part of an expression that gives the variables, or their names."""
    match node:
        case ast.Call(ast.Attribute(names, "keys")) | ast.Call(ast.Name("list" | "set"), [names]):
            return _namespace(names)
        case ast.Call(ast.Name(name)) if name in _LISTS_NAMES:
            return node
        case ast.Attribute(attr=name) | ast.Name(name) if name in _NAMESPACES:
            return node
    return None


def _in_try(node: ast.Try) -> _Replacements:
    caught = caught_by(node)
    body = list(run_now(node.body))
    calls = {one: _dotted(one.func) for one in body if isinstance(one, ast.Call)}
    if any(_exchanges_data(call, name) for call, name in calls.items()):
        # The local branch would ignore a parameter or lose a result, and the run would be green.
        for call, name in calls.items() if "NameError" in caught else ():
            if _READ.fullmatch(name):
                yield _through(or_undefined, call.func)
        return
    # Under a catch-all, a call may be there for its result, and only looking is a probe.
    is_only_looking = bool(caught & _CATCH_ALLS) and not any(
        name.partition(".")[0] in HIDDEN for name in calls.values()
    )
    passed_on = {
        one for call in calls if calls[call] not in ("type", "print") for one in _given(call)
    }
    for one in body:
        match one:
            case ast.Name(name, ast.Load()) if name in HIDDEN:
                if "NameError" in caught or (is_only_looking and one not in passed_on):
                    yield _through(defined, one)
            case ast.Subscript(names, key, ast.Load()) if _is_hidden(key):
                if caught & {"KeyError", *_CATCH_ALLS} and _namespace(names) is names:
                    yield _through(without_ours, names)
            case ast.ImportFrom("databricks.sdk.runtime" as module):
                if caught & {"ImportError", "ModuleNotFoundError", *_CATCH_ALLS}:
                    refusal = _through(no_module, ast.copy_location(ast.Constant(module), one))[1]
                    yield one, ast.If(refusal, [ast.Pass()], [one])


def _given(call: ast.Call) -> list[ast.expr]:
    return [*call.args, *(keyword.value for keyword in call.keywords)]


def _dotted(node: ast.expr) -> str:
    parts = []
    while isinstance(node, ast.Attribute):
        parts.append(node.attr)
        node = node.value
    return ".".join([node.id if isinstance(node, ast.Name) else "", *reversed(parts)])


def _exchanges_data(call: ast.Call, name: str) -> bool:
    """Returns whether a call may read what the task was given, or hand on its result."""
    if not _WIDGET.fullmatch(name):
        return bool(_EXCHANGE.fullmatch(name))
    with suppress(IndexError):
        if isinstance(widget := _given(call)[0], ast.Constant):
            task = session.current()
            return widget.value in {*task.parameters, *task.system_parameters}
    return not name.endswith(".removeAll")
