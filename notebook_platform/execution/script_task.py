"""Runs a plain Python script."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from notebook_platform.base.errors import ErrorCode, TaskError
from notebook_platform.execution.deadline import INTERRUPT_GRACE, Deadline, Stopped
from notebook_platform.execution.failures import Exit, Failure, died, one_line, raised
from notebook_platform.execution.packages.installer import venv_for
from notebook_platform.execution.packages.kernel_packages import FOR_SCRIPTS, task_python
from notebook_platform.execution.processes.supervised import Placement, ProcessTree
from notebook_platform.execution.processes.task_python import SCRIPT
from notebook_platform.execution.running_attempt import RunningAttempt
from notebook_platform.notebooks.analysis.requirements import Requirements, script_requirements
from notebook_platform.notebooks.formats.reader import read_script


class ScriptEnd:
    """Hears how a script ends, and raises the failure that this means."""

    def __init__(self, running: RunningAttempt) -> None:
        self._running = running
        self._failures: list[Failure] = []
        running.handlers["raised"] = self._note_exception

    def _note_exception(self, error: dict[str, Any], traceback: str, line: int | None) -> None:
        attempt = self._running.attempt
        failure = raised(error, traceback, self._running.secrets.in_output, attempt.memory_limit)
        if line and not attempt.program:
            failure.message = f"line {line}: {failure.message}"
        self._failures.append(failure)

    def judge(self, ended: Exit) -> None:
        running = self._running
        running.log.flush()
        running.check_own_failure()
        if self._failures:
            raise self._failures[0]
        if unseen := running.unseen_failure(ended):
            if running.unseen_place and not running.attempt.program:
                unseen.message = f"line {running.unseen_place}: {unseen.message}"
            raise unseen
        if ended.status != 0 or ended.over_limit:
            failure = died("script", ended, running.attempt.memory_limit, running.log.tail)
            if ended.status and ended.status > 0 and not ended.over_limit:
                last = one_line(running.log.tail.rpartition("\n")[2])
                failure.code = ErrorCode.NOTEBOOK_ERROR
                failure.message = f"The script exited with status {ended.status}. {last}".strip()
            raise failure


def run_script(running: RunningAttempt, program: Path | None = None) -> None:
    """Runs the attempt's script, or a program of the platform's in its place."""
    attempt, end = running.attempt, ScriptEnd(running)
    program = program or attempt.program
    venv = venv_for(running, Requirements() if program else requirements_of(running))
    with running.serve_session(venv, None) as overlay:
        python = task_python(running, venv, overlay, FOR_SCRIPTS)
        arguments = (str(running.address), str(program or running.content), *attempt.arguments)
        command = python.command(SCRIPT, *arguments)
        variables = {f"NBP_{name}": text for name, text in attempt.system_parameters.items()}
        placement = running.placement.with_env({**variables, "PYTHONUNBUFFERED": "1"})
        ended = _run(running, command, placement)
    end.judge(ended)


def requirements_of(running: RunningAttempt) -> Requirements:
    return script_requirements(_text(running), running.attempt.source.label)


def _text(running: RunningAttempt) -> str:
    label = running.attempt.source.label
    text = read_script(running.content, label)
    # JSON can be a valid Python expression, and Databricks' magics are comments.
    has_magics = text.startswith("# Databricks notebook source") and "\n# MAGIC %" in text
    if running.content.suffix == ".ipynb" or has_magics:
        message = f"{label} is a notebook. Run it with notebook: in place of script:."
        raise TaskError(ErrorCode.INVALID_NOTEBOOK, message)
    return text


def _run(running: RunningAttempt, command: list[str], placement: Placement) -> Exit:
    with ProcessTree(command, placement) as tree:
        try:
            return tree.run(running.deadline.check)
        except Stopped:
            running.over.set()
            tree.interrupt()
            with suppress(Stopped):
                tree.run(Deadline(INTERRUPT_GRACE).check)
            raise
