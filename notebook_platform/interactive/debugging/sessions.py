"""Writes a past attempt's notebook, and holds the session that the notebook's first cell opens."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from nbformat import NotebookNode

from notebook_platform.base.errors import TaskError
from notebook_platform.execution.jupyter.kernel_specs import KernelChoice
from notebook_platform.execution.notebook_task import open_kernel
from notebook_platform.execution.runner import run_attempt
from notebook_platform.execution.running_attempt import RunningAttempt
from notebook_platform.interactive.debugging import notebook_file, task_cells
from notebook_platform.interactive.debugging.front_end import FrontEnd
from notebook_platform.interactive.debugging.past_attempt import Say, prepared_again
from notebook_platform.interactive.debugging.past_records import PastAttempt
from notebook_platform.interactive.debugging.relay import Relay


@dataclass(frozen=True)
class Written:
    notebook: Path
    differences: list[str]
    edited: list[Path]


def write_notebook(past: PastAttempt) -> Written:
    """Prepares all but the kernel, so that what is gone or differs is known at once."""
    differences: list[str] = []
    found: list[NotebookNode] = []
    _stand_at(past, threading.Event(), differences.append, lambda _, nb, kernel: found.append(nb))
    file, edited = notebook_file.save(
        past, notebook_file.debug_notebook(past, found[0], differences)
    )
    return Written(file, differences, edited)


def serve(past: PastAttempt, front: FrontEnd) -> None:
    """Runs the notebook's cells in the task's kernel, until either of them ends."""
    _stand_at(
        past,
        front.left,
        lambda difference: front.show("stderr", f"{difference}\n"),
        lambda running, notebook, kernel: Relay(running, notebook, kernel, front).run(),
        front.show,
    )


def _stand_at(
    past: PastAttempt,
    cancel: threading.Event,
    on_difference: Say,
    use: Callable[[RunningAttempt, NotebookNode, KernelChoice], None],
    on_output: Callable[[str, str], None] = lambda stream, text: None,
) -> None:
    said: set[str] = set()

    def say(difference: str) -> None:
        if difference not in said:
            said.add(difference)
            on_difference(difference)

    def program(running: RunningAttempt) -> None:
        notebook = task_cells.task_notebook(running)
        open_kernel(running, notebook, partial(use, running, notebook))

    with prepared_again(past, cancel, say) as attempt:
        attempt.on_output = on_output
        attempt.handlers["dagstermill_log"] = lambda level, text: on_output("stderr", f"{text}\n")
        task_cells.adapt(attempt)
        outcome = run_attempt(attempt, program)
    if outcome.error_code:
        raise TaskError(outcome.error_code, outcome.message or "")
