"""Holds a running task as its notebook sees it, and calls the step that started it."""

import json
import socket
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

from notebook_platform.base.json_values import strict_json_value
from notebook_platform.runtime.dbutils.storage import LOCAL, Storage, task_folders

MAX_VALUE_BYTES = 100 * 1024
MAX_EXIT_VALUE_BYTES = 5 * 1024 * 1024
STOP_FILE = "stopped"
"""The supervisor makes this file in the scratch folder just before it interrupts the task."""
FAILED_JOBS_FILE = "failed-jobs"
"""The supervisor lists here, as JSON lines, the jobs that shells left behind and that failed."""


class NotebookEnded(SystemExit):
    """Unwinds the cell of a notebook that has ended itself. `except Exception` lets it pass."""


class HostError(RuntimeError):
    """The step refused a request. The message is for the user."""

    def __init__(self, message: str, code: str | None = None) -> None:
        super().__init__(message)
        self.code = code
        """The task fails with this error code if the notebook does not catch the error."""


@dataclass
class Session:
    shell: Any
    """This is IPython's shell, or `None` in a script."""
    call: Callable[..., Any]
    """`call(name, *arguments)` runs a handler in the step, with JSON in and out."""
    root: Path
    """This is the folder of the project or of the Git checkout."""
    path: Path
    """This is the notebook's or the script's file."""
    files_root: Path
    """`dbfs:/` stands for this folder."""
    parameters: dict[str, str] = field(default_factory=dict)
    """Holds every parameter as the text that a widget gives, secrets included."""
    system_parameters: dict[str, str] = field(default_factory=dict)
    facts: dict[str, str] = field(default_factory=dict)
    alone: bool = True
    """The notebook is not part of a workflow, so `debugValue` holds."""
    import_folders: list[str] = field(default_factory=list)
    """These folders of the project are on `sys.path`."""
    shared_python: str = sys.executable
    """This is the interpreter of the overlay's base, which other machines may have too."""
    program: str | None = None
    """This script of the platform's runs in place of `path`."""
    scratch: str | None = None
    """This temporary folder is deleted when the attempt ends, however it ends."""
    layer: str | None = None
    """This is the folder of the scratch layer that takes the task's writes, if there is one."""
    kept: dict[str, Any] = field(default_factory=dict)
    """This JSON data outlives `restart_python`."""
    finishers: list[Callable[[bool], None]] = field(default_factory=list)
    """Each is called after the last cell, the latest first, with whether the task succeeded."""
    before_call: Callable[[], None] = lambda: None
    """This is called just before the notebook runs another."""
    before_end: Callable[[int | str], None] = lambda code: None
    """This is called with the exit code just before the notebook ends itself."""
    bare_paths: Callable[[], str] = lambda: LOCAL
    """Returns what a bare path means, `dbfs` or `local`. The first call may read the code."""

    @property
    def storage(self) -> Storage:
        """The rule for this task's paths."""
        folders = task_folders(self.system_parameters)
        layer = Path(self.layer) if self.layer else None
        return Storage(self.files_root, folders, self.root, lambda: self.bare_paths(), layer)

    def load_extension(self, module: str, settings: Any) -> None:
        if finisher := import_module(module).install(self, settings):
            self.finishers.append(finisher)

    def set_value(self, key: str, value: Any) -> None:
        if not isinstance(key, str) or not key:
            raise TypeError(f"The key of a task value must be text, not {key!r}.")
        try:
            text = json.dumps(strict_json_value(value), ensure_ascii=False, separators=(",", ":"))
        except (TypeError, ValueError, RecursionError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(
                f'The task value "{key}" is not JSON: {error}. '
                "Convert it to text, finite numbers, dates, lists and dictionaries."
            ) from None
        if (size := len(text.encode())) > MAX_VALUE_BYTES:
            raise ValueError(
                f'The task value "{key}" is {size:,} bytes as JSON, and the limit is 100 KiB. '
                "Write the data to a managed output or a file, and pass its path."
            )
        self.call("set_value", key, json.loads(text))

    def run_notebook(
        self, target: str, caller: Path, timeout: float, arguments: dict[str, str]
    ) -> str | None:
        """Runs a notebook in a kernel of its own, and returns its exit value."""
        self.before_call()
        value: str | None = self.call("run_notebook", target, str(caller), timeout, arguments)
        return value

    def restart_python(self) -> None:
        """Makes the cells after this one run in a new kernel."""
        self.call("restart_python")

    def succeed(self, exit_value: str | None = None) -> NoReturn:
        """Ends the notebook as a success."""
        if exit_value and (size := len(exit_value.encode())) > MAX_EXIT_VALUE_BYTES:
            raise ValueError(
                f"The exit value is {size:,} bytes, and the limit is 5 MiB. "
                "Write the data to a managed output or a file, and return its path."
            )
        self.call("succeed", exit_value)
        self._end(0)

    def fail(self, message: str) -> NoReturn:
        """Ends the notebook as a failure, whatever it catches."""
        self.call("fail", message)
        self._end(message)

    def _end(self, code: int | str) -> NoReturn:
        self.before_end(code)
        raise NotebookEnded(code)


def call_host(address: str, name: str, *arguments: Any) -> Any:
    # A connection for each call lets threads and forked processes call at the same time.
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(address)
        connection.sendall(json.dumps([name, arguments]).encode() + b"\n")
        with connection.makefile("rb") as replies:
            reply = json.loads(replies.readline())
    if "error" in reply:
        raise HostError(reply["error"], reply["code"])
    return reply["result"]


_current: Session | None = None


def activate(session: Session) -> None:
    global _current
    _current = session


def is_active() -> bool:
    return _current is not None


def current() -> Session:
    if _current is None:
        raise RuntimeError("This works only in a task that Notebook Platform runs.")
    return _current
