"""Delivers alerts from separate processes, so that no destination can hold up or harm a run.

A sender outlives a run worker that is killed. It imports Dagster only when it has a failure to log.
"""

import atexit
import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from notebook_platform.alerts.outbox import NO_RUN, Outbox
from notebook_platform.registry.project import Project

EXIT_WAIT_SECONDS = 90
"""Seconds that a process waits for its senders when it exits."""
_PAUSE_AFTER_CRASH = 10
_SENDERS_PER_RECIPIENT = 4
"""After an outage, the alerts of hundreds of runs may be due at once."""

_senders: dict[subprocess.Popen[bytes], Outbox] = {}
_paused_until: dict[Outbox, float] = {}
_lock = threading.Lock()


def dispatch(outbox: Outbox, *, is_last: bool = False) -> None:
    """Starts a sender if an alert is due and the outbox has none running.

    A running sender may be about to exit, so a run's last dispatch starts one in any case.
    """
    collect_finished()
    with _lock:
        is_busy = outbox in _senders.values() or outbox in _paused_until
        is_busy |= (
            sum(one.name == outbox.name for one in _senders.values()) >= _SENDERS_PER_RECIPIENT
        )
        if (is_busy and not is_last) or not outbox.has_due_alerts():
            return
        arguments = [str(outbox.project.root), outbox.run_id, outbox.name]
        sender = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            # Ctrl-C cancels the run, and that is an event to report too.
            start_new_session=True,
        )
        _senders[sender] = outbox


def collect_finished() -> None:
    with _lock:
        for sender in [sender for sender in _senders if sender.poll() is not None]:
            outbox = _senders.pop(sender)
            if sender.returncode:
                _paused_until[outbox] = time.monotonic() + _PAUSE_AFTER_CRASH
        for outbox in [one for one, until in _paused_until.items() if until <= time.monotonic()]:
            del _paused_until[outbox]


def finish_deliveries() -> None:
    """Waits for this process's senders. Alerts that they leave stay for the scheduler."""
    deadline = time.monotonic() + EXIT_WAIT_SECONDS
    try:
        for sender in list(_senders):
            with suppress(subprocess.TimeoutExpired):
                sender.wait(max(deadline - time.monotonic(), 0))
    finally:
        while _senders:
            sender, _ = _senders.popitem()
            if sender.poll() is None:
                sender.kill()
                sender.wait()
                print("An alert is still undelivered. The scheduler will send it.", file=sys.stderr)


def _deliver_and_log(outbox: Outbox) -> None:
    from notebook_platform.alerts.delivery import deliver

    reports: list[str] = []
    deliver(outbox, reports.append)
    if reports:
        # Whoever read this process's errors may be gone.
        with suppress(OSError):
            print(*reports, sep="\n", file=sys.stderr, flush=True)
    if reports and outbox.run_id != NO_RUN:
        from notebook_platform.orchestration.state.instance import open_instance

        with open_instance(outbox.project) as instance:
            if run := instance.get_run_by_id(outbox.run_id):
                for report in reports:
                    instance.report_engine_event(report, run)


atexit.register(finish_deliveries)
os.register_at_fork(after_in_child=_senders.clear)

if __name__ == "__main__":
    _deliver_and_log(Outbox(Project(Path(sys.argv[1])), *sys.argv[2:]))
