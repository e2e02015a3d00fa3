"""Runs a step in a process of its own on this machine."""

import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from notebook_platform.base.errors import ErrorCode, TaskError
from notebook_platform.dagster_compat import compute_logs
from notebook_platform.dagster_compat.plan import GatedPlan, execute_step_command
from notebook_platform.execution.processes.supervised import attempt_is_over
from notebook_platform.orchestration.runs.dead_workers import signs_of_life

STOP_SECONDS = 8
"""How long a worker that is told to stop has before it is killed."""


def can_fork() -> bool:
    # On macOS, system libraries that were used before a fork can crash the child.
    return sys.platform == "linux" and not os.environ.get("NBP_NO_FORK")


class LocalWorker:
    """A step's process: a fork of the run worker, or else a new Python that loads the job."""

    def __init__(
        self, plan: GatedPlan, key: str, folder: Path | None, env: Mapping[str, str]
    ) -> None:
        """`folder` is the attempt's, or `None` for a step that is not one of our tasks."""
        self._folder = folder
        body: Callable[[], None] = partial(plan.execute_here, key)
        if not can_fork():
            arguments = plan.handler_context(key).execute_step_args.get_command_args()
            body = partial(execute_step_command, list(arguments))
        method = multiprocessing.get_context("fork" if can_fork() else "spawn")
        self._process = method.Process(  # type: ignore[attr-defined]
            target=_work,
            args=(body, dict(env), os.getpid(), folder is not None, signs_of_life()),
            name=key,
        )
        self._process.start()
        self.sentinel: int | None = self._process.sentinel

    def is_gone(self) -> bool:
        if self._process.exitcode is None:
            return False
        self.sentinel = None
        return self._folder is None or attempt_is_over(self._folder)

    def failure(self) -> TaskError:
        code = self._process.exitcode
        how = f"was killed by {signal.Signals(-code).name}" if code < 0 else f"exited with {code}"
        return TaskError(ErrorCode.WORKER_DIED, f"its worker process {how}")

    def stop(self) -> None:
        self._process.terminate()

    def kill(self) -> None:
        self._process.kill()


def _work(
    body: Callable[[], None], env: dict[str, str], parent: int, is_task: bool, held: object
) -> None:
    """Runs a step. While it has `held`, its run is not closed, since it may yet publish."""
    # Ctrl-C must reach only the run worker, which then stops its steps in an orderly way.
    os.setsid()
    os.environ.update(env)
    threading.Thread(target=_end_with_parent, args=(parent,), daemon=True).start()
    if is_task:
        compute_logs.capture_directly()
        # Standard output may belong to --json.
        os.dup2(2, 1)
    body()


def _end_with_parent(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(STOP_SECONDS)
    os.kill(os.getpid(), signal.SIGKILL)
