"""Decides how an exception or an exit ends a notebook."""

import ast
import os
import resource
import threading
from typing import Any, NoReturn

from notebook_platform.runtime import session

_EXITS = {"sys.exit", "exit", "quit"}
_SUPPRESSORS = {"suppress", "contextlib.suppress"}


def is_success(error: BaseException) -> bool:
    return isinstance(error, SystemExit) and (error.code is None or error.code == 0)


def describe(error: BaseException) -> dict[str, Any]:
    """Returns the facts about an error from which the step explains the failure."""
    try:
        text = str(error)
    except Exception:
        text = "<the exception cannot be printed>"
    return {
        "name": type(error).__name__,
        "text": text[:100_000],
        "notes": [str(note) for note in getattr(error, "__notes__", ())],
        "code": error.code if isinstance(error, session.HostError) else None,
        "memory": isinstance(error, MemoryError),
        "address_space": max(0, resource.getrlimit(resource.RLIMIT_AS)[0]),
        "ours": isinstance(error, session.HostError | session.NotebookEnded),
    }


def exit_notebook(kernel_pid: int, code: object = None, keep_kernel: bool = False) -> NoReturn:
    """Ends the notebook when it calls `exit` or `quit`."""
    # IPython's own only ask the front end to close, and the cells run on.
    # In a thread or a forked worker it ends only that, as in a script.
    if os.getpid() != kernel_pid or threading.current_thread() is not threading.main_thread():
        raise SystemExit(code)
    if code is None or code == 0:
        session.current().succeed()
    session.current().fail(f"The notebook called exit({code!r}).")


class ExitTransformer(ast.NodeTransformer):
    """Keeps a catch-all handler from swallowing the end of the notebook and carrying on."""

    def visit_Try(self, node: ast.Try) -> ast.Try:
        self.generic_visit(node)
        for position, handler in enumerate(node.handlers):
            caught = _names(handler.type) if handler.type else {"BaseException"}
            if "SystemExit" in caught:
                break
            if "BaseException" in caught and not _always_raises(handler):
                node.handlers.insert(position, ast.copy_location(_reraise_handler(node), handler))
                break
        return node

    def visit_With(self, node: ast.With) -> ast.AST:
        """Rewrites `suppress(BaseException)` as the `try` statement that it stands for."""
        if not any(map(_suppresses_all, node.items)):
            return self.generic_visit(node)
        body = node.body
        for item in reversed(node.items):
            handler = ast.ExceptHandler(None, None, [ast.Pass()])
            statement = (
                ast.Try(body, [handler], [], [])
                if _suppresses_all(item)
                else ast.With([item], body)
            )
            body = [ast.fix_missing_locations(ast.copy_location(statement, node))]
        rewritten: ast.AST = self.visit(body[0])
        return rewritten


def _names(kinds: ast.expr) -> set[str]:
    return {ast.unparse(part).rpartition(".")[2] for part in ast.walk(kinds)}


def _suppresses_all(item: ast.withitem) -> bool:
    call = item.context_expr
    if not isinstance(call, ast.Call) or ast.unparse(call.func) not in _SUPPRESSORS:
        return False
    caught = _names(call)
    return "BaseException" in caught and "SystemExit" not in caught and not item.optional_vars


def _always_raises(handler: ast.ExceptHandler) -> bool:
    last = handler.body[-1]
    return isinstance(last, ast.Raise) and last.exc is None


def _reraise_handler(node: ast.Try) -> ast.ExceptHandler:
    # A library's SystemExit, such as argparse's, is what a bare `except` is often there to catch.
    exits_itself = any(
        isinstance(call, ast.Call) and ast.unparse(call.func) in _EXITS
        for statement in node.body
        for call in ast.walk(statement)
    )
    ended = f"__import__('sys').modules[{session.__name__!r}].NotebookEnded"
    kind = ast.parse("SystemExit" if exits_itself else ended, mode="eval").body
    return ast.ExceptHandler(kind, None, [ast.Raise()])
