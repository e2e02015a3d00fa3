"""Processes that deliver alerts, so that no destination can hold up or harm a run.

A courier outlives a run worker that is killed. It imports Dagster only when it has trouble to log.
"""

import atexit
import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from notebook_platform.alerts.outbox import Outbox
from notebook_platform.registry.project import Project

PATIENCE = 90
"""Seconds that a process waits for its couriers when it exits."""
_PAUSE_AFTER_CRASH = 60

_couriers: dict[subprocess.Popen[bytes], Outbox] = {}
_paused_until: dict[Outbox, float] = {}
_lock = threading.Lock()


def dispatch(outbox: Outbox, *, last_call: bool = False) -> None:
    """Starts a courier if a letter is due and none is at work on it.

    One that is at work may be just about to leave, so the last call does not rely on it.
    """
    collect_finished()
    with _lock:
        is_busy = outbox in _couriers.values() or _paused_until.get(outbox, 0) > time.monotonic()
        if (is_busy and not last_call) or not outbox.has_due_letters():
            return
        arguments = [str(outbox.project.root), outbox.run_id, outbox.name]
        courier = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            # Ctrl-C cancels the run, and that is an event to report too.
            start_new_session=True,
        )
        _couriers[courier] = outbox


def collect_finished() -> None:
    with _lock:
        for courier in [courier for courier in _couriers if courier.poll() is not None]:
            outbox = _couriers.pop(courier)
            if courier.returncode:
                _paused_until[outbox] = time.monotonic() + _PAUSE_AFTER_CRASH


def finish_deliveries() -> None:
    """Waits for this process's couriers. Letters that they leave stay for the scheduler."""
    deadline = time.monotonic() + PATIENCE
    try:
        for courier in list(_couriers):
            with suppress(subprocess.TimeoutExpired):
                courier.wait(max(deadline - time.monotonic(), 0))
    finally:
        while _couriers:
            courier, _ = _couriers.popitem()
            if courier.poll() is None:
                courier.kill()
                courier.wait()
                print("An alert is still undelivered. The scheduler will send it.", file=sys.stderr)


def _work(outbox: Outbox) -> None:
    from notebook_platform.alerts.delivery import deliver

    reports: list[str] = []
    deliver(outbox, reports.append)
    if reports:
        # Whoever read this process's errors may be gone.
        with suppress(OSError):
            print(*reports, sep="\n", file=sys.stderr, flush=True)
        from notebook_platform.orchestration.state.instance import open_instance

        with open_instance(outbox.project) as instance:
            if run := instance.get_run_by_id(outbox.run_id):
                for report in reports:
                    instance.report_engine_event(report, run)


atexit.register(finish_deliveries)
os.register_at_fork(after_in_child=_couriers.clear)

if __name__ == "__main__":
    _work(Outbox(Project(Path(sys.argv[1])), *sys.argv[2:]))
