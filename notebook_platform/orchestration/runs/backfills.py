"""Runs a workflow for many windows, with no daemon."""

import json
import signal
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

import dagster as dg

from notebook_platform.base.errors import ErrorCode
from notebook_platform.orchestration.context.run_config import settings_of
from notebook_platform.orchestration.runs.start import start_run
from notebook_platform.orchestration.state import tags
from notebook_platform.orchestration.state.history import run_result
from notebook_platform.orchestration.state.ownership import is_own
from notebook_platform.orchestration.state.results import RunResult
from notebook_platform.outputs.environments import ActiveEnvironment, default_environment
from notebook_platform.registry.models.workflow import Workflow
from notebook_platform.registry.states import RunState

_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class Backfill:
    """Canceling one of its runs ends it: no further window starts."""

    instance: dg.DagsterInstance
    environment: ActiveEnvironment
    workflow: Workflow
    parameters: Mapping[str, str]

    def has_succeeded(self, key: str) -> bool:
        """Whether the window's last run of all tasks, in this environment, did."""
        name, default = self.workflow.name, default_environment(self.environment.project.platform)
        wanted = dg.RunsFilter(tags={tags.WORKFLOW: name, tags.PARTITION: key})
        for run in self.instance.get_runs(wanted):
            is_here = settings_of(run, name).get("environment", default) == self.environment.name
            if is_here and is_own(self.environment.project, run):
                result = run_result(self.instance, run.run_id)
                if all(one.error_code != ErrorCode.NOT_SELECTED for one in result.tasks.values()):
                    return result.state is RunState.SUCCESS
        return False

    def run_in_turn(
        self, keys: Sequence[str], follow: Callable[[Callable[[], RunResult]], RunResult]
    ) -> Iterator[tuple[str, RunResult]]:
        """In this process, so that only the first run pays for imports."""
        start = partial(
            start_run,
            self.environment.project,
            self.instance,
            self.workflow,
            parameters=self.parameters,
            environment=self.environment.name,
        )
        for key in keys:
            result = follow(partial(start, tags={tags.PARTITION: key}))
            yield key, result
            if result.state is RunState.CANCELED:
                return

    def run_side_by_side(self, keys: Sequence[str]) -> Iterator[tuple[str, RunResult | str]]:
        """A process is the worker of one run at a time, so each gets an `nbp run` of its own.

        Where that gives no result, its last words stand for one, and no further window starts.
        """
        waiting = deque(keys)
        running: dict[str, _Child] = {}
        with _stop_requests() as signals:
            while running or waiting:
                while waiting and len(running) < self.workflow.max_concurrent_runs:
                    key = waiting.popleft()
                    running[key] = _Child(self._command(key))
                time.sleep(_POLL_SECONDS)
                if signals:
                    signals.clear()
                    waiting.clear()
                    for child in running.values():
                        child.cancel()
                for key in [key for key, child in running.items() if child.has_ended]:
                    result = self._result(running.pop(key))
                    yield key, result
                    if isinstance(result, str) or result.state is RunState.CANCELED:
                        waiting.clear()

    def _result(self, child: "_Child") -> RunResult | str:
        printed, said = child.printed()
        if printed:
            return run_result(self.instance, json.loads(printed)["run_id"])
        return said.strip().removeprefix("Error: ") or "its process was killed"

    def _command(self, key: str) -> list[str]:
        return [
            *(sys.executable, "-P", "-m", "notebook_platform"),
            *("-C", str(self.environment.project.root), "run", "--json"),
            *("--date", key, "--env", self.environment.name),
            *(f"--parameter={name}={value}" for name, value in self.parameters.items()),
            *("--", self.workflow.name),
        ]


class _Child:
    def __init__(self, command: Sequence[str]) -> None:
        self._out, self._err = tempfile.TemporaryFile(), tempfile.TemporaryFile()  # noqa: SIM115
        # In a session of its own, Ctrl-C reaches it once, through `cancel`.
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=self._out,
            stderr=self._err,
            start_new_session=True,
        )

    @property
    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def cancel(self) -> None:
        self._process.send_signal(signal.SIGTERM)

    def printed(self) -> tuple[str, str]:
        with self._out, self._err:
            self._out.seek(0)
            self._err.seek(0)
            return self._out.read().decode(), self._err.read().decode(errors="replace")[-2000:]


@contextmanager
def _stop_requests() -> Iterator[list[int]]:
    signals: list[int] = []
    with ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is not signal.SIG_IGN:
                before = signal.signal(number, lambda number, frame: signals.append(number))
                stack.callback(signal.signal, number, before)
        yield signals
