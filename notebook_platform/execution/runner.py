"""Runs one attempt of a notebook or a script."""

import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib import import_module
from itertools import count

from notebook_platform.base.errors import ErrorCode, NbpError, TaskError
from notebook_platform.execution.attempt import Attempt, Outcome
from notebook_platform.execution.deadline import Deadline
from notebook_platform.execution.failures import Failure
from notebook_platform.execution.notebook_task import run_notebook
from notebook_platform.execution.running_attempt import RunningAttempt
from notebook_platform.execution.script_task import run_script
from notebook_platform.execution.secrets import Secrets
from notebook_platform.execution.spark_sql_task import run_spark_sql
from notebook_platform.execution.wheel_task import run_wheel
from notebook_platform.registry.values import Argument

MAX_NOTEBOOK_DEPTH = 10
_PROGRAMS = {
    "notebook": run_notebook,
    "script": run_script,
    "sql": run_spark_sql,
    "package": run_wheel,
}


def run_attempt(
    attempt: Attempt, program: Callable[[RunningAttempt], None] | None = None
) -> Outcome:
    """Runs an attempt, and returns when all its processes are gone. It is thread-safe.

    `program` takes the place of the one that runs the task's kind of code.
    """
    try:
        secrets = Secrets(attempt)
        usual = _PROGRAMS.get(attempt.task.spec.code_format, run_script)
        return _run(attempt, program or usual, secrets, ())
    except TaskError as error:
        return Outcome(error.code, error.message)


def _run(
    attempt: Attempt,
    program: Callable[[RunningAttempt], None],
    secrets: Secrets,
    outer: tuple[threading.Event, ...],
) -> Outcome:
    # `outer` holds the events of the notebooks that called this one.
    running = RunningAttempt(
        attempt, secrets, Deadline(attempt.task.timeout, attempt.cancel, *outer)
    )
    running.handlers["run_notebook"] = partial(_run_child, running, outer, count(1))
    try:
        running.deadline.check()
        program(running)
    except (Failure, NbpError) as error:
        running.record(error)
    finally:
        running.close()
    return running.outcome


def _run_child(
    parent: RunningAttempt,
    outer: tuple[threading.Event, ...],
    numbers: "count[int]",
    target: str,
    caller: str,
    timeout: float,
    arguments: dict[str, str],
) -> str | None:
    """Runs a notebook for `dbutils.notebook.run`, and returns its exit value."""
    if len(outer) >= MAX_NOTEBOOK_DEPTH:
        raise NbpError(
            f"notebook.run is nested more than {MAX_NOTEBOOK_DEPTH} deep. "
            f"Check whether {target} ends up running itself."
        )
    attempt = parent.attempt
    source = replace(attempt.source, path=parent.includer.locate(target, caller))
    # The workflow's parameters reach a child as they reach a task; the parent's own do not.
    inherited = {name: given for name, given in attempt.parameters.items() if not given.own}
    child = replace(
        attempt,
        task=attempt.task.model_copy(update={"timeout": timeout}),
        source=source,
        folder=attempt.folder / "notebooks" / str(next(numbers)),
        parameters=inherited
        | {name: Argument(text, text, own=True) for name, text in arguments.items()},
        on_cell=lambda number, total: None,
        on_output=parent.log.note,
    )
    outcome = _run(child, run_notebook, parent.secrets, (*outer, parent.over))
    kept = f" Its notebook is {outcome.notebook}" if outcome.notebook else ""
    if outcome.error_code:
        # The child's timeout is an error of the cell that waited, which a retry may overcome.
        is_timeout = outcome.error_code is ErrorCode.TIMEOUT
        code = ErrorCode.NOTEBOOK_ERROR if is_timeout else outcome.error_code
        message = (outcome.message or "").rstrip(".")
        raise TaskError(code, f"notebook.run of {source.label} failed: {message}.{kept}")
    parent.notice(f"notebook.run of {source.label} succeeded.{kept}")
    parent.outcome.values.update(outcome.values)
    return outcome.exit_value


def preload() -> None:
    """Loads schemas and codecs in the run worker, so that each forked step need not."""
    from nbformat.v4 import new_code_cell, new_output

    # These compile nbformat's schema.
    new_code_cell()
    new_output("stream")
    for module in ("encodings.idna", "encodings.utf_8_sig"):
        import_module(module)
