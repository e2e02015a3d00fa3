"""Runs a workflow for many windows, with no daemon."""

import signal
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import dagster as dg

from notebook_platform.base.errors import ErrorCode, NbpError
from notebook_platform.orchestration.context.run_config import settings_of
from notebook_platform.orchestration.runs.start import start_run
from notebook_platform.orchestration.runs.worker_process import WorkerProcess
from notebook_platform.orchestration.state import tags
from notebook_platform.orchestration.state.history import run_result
from notebook_platform.orchestration.state.ownership import is_own
from notebook_platform.orchestration.state.results import RunResult
from notebook_platform.orchestration.state.scratch_runs import is_scratch
from notebook_platform.outputs.environments import ActiveEnvironment, default_environment
from notebook_platform.registry.models.workflow import Workflow
from notebook_platform.registry.states import RunState

_POLL_SECONDS = 0.05
Result = TypeVar("Result", bound=RunResult)


@dataclass(frozen=True)
class Backfill:
    """A backfill runs one workflow for many windows. A canceled run stops further windows."""

    instance: dg.DagsterInstance
    environment: ActiveEnvironment
    workflow: Workflow
    parameters: Mapping[str, str]
    user: str

    def has_succeeded(self, key: str) -> bool:
        """Returns whether the window's last run of all tasks in this environment succeeded."""
        name, default = self.workflow.name, default_environment(self.environment.project.platform)
        wanted = dg.RunsFilter(tags={tags.WORKFLOW: name, tags.PARTITION: key})
        for run in self.instance.get_runs(wanted):
            is_here = settings_of(run, name).get("environment", default) == self.environment.name
            if is_here and not is_scratch(run) and is_own(self.environment.project, run):
                result = run_result(self.instance, run.run_id)
                if all(one.error_code != ErrorCode.NOT_SELECTED for one in result.tasks.values()):
                    return result.state is RunState.SUCCESS
        return False

    def run_in_turn(
        self,
        keys: Sequence[str],
        follow: Callable[[Callable[[], RunResult]], RunResult],
        *,
        stops_at_failure: bool,
    ) -> Iterator[tuple[str, RunResult]]:
        """Runs the windows one by one in this process, and yields each with its result."""
        # Only the first run pays for imports.
        start = partial(
            start_run,
            self.environment.project,
            self.instance,
            self.workflow,
            parameters=self.parameters,
            environment=self.environment.name,
        )
        for key in keys:
            result = follow(partial(start, tags={tags.PARTITION: key, tags.USER: self.user}))
            yield key, result
            if result.state is RunState.CANCELED or (
                stops_at_failure and result.state is not RunState.SUCCESS
            ):
                return

    def run_side_by_side(
        self, keys: Sequence[str], start: Callable[..., Result]
    ) -> Iterator[tuple[str, Result | str]]:
        """Calls `start(date=key)` in a new process for each window, and yields runs as they end.

        Where a process gives no run, its error is yielded instead, and no further window starts.
        """
        waiting = deque(keys)
        # A process is the worker of one run at a time.
        running: dict[str, WorkerProcess[Result]] = {}
        with _stop_requests() as signals:
            while running or waiting:
                while waiting and len(running) < self.workflow.max_concurrent_runs:
                    key = waiting.popleft()
                    running[key] = WorkerProcess(partial(start, date=key))
                time.sleep(_POLL_SECONDS)
                if signals:
                    signals.clear()
                    waiting.clear()
                    for worker in running.values():
                        worker.cancel()
                for key in [key for key, worker in running.items() if worker.has_ended]:
                    try:
                        outcome: Result | str = running.pop(key).result()
                    except (NbpError, RuntimeError) as error:
                        outcome = str(error)
                    yield key, outcome
                    if isinstance(outcome, str) or outcome.state is RunState.CANCELED:
                        waiting.clear()


@contextmanager
def _stop_requests() -> Iterator[list[int]]:
    signals: list[int] = []
    with ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if signal.getsignal(number) is not signal.SIG_IGN:
                before = signal.signal(number, lambda number, frame: signals.append(number))
                stack.callback(signal.signal, number, before)
        yield signals
