"""Turns the ways in which a task can go wrong into messages."""

import re
import signal
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from notebook_platform.base.errors import ErrorCode
from notebook_platform.execution.packages.missing_modules import platform_hint
from notebook_platform.execution.redaction import Redactor

_MAX_MESSAGE = 1000
_MAX_TRACEBACK = 20_000
_COLOURS = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")

_HINTS = (
    (
        r"StdinNotImplementedError|EOFError: EOF when reading a line",
        "Nobody can type into a task: use a parameter or a secret.",
    ),
    (
        r"RuntimeError: (asyncio.run\(\) cannot be called|This event loop is already running)",
        "A notebook already has an event loop: write `await main()` at the top level.",
    ),
    (
        r"BrokenProcessPool",
        'With the "spawn" and "forkserver" start methods, workers cannot import a function that '
        'a cell defines: move it to a .py file beside the notebook, or use "fork".',
    ),
    (r"RetryRequested", "To ask for a retry, pass it to dagstermill.yield_event."),
    (
        r"ModuleNotFoundError: No module named 'dlt'",
        "Databricks' declarative pipelines (dlt) are not supported: rewrite the pipeline as tasks. "
        "For dltHub's package of that name, add dlt to the task's requirements:.",
    ),
    (r"ModuleNotFoundError", "If it is a package, add it to the task's requirements:."),
    (
        r"ShellCommandError: `(?!%pip)",
        "To go on after a failing command, set allow_shell_errors: true on the task.",
    ),
)


@dataclass(frozen=True)
class Exit:
    status: int | None
    """The exit status: negative for a signal, and `None` when the supervisor itself was killed."""
    peak_memory: int = 0
    over_limit: bool = False
    """The process was ended for passing the task's memory limit."""
    out_of_memory: bool = False
    """The operating system killed the process for memory."""
    input_error: str | None = None
    """The reason why the supervisor could not go on guarding the task's inputs."""
    orphans: Sequence[Sequence[int]] = ()
    """The id and the status of the last detached processes that ended badly by themselves."""


@dataclass
class Failure(Exception):
    """The error that ends an attempt. The runner adds the cell to its message."""

    code: ErrorCode
    message: str
    traceback: str | None = None


def without_colours(text: str) -> str:
    return _COLOURS.sub("", text)


def one_line(text: str) -> str:
    line = " ".join(without_colours(text).split())
    return line if len(line) <= _MAX_MESSAGE else f"{line[:_MAX_MESSAGE]}..."


def in_units(size: int) -> str:
    return f"{size / 2**30:.1f} GiB" if size >= 2**30 else f"{size / 2**20:.0f} MiB"


def raised(
    error: Mapping[str, Any], traceback: str, redactor: Redactor, memory_limit: int | None
) -> Failure:
    """Returns the failure for an exception that `runtime.exits.describe` has described."""
    text = one_line(redactor.text(error["text"]))
    message = text if error.get("ours") else ": ".join(filter(None, (error["name"], text)))
    if notes := error.get("notes"):
        message += f" ({one_line(redactor.text('; '.join(notes)))})"
    code = ErrorCode(error.get("code") or ErrorCode.NOTEBOOK_ERROR)
    hints = (hint for pattern, hint in _HINTS if re.match(pattern, message))
    hint = platform_hint(message, without_colours(traceback)) or next(hints, None)
    if error.get("memory"):
        code = ErrorCode.OUT_OF_MEMORY
        hint = _memory_hint(memory_limit, error.get("address_space"))
    if hint:
        message = f"{message.rstrip('.')}. {hint}"
    return Failure(code, message, _shortened(redactor.text(without_colours(traceback))) or None)


def traceback_of(process: str, log: str) -> str:
    """Returns the last traceback that `multiprocessing` printed for a process of this name."""
    pattern = rf"Process {re.escape(process)}:\n(?s:.*?)(Traceback .*\n(?: .*\n)+.*)"
    return str(["", *re.findall(pattern, log)][-1])


def _shortened(text: str) -> str:
    half = _MAX_TRACEBACK // 2
    return text if len(text) <= _MAX_TRACEBACK else f"{text[:half]}\n...\n{text[-half:]}"


def _memory_hint(limit: int | None, address_space: int | None = None) -> str:
    if address_space:
        return f"The process may use {in_units(address_space)} (RLIMIT_AS). Raise that or use less."
    if limit:
        return f"The task's limit is {in_units(limit)}. Give it a larger size, or use less."
    return "The machine ran out of memory. Use less, or run fewer tasks at once."


def died(what: str, ended: Exit, memory_limit: int | None, last_words: str) -> Failure:
    """Returns the failure for a kernel or a script that ended without saying why."""
    peak = f"Peak memory: {in_units(ended.peak_memory)}."
    if ended.over_limit or ended.out_of_memory:
        how = "passed its memory limit" if ended.over_limit else "was killed for memory (SIGKILL)"
        # In a pod the system enforces the limit first, and counts the step's memory in it.
        near_limit = memory_limit and ended.peak_memory > memory_limit / 2
        hint = _memory_hint(memory_limit if near_limit else None)
        return Failure(ErrorCode.OUT_OF_MEMORY, f"The {what} {how}. {peak} {hint}")
    if ended.status is None:
        return Failure(ErrorCode.KERNEL_DIED, f"The process that supervised the {what} was killed.")
    if ended.status >= 0:
        how = f"exited with status {ended.status}"
    else:
        names = {known.value: known.name for known in signal.Signals}
        how = f"was killed by {names.get(-ended.status, 'a signal')} (signal {-ended.status})"
    return Failure(ErrorCode.KERNEL_DIED, f"The {what} {how}. {peak}", last_words or None)
