"""Implements `%run`, which runs another notebook's cells in the caller's namespace."""

import ast
import inspect
import linecache
import os
import shlex
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import decode_source
from pathlib import Path
from types import CodeType
from typing import Any

from notebook_platform.runtime.dbutils.widgets import WidgetValues
from notebook_platform.runtime.integrations.patches import require
from notebook_platform.runtime.kernel.file_name import including
from notebook_platform.runtime.kernel.magic_syntax import MAX_RUN_DEPTH, RunLine
from notebook_platform.runtime.session import NotebookEnded, Session


class RunError(RuntimeError):
    """A `%run` cannot be done. The message names the remedy."""


class RunMagic:
    def __init__(self, session: Session, widgets: WidgetValues) -> None:
        self._session = session
        self._shell = session.shell
        self._widgets = widgets
        self._ipython_run = self._shell.magics_manager.registry["ExecutionMagics"].run
        self._chain: list[dict[str, Any]] = [
            {"path": str(session.path), "restored": [], "folder": _working_folder()}
        ]

    def __call__(self, line: str) -> None:
        # IPython leaves such frames out of a traceback.
        __tracebackhide__ = True
        parsed = RunLine.parse(line)
        if not parsed.words:
            raise RunError("%run needs the path of a notebook, such as `%run ./setup`.")
        if parsed.target is None:
            self._run_with_options(self._shell.var_expand(line))
            return
        target = self._shell.var_expand(parsed.target)
        outer = self._chain[-1]
        folder = _working_folder()
        found = self._session.call(
            "included_cells",
            *(target, outer["path"], parsed.arguments, outer["restored"]),
            *(folder, folder != outer["folder"]),
        )
        self._require_progress(found["path"])
        self._chain.append({**found, "folder": folder})
        try:
            with (
                self._widgets.included(parsed.arguments, found["widgets"]),
                including(found["path"]),
            ):
                if "cells" not in found:
                    # The script sees its path as it was written, where that means the same file.
                    is_same = folder and _full_path(target) == found["path"]
                    self._run_script(shlex.quote(target if is_same else found["path"]))
                for number, source, may_raise in found.get("cells", ()):
                    try:
                        self._run_cell(source, f"{found['label']}, cell {number}")
                    except Exception as error:
                        if not may_raise:
                            raise
                        traceback.print_exception(type(error), error, None)
        finally:
            self._chain.pop()

    def _require_progress(self, path: str) -> None:
        paths = [link["path"] for link in self._chain]
        if path in paths:
            cycle = [*paths[paths.index(path) :], path]
            names = " -> ".join(step.removeprefix(f"{self._session.root}/") for step in cycle)
            raise RunError(f"%run goes round in a cycle: {names}. Remove one of these %run cells.")
        if len(self._chain) > MAX_RUN_DEPTH:
            raise RunError(f"%run is nested more than {MAX_RUN_DEPTH} deep. Flatten the notebooks.")

    def _run_with_options(self, line: str) -> None:
        parsed = RunLine.parse(line)
        if not (notebook := parsed.file) or not notebook.endswith(".ipynb"):
            self._run_script(line)
        elif set(parsed.words) <= {"-i", notebook}:
            self(shlex.quote(notebook))
        else:
            raise RunError(f"%run takes no options for a notebook. Write `%run {notebook}`.")

    def _run_script(self, line: str) -> None:
        """Runs IPython's own `%run` on the pinned text, and lets an error in it fail the cell."""
        __tracebackhide__ = True
        from IPython.core.interactiveshell import InteractiveShell

        shell = self._shell
        names = require(InteractiveShell, "safe_execfile", "safe_execfile_ipy", "safe_run_module")
        shell.safe_execfile = self._execute_file
        shell.safe_execfile_ipy = lambda file, **_: self._run_cell(self._text(file), str(file))
        shell.safe_run_module = _run_module
        try:
            self._ipython_run(line)
        finally:
            for name in names:
                vars(shell).pop(name, None)

    def _text(self, file: str) -> str:
        content = self._session.call("script_content", _full_path(file))
        return decode_source(Path(content).read_bytes())

    def _execute_file(self, file: str, *namespaces: dict[str, Any], **_: object) -> None:
        __tracebackhide__ = True
        from IPython.utils.syspathcontext import prepended_to_syspath

        text, name = self._text(file), _full_path(file)
        linecache.cache[name] = (len(text), None, text.splitlines(keepends=True), name)
        with prepended_to_syspath(str(Path(name).parent)), _script_exit():
            exec(compile(text, name, "exec", dont_inherit=True), *namespaces)

    def _run_cell(self, source: str, place: str) -> None:
        # The shell's `run_cell` would report an error itself, and cannot await from in here.
        __tracebackhide__ = True
        # As a cell's result, a Spark DataFrame shows its columns and computes nothing.
        from IPython.display import display

        try:
            python = self._shell.transform_cell(source)
            name = f"<{place}>"
            linecache.cache[name] = (len(python), None, python.splitlines(keepends=True), name)
            tree = self._shell.transform_ast(ast.parse(python, name))
            flags = self._shell.compile.flags | ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
            last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
            self._evaluate(compile(tree, name, "exec", flags, dont_inherit=True))
            if isinstance(last, ast.Expr):
                code = compile(ast.Expression(last.value), name, "eval", flags, dont_inherit=True)
                value = self._evaluate(code)
                if value is not None and not source.rstrip().endswith(";"):
                    display(value)
        except Exception as error:
            # Python 3.10 has no `add_note`.
            error.__notes__ = [*getattr(error, "__notes__", ()), f"in {place}"]
            raise

    def _evaluate(self, code: CodeType) -> Any:
        __tracebackhide__ = True
        result = eval(code, self._shell.user_global_ns, self._shell.user_ns)
        if code.co_flags & inspect.CO_COROUTINE:
            import asyncio
            from concurrent.futures import ThreadPoolExecutor

            # The kernel's own loop is busy with the calling cell.
            with ThreadPoolExecutor(1) as pool:
                return pool.submit(asyncio.run, result).result()
        return result


def _working_folder() -> str | None:
    try:
        return str(Path.cwd())
    except FileNotFoundError:
        return None


def _full_path(file: str) -> str:
    # Links stay as they are, because the pinned copy has the link's name.
    return os.path.normpath(Path(file).absolute())


def _run_module(name: str, namespace: dict[str, Any]) -> None:
    import runpy

    with _script_exit():
        namespace.update(runpy.run_module(name, run_name="__main__", alter_sys=True))


@contextmanager
def _script_exit() -> Iterator[None]:
    """Lets `sys.exit(0)` end only the script, and `dbutils.notebook.exit` the whole notebook."""
    try:
        yield
    except SystemExit as end:
        if end.code or isinstance(end, NotebookEnded):
            raise
