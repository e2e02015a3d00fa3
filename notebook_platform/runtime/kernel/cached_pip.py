"""Stands in for a notebook's leading `%pip install` lines, whose packages are there already."""

import ast
import sys
from typing import Any

from notebook_platform.runtime.session import Session
from notebook_platform.runtime.startup import load_path_files

RESTART = "restart"
"""This text stands for a restart of Python among the commands."""
HANDLER = "take_cached_pip"


def install(session: Session, settings: dict[str, Any]) -> None:
    if (packages := settings["packages"]) not in sys.path:
        # The kernel started without them, as it would have before a real `%pip`.
        later = (at for at, entry in enumerate(sys.path) if entry in settings["below"])
        sys.path.insert(next(later, len(sys.path)), packages)
        load_path_files(packages)
    session.shell.ast_transformers.append(_StandIns(session, settings["commands"]))


def spaced(command: str) -> str:
    return " ".join(command.split())


class _StandIns(ast.NodeTransformer):
    def __init__(self, session: Session, commands: list[str]) -> None:
        self._session = session
        self._commands = commands

    def visit_Module(self, node: ast.Module) -> ast.Module:
        for position, statement in enumerate(node.body):
            text = _command_in(statement)
            # The step keeps count, so that a later line with the same text really runs.
            if text in self._commands and (said := self._session.call(HANDLER, text)) is not None:
                code = f"_exit_code = 0; __import__('sys').stdout.write({said!r}); pass"
                if "system" not in ast.unparse(statement).partition("'")[0]:
                    code = code.partition("; ")[2]
                (stand_in,) = ast.parse(f"if True: {code}").body
                for part in ast.walk(stand_in):
                    ast.copy_location(part, statement)
                node.body[position] = stand_in
        return node


def _command_in(statement: ast.stmt) -> str | None:
    match statement:
        case ast.Expr(ast.Call(ast.Attribute(attr="system"), [ast.Constant(str(line))])):
            return spaced(line)
        case ast.Expr(ast.Call(ast.Attribute(attr="restartPython"), [])):
            return RESTART
        case ast.Expr(ast.Call(_, [ast.Constant("restart_python"), _])):
            return RESTART
        case ast.Expr(ast.Call(_, [ast.Constant("pip"), ast.Constant(str(line))])):
            return spaced(line)
    return None
