"""Holds the state of a running attempt, for notebooks and scripts alike."""

import os
import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from notebook_platform.base.errors import ErrorCode, NbpError, TaskError, suggest
from notebook_platform.execution.attempt import LOG_FILE, Attempt, Outcome
from notebook_platform.execution.deadline import Deadline
from notebook_platform.execution.failures import Exit, Failure, one_line, raised, traceback_of
from notebook_platform.execution.host import serve_calls
from notebook_platform.execution.mounts import mounted_folders
from notebook_platform.execution.packages.inventory import UsedPython
from notebook_platform.execution.packages.overlay_venv import Virtualenv, activated, private_overlay
from notebook_platform.execution.processes.leftovers import Leftovers
from notebook_platform.execution.processes.supervised import Placement
from notebook_platform.execution.processes.warm_kernels import make_scratch
from notebook_platform.execution.redaction import why_unreadable
from notebook_platform.execution.secrets import Secrets
from notebook_platform.execution.task_log import TaskLog
from notebook_platform.execution.variables import task_variables
from notebook_platform.notebooks.api_settings import api_settings
from notebook_platform.notebooks.formats.cells import Notebook
from notebook_platform.notebooks.includes import Includer
from notebook_platform.notebooks.parameters.system_names import asked_for
from notebook_platform.runtime.background.children import is_failure

API_EXTENSION = "notebook_platform.runtime.api"
MOUNTS_EXTENSION = "notebook_platform.runtime.mounts.redirection"
MAX_VALUES = 250
_SEARCHED_LOG = 1_000_000


