"""Decides how an exception or an exit ends a notebook."""

import ast
import os
import re
import resource
import sys
import threading
import traceback
from collections.abc import Iterator
from opcode import opname
from types import CodeType, FrameType
from typing import Any, NoReturn

from notebook_platform.runtime import probes, session
from notebook_platform.runtime.background.origins import globals_in, is_in, is_own
from notebook_platform.runtime.integrations.spark.presence import hints_for

_UNWINDING = {"PUSH_EXC_INFO", "RERAISE", "END_ASYNC_FOR", "CLEANUP_THROW", "CALL_INTRINSIC_1"}
"""These instructions handle an exception that `sys.exc_info` does not give."""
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
        "notes": [*map(str, getattr(error, "__notes__", ())), *hints_for(error)],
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


def in_flight() -> Iterator[BaseException]:
    """Yields the exception that is being handled, and those in whose handling it arose."""
    error, seen = sys.exc_info()[1], set()
    while error is not None and id(error) not in seen:
        yield error
        seen.add(id(error))
        error = error.__context__


def insist(code: int | str) -> None:
    """Ends the notebook again if its code goes on, as when an installed package caught the end."""

    def trace(frame: FrameType, event: str, argument: object) -> Any:
        step = opname[frame.f_code.co_code[frame.f_lasti]]
        goes_on = step.startswith("RETURN") or (event == "line" and step not in _UNWINDING)
        if goes_on and not any(map(_is_end, in_flight())):
            raise session.NotebookEnded(code)
        return trace

    for frame, _ in traceback.walk_stack(sys._getframe()):
        if is_own(frame.f_globals):
            frame.f_trace = trace
    sys.settrace(lambda frame, event, argument: None)


def _is_end(error: BaseException) -> bool:
    return isinstance(error, session.NotebookEnded)


def passing() -> tuple[type[BaseException], ...]:
    """Returns the kind of the current exception if it is an exit that no catch-all may keep."""
    error = sys.exc_info()[1]
    if not isinstance(error, SystemExit):
        return ()
    frames = [one for one in globals_in(error) if not is_in(one, "_sitebuiltins", __name__)]
    # A library's exit, such as argparse's, is what a bare `except` is often there to catch.
    is_meant = is_own(frames[-1]) and not any(is_in(one, "argparse") for one in frames)
    return (SystemExit,) if is_meant or _is_end(error) else ()


def compile_guarded(source: bytes, path: str) -> CodeType:
    """Compiles a script or a module of the project so that its catch-alls let an exit pass."""
    may_probe = probes.MENTION.search(source) and session.is_active()
    if not may_probe and not re.search(rb"except[\s\\]*:|BaseException", source):
        return compile(source, path, "exec", dont_inherit=True)
    tree = compile(source, path, "exec", ast.PyCF_ONLY_AST, dont_inherit=True)
    assert isinstance(tree, ast.Module)
    ExitTransformer().visit(probes.ProbeTransformer().visit(tree) if may_probe else tree)
    return compile(tree, path, "exec", dont_inherit=True)


class ExitTransformer(ast.NodeTransformer):
    """Keeps a catch-all handler from swallowing the end of the notebook and carrying on."""

    def generic_visit(self, node: ast.AST) -> ast.AST:
        # An expression holds no statement, and a long one would overflow the stack.
        return node if isinstance(node, ast.expr) else super().generic_visit(node)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        # Numba compiles a bare `except`, and no other handler that is added here.
        is_compiled = any("jit" in name for one in node.decorator_list for name in _names(one))
        return node if is_compiled else self.generic_visit(node)

    def visit_Try(self, node: ast.Try) -> ast.Try:
        self.generic_visit(node)
        for position, handler in enumerate(node.handlers):
            caught = _names(handler.type) if handler.type else {"BaseException"}
            if "SystemExit" in caught:
                break
            if "BaseException" in caught and not _always_raises(handler):
                node.handlers.insert(position, _reraise_handler(handler))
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
    return isinstance(last, ast.Raise) and (not last.exc or ast.unparse(last.exc) == handler.name)


def _reraise_handler(before: ast.ExceptHandler) -> ast.ExceptHandler:
    # The function may be pickled and run where this module is not loaded, as on a Spark worker.
    kinds = f"getattr(__import__('sys').modules.get({__name__!r}), 'passing', ().__class__)()"
    handler = ast.ExceptHandler(ast.parse(kinds, mode="eval").body, None, [ast.Raise()])
    for node in ast.walk(handler):
        ast.copy_location(node, before)
    return handler
