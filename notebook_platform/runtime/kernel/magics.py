"""Registers Databricks' magics in IPython."""

import re
import shlex
import shutil
import sys
import tempfile
from collections.abc import Callable
from importlib import invalidate_caches
from typing import Any

from notebook_platform.runtime.dbutils.dbutils import DbUtils
from notebook_platform.runtime.dbutils.display import display
from notebook_platform.runtime.dbutils.unsupported import NotSupported
from notebook_platform.runtime.dbutils.widgets import WidgetValues
from notebook_platform.runtime.kernel.magic_syntax import (
    CELL_MAGICS,
    FOREIGN_MAGICS,
    MARKDOWN_MAGICS,
    PYTHON_MAGICS,
    join_run_lines,
    leading_magic,
)
from notebook_platform.runtime.kernel.run_magic import RunMagic
from notebook_platform.runtime.kernel.shell_commands import ShellCommandError, run_command
from notebook_platform.runtime.session import Session

# IPython has a `%%sh` of its own, which fails on any exit code.
_CELL_MAGIC = "databricks"


class Magics:
    def __init__(self, session: Session, dbutils: DbUtils, widgets: WidgetValues) -> None:
        self._shell = session.shell
        self._dbutils = dbutils
        self._run = RunMagic(session, widgets)

    def register(self) -> None:
        self._register("cell", _CELL_MAGIC, self._cell)
        self._register("line", "run", self._run)
        self._register("line", "fs", self._files)
        self._register("line", "restart_python", lambda line: self._dbutils.library.restartPython())
        transforms = self._shell.input_transformers_cleanup
        transforms[:] = [step for step in transforms if step.__module__ != __name__]
        transforms.insert(0, self._transform)

    def _register(self, kind: str, name: str, function: Callable[..., None]) -> None:
        from IPython.core.magic import no_var_expand

        def magic(*texts: str) -> None:
            __tracebackhide__ = True
            function(*texts)

        self._shell.register_magic_function(no_var_expand(magic), kind, name)

    def _transform(self, lines: list[str]) -> list[str]:
        source = "".join(lines)
        magic, rest = leading_magic(source)
        if magic == "run":
            source = join_run_lines(source) + "\n"
        elif magic not in CELL_MAGICS or self._has_other_meaning(magic):
            return lines
        elif magic in PYTHON_MAGICS:
            return self._transform(rest.splitlines(keepends=True))
        else:
            # As Python, the text passes IPython's removal of prompts and indents untouched.
            name, line = ("sql", "") if magic == "sql" else (_CELL_MAGIC, magic)
            body = rest.removeprefix("\n") if magic == "sql" else rest
            source = f"get_ipython().run_cell_magic({name!r}, {line!r}, {body or chr(10)!r})\n"
        return source.splitlines(keepends=True)

    def _has_other_meaning(self, magic: str) -> bool:
        """Returns whether an extension, such as JupySQL, has its own line magic of this name."""
        found = self._shell.magics_manager.magics["line"].get(magic)
        return found is not None and not found.__module__.startswith("notebook_platform.")

    def _cell(self, magic: str, text: str) -> None:
        if magic in FOREIGN_MAGICS:
            raise NotSupported(
                f"%{magic} cells are not supported by Notebook Platform. Rewrite the cell in "
                "Python or SQL, or put %skip on its first line."
            )
        if magic in MARKDOWN_MAGICS:
            display({"text/markdown": text, "text/plain": text}, raw=True)
        elif magic == "sh":
            run_shell(text)
        elif magic == "fs":
            # The command's words may go on over several lines.
            self._files(" ".join(line for line in text.split("\n") if not line.startswith("#")))

    def _files(self, line: str) -> None:
        command, *words = shlex.split(line) or ["help"]
        arguments: list[Any] = []
        options: dict[str, Any] = {}
        for word in words:
            if word in ("-r", "-R", "-rf", "--recurse"):
                options["recurse"] = True
            elif word in ("-f", "--overwrite"):
                options["overwrite"] = True
            elif option := re.fullmatch(r"--(\w+)=(.*)", word):
                options[option[1]] = _option_value(option[2])
            else:
                paths = 2 if command in ("cp", "mv", "put") else 1
                arguments.append(word if len(arguments) < paths else _option_value(word))
        if command == "ls" and not arguments:
            arguments = ["/"]
        result = getattr(self._dbutils.fs, command)(*arguments, **options)
        if isinstance(result, str):
            print(result)
        elif result is not None:
            display(result)


def _option_value(word: str) -> bool | int:
    if word.lower() in ("true", "false"):
        return word.lower() == "true"
    if word.isdecimal():
        return int(word)
    raise ValueError(f"%fs expects true, false or a number, not {word!r}. Quote paths with spaces.")


def run_shell(text: str) -> None:
    """Runs a `%sh` cell. Only with `-e` does a failing command stop it and fail the cell."""
    option = re.match(r"-e(?=\s|$)", text)
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".sh") as script:
        script.write(text[option.end() :] if option else text)
        script.flush()
        command = [shutil.which("bash") or "sh", *(["-e"] if option else []), script.name]
        code, last_line = run_command(shlex.join(command), sys.stdout.write)
    # It may have installed packages.
    invalidate_caches()
    if code and option:
        raise ShellCommandError(code, "%sh -e", last_line)
    if code:
        print(f"%sh ended with exit code {code}. `%sh -e` would fail the task.", file=sys.stderr)
