"""Changes IPython's shell wherever it would let a failure pass."""

import os
import re
import shutil
import sys
import warnings
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

from ipykernel.zmqshell import ZMQInteractiveShell
from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.process import arg_split  # type: ignore[attr-defined]
from IPython.utils.text import SList

from notebook_platform.runtime import session
from notebook_platform.runtime.background.children import watch_script
from notebook_platform.runtime.exits import ExitTransformer, exit_notebook, is_success
from notebook_platform.runtime.integrations.patches import Patch, apply, require
from notebook_platform.runtime.kernel import exit_code
from notebook_platform.runtime.kernel.names import named_as_its_base
from notebook_platform.runtime.kernel.shell_commands import (
    ShellCommandError,
    notice_new_packages,
    pip,
    run_command,
)

require(InteractiveShell, "reset", "init_environment", "system", "getoutput")
require(InteractiveShell, "run_cell_magic", "showtraceback")
require(InteractiveShell, "_tee", since="9.1")


@named_as_its_base
class TaskShell(ZMQInteractiveShell):
    allow_shell_errors = False

    def guard(self) -> None:
        self.streams = sys.stdout, sys.stderr
        # argparse and click would refuse the kernel's own arguments.
        del sys.argv[1:]
        self.ast_transformers.append(ExitTransformer())
        leave = partial(exit_notebook, os.getpid())
        self.push({"exit": leave, "quit": leave}, interactive=False)
        # IPython hides these two from modules, where a catch-all would keep the NameError.
        self.builtin_trap.auto_builtins.update(exit=leave, quit=leave)
        self.register_magic_function(pip, "line", "pip")
        for name in ("cd", "pushd"):
            self.register_magic_function(_checked_cd(self.find_line_magic(name)), "line", name)
        for manager in ("conda", "mamba", "micromamba"):
            self.register_magic_function(_refuse_conda, "line", manager)
        magics = "IPython.core.magics.execution:ExecutionMagics"
        apply(Patch(magics, ["_run_with_profiler"], _profile_and_exit))
        apply(Patch("IPython.core.magics.script:ScriptMagics", ["_run_script"], watch_script))

    def reset(self, *arguments: Any, **options: Any) -> None:
        """Clears the notebook's variables for `%reset`, but keeps `dbutils`, `spark` and `exit`."""
        ours = {name: value for name, value in self.user_ns_hidden.items() if name[0] != "_"}
        super().reset(*arguments, **options)
        self.push(ours, interactive=False)

    def init_environment(self) -> None:
        # ipykernel would also force colours on every program, which a log file cannot show.
        os.environ.update(PAGER="cat", GIT_PAGER="cat")

    def _tee(self, channel: str) -> Any:
        # IPython 9 would keep a copy of all that is printed.
        return nullcontext()

    def system(self, cmd: str) -> None:
        __tracebackhide__ = True
        self._run(self.var_expand(cmd, depth=1), sys.stdout.write)

    def getoutput(self, cmd: str, split: bool = True, depth: int = 0) -> Any:
        __tracebackhide__ = True
        parts: list[str] = []
        self._run(self.var_expand(cmd, depth=depth + 1), parts.append)
        text = "".join(parts)
        return SList(text.splitlines()) if split else text

    def _run(self, command: str, write: Any) -> None:
        __tracebackhide__ = True
        status, last_line = run_command(command, write)
        self.user_ns[exit_code.NAME] = status
        if "pip" in command:
            notice_new_packages()
        if status and not self.allow_shell_errors and not self._reads_exit_code():
            raise ShellCommandError(status, command.strip(), last_line)

    def _reads_exit_code(self) -> bool:
        try:
            later = session.current().call("later_cells")
        except session.HostError:
            # Under `nbp debug` a person chooses the next cell.
            later = []
        reader = exit_code.Reader(self.transform_cell, self.user_ns)
        return reader.reads_first(exit_code.running_places(self.user_global_ns), later)

    def run_cell_magic(self, magic_name: str, line: str, cell: str) -> Any:
        self.last_execution_result = None
        self._require_program(magic_name, line)
        value = super().run_cell_magic(magic_name, line, cell)
        # %%capture runs its body as a cell of its own, and drops the result.
        if magic_name == "capture" and self.last_execution_result:
            self.last_execution_result.raise_error()
        return value

    def _require_program(self, magic_name: str, line: str) -> None:
        """Raises an error if the program of `%%script` or of a short form is not installed."""
        magic = self.find_cell_magic(magic_name)
        if getattr(magic, "__module__", None) != "IPython.core.magics.script":
            return
        from IPython.core.magics.script import ScriptMagics

        # IPython would only print that it is missing.
        words = arg_split(self.var_expand(line), posix=True)
        if magic_name == "script":
            command = ScriptMagics.shebang.parser.parse_known_args(words)[1]
        else:
            command = [magic_name]
        if command and not shutil.which(command[0]):
            raise FileNotFoundError(f"%%{magic_name}: the program {command[0]} is not installed.")

    def showtraceback(self, *arguments: Any, **options: Any) -> None:
        error = sys.exc_info()[1]
        if isinstance(error, SystemExit):
            warnings.filterwarnings("ignore", "To exit: use 'exit'")
        if error is None or not is_success(error):
            super().showtraceback(*arguments, **options)


def _checked_cd(change_folder: Callable[[str], object]) -> Callable[[str], None]:
    def cd(line: str) -> None:
        # IPython only prints the error, and the cells go on in the wrong folder.
        target = line.strip().removeprefix("-q").strip()
        if target and not target.startswith("-"):
            path = re.sub(r"\\(.)", r"\1", target.strip("\"'"))
            if not Path(path).expanduser().is_dir():
                raise FileNotFoundError(f"%cd: there is no folder {path}")
        change_folder(line)

    return cd


def _profile_and_exit(profile: Any, magics: Any, code: str, opts: Any, namespace: Any) -> Any:
    """Profiles code for `%prun`, and passes on a `sys.exit` that IPython would only print."""
    exits: list[SystemExit] = []

    def run() -> None:
        try:
            exec(code, namespace)
        except SystemExit as error:
            exits.append(error)

    statistics = profile(magics, "run()", opts, {"run": run})
    if exits:
        raise exits[0]
    return statistics


def _refuse_conda(line: str) -> NoReturn:
    raise UsageError(
        "%conda and %mamba would change an environment that other tasks share. "
        "Use %pip, or list the packages under the task's requirements:."
    )