class RunningAttempt:
    """A running attempt's log, scratch folder and outcome, and the handlers of its code's calls."""

    def __init__(self, attempt: Attempt, secrets: Secrets, deadline: Deadline) -> None:
        self.attempt = attempt
        self.secrets = secrets
        self.deadline = deadline
        self.outcome = Outcome()
        self.ended_early = False
        self.own_failure: str | None = None
        """The message with which the notebook failed itself."""
        self.unseen_place: int | None = None
        """The cell's index or the script's line that started the work which failed unseen."""
        self._unseen: tuple[dict[str, Any], str] | None = None
        self.leftovers = Leftovers(attempt.system_parameters)
        self.wants_restart = False
        self.over = threading.Event()
        """Set when the attempt ends, which cancels the notebooks that it started."""
        self.handlers: dict[str, Callable[..., Any]] = {}
        self.resources = ExitStack()
        self._kept: dict[str, Any] = {}
        source = attempt.source
        self.includer = Includer(
            source.root,
            source.as_pinned,
            attempt.may_run,
            attempt.parameters,
            attempt.system_parameters,
            asked_for=asked_for(attempt.project, attempt.has_window),
            is_used=attempt.is_used,
        )
        env = task_variables(attempt)
        attempt.folder.mkdir(parents=True, exist_ok=True)
        self.log = TaskLog(attempt.folder / LOG_FILE, secrets.in_output, attempt.on_output)
        self.scratch = make_scratch()
        self.address = self.scratch / "host"
        self.placement = Placement(
            source.path.parent,
            env,
            attempt.folder,
            self.scratch,
            attempt.memory_limit,
            self.log.write,
            attempt.input_folders,
            mounted_folders(attempt),
        )

    def close(self) -> None:
        self.resources.close()
        self.log.close()
        shutil.rmtree(self.scratch, ignore_errors=True)

    def notice(self, message: str) -> None:
        self.attempt.on_notice(message)

    @contextmanager
    def serve_session(self, venv: Virtualenv, notebook: Notebook | None) -> Iterator[Virtualenv]:
        """Answers the code's calls, and yields the private overlay that takes what it installs."""
        overlay = private_overlay(self.scratch / "env", venv)
        self.placement = replace(self.placement, env=activated(overlay, dict(self.placement.env)))
        handlers = {"settings": lambda: self._settings(venv, overlay, notebook)}
        handlers |= self.session_handlers()
        self._report_python(venv, overlay)
        with serve_calls(self.address, handlers):
            try:
                yield overlay
            finally:
                self.over.set()
                self._report_python(venv, overlay)

    def session_handlers(self) -> dict[str, Callable[..., Any]]:
        attempt = self.attempt
        return {
            "bare_paths": attempt.bare_paths,
            "set_value": self._set_value,
            "values_of": self._values_of,
            "secret": self.secrets.get,
            "secret_names": self.secrets.names,
            "connection": self.secrets.connection,
            "connection_names": self.secrets.connection_names,
            "included_cells": self.includer.cells,
            "script_content": self.includer.script_content,
            "succeed": self._succeed,
            "fail": self._fail,
            "unseen": self._note_unseen,
            "working_processes": self.leftovers.working,
            "writing_processes": self.leftovers.writing,
            "restart_python": self._restart_python,
            "keep": self._keep,
            **self.handlers,
            **{name: self._watched(handler) for name, handler in attempt.handlers.items()},
        }

    def _report_python(self, venv: Virtualenv, overlay: Virtualenv) -> None:
        attempt = self.attempt
        used = UsedPython(attempt.folder, attempt.source.label, venv, overlay)
        for line in attempt.on_python(used):
            self.log.note("stderr", f"{line}\n")

    def _watched(self, handler: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            try:
                # A feature's handler may store what it is given, as in Dagster's event log.
                return handler(*self.secrets.in_results.data(arguments))
            finally:
                for secret in self.attempt.redacted:
                    self.secrets.add(secret)

        return call

    def _settings(
        self, venv: Virtualenv, overlay: Virtualenv, notebook: Notebook | None
    ) -> dict[str, Any]:
        settings = self.session_settings(notebook)
        settings["session"]["shared_python"] = str(venv.python)
        return settings | {"python": str(overlay.python), "packages": str(overlay.packages[0])}

    def session_settings(self, notebook: Notebook | None) -> dict[str, Any]:
        """Returns what the code's process needs to open its session, but for its Python."""
        attempt, source = self.attempt, self.attempt.source
        api = api_settings(notebook, attempt.project, attempt.has_window)
        return {
            "root": str(source.root),
            "path": str(source.path),
            "files_root": str(attempt.dbfs_folder),
            "extensions": {API_EXTENSION: api, **attempt.extensions, MOUNTS_EXTENSION: None},
            "session": {
                "parameters": {
                    name: self.secrets.get(*given.secret) if given.secret else given.text
                    for name, given in attempt.parameters.items()
                },
                "system_parameters": attempt.system_parameters,
                "facts": dict(attempt.facts),
                "alone": attempt.upstream_values is None,
                "import_folders": [] if attempt.program else [*map(str, source.import_folders)],
                "program": attempt.program and str(attempt.program),
                "scratch": str(self.scratch),
                "layer": attempt.layer and str(attempt.layer),
                "kept": self._kept,
            },
        }

    def _set_value(self, key: str, value: Any) -> None:
        values = self.outcome.values
        if key not in values and len(values) >= MAX_VALUES:
            raise NbpError(
                f"A task may set {MAX_VALUES} task values. Put several in one list or dictionary."
            )
        values[key] = value

    def _values_of(self, task: str, key: str) -> dict[str, Any]:
        if key in self.attempt.redacted_values.get(task, ()):
            raise NbpError(why_unreadable(task, key))
        upstream = self.attempt.upstream_values or {}
        known = {**upstream, self.attempt.task.name: self.outcome.values}
        if task not in known:
            raise NbpError(
                f'"{task}" is not upstream of this task, so its task values cannot be read. '
                f"Check the name and depends_on. {suggest(task, upstream)}"
            )
        return dict(known[task])

    def _succeed(self, exit_value: str | None) -> None:
        if not self.ended_early:
            self.ended_early, self.outcome.exit_value = True, exit_value

    def _fail(self, message: str) -> None:
        self.own_failure = self.own_failure or message

    def _note_unseen(self, error: dict[str, Any], traceback: str, place: int | None) -> None:
        if not self._unseen:
            self.unseen_place, self._unseen = place, (error, traceback)

    def _restart_python(self) -> None:
        self.wants_restart = True

    def _keep(self, kept: dict[str, Any]) -> None:
        self._kept = kept

    def check_own_failure(self) -> None:
        if self.own_failure:
            message = one_line(self.secrets.in_output.text(self.own_failure))
            raise Failure(ErrorCode.NOTEBOOK_ERROR, message)

    def unseen_failure(self, ended: Exit | None = None) -> Failure | None:
        """Returns the failure of background work, if there was one that the code did not see."""
        for pid, status in ended.orphans if ended else ():
            if (command := self.leftovers.awaited.get(pid)) and is_failure(status):
                text = f"The process `{command}` ended with status {status} in the background."
                self._note_unseen({"text": text, "ours": True}, "", None)
        if not self._unseen:
            return None
        error, traceback = self._unseen
        if process := error.get("process"):
            # A spawned process has none of the kernel's hooks, and only prints its exception.
            traceback = traceback_of(process, self._end_of_log())
            error = {**error, "text": " ".join([error["text"], *traceback.splitlines()[-1:]])}
        return raised(error, traceback, self.secrets.in_output, self.attempt.memory_limit)

    def _end_of_log(self) -> str:
        self.log.flush()
        with (self.attempt.folder / LOG_FILE).open("rb") as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - _SEARCHED_LOG))
            return log.read().decode(errors="replace")

    def record(self, error: Failure | NbpError, place: str | None = None) -> None:
        if not isinstance(error, Failure):
            code = error.code if isinstance(error, TaskError) else ErrorCode.INVALID_WORKFLOW
            error = Failure(code, str(error))
        self.outcome.error_code = error.code
        self.outcome.message = f"{place}: {error.message}" if place else error.message
        self.outcome.traceback = error.traceback
        self.outcome.exit_value = None

    @property
    def content(self) -> Path:
        """The file that holds the notebook or script as the run pinned it."""
        return self.attempt.source.as_pinned(self.attempt.source.path)
