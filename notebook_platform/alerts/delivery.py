"""Empties an outbox, trying again where a destination fails."""

import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from notebook_platform.alerts.outbox import LIFETIME, Outbox, PendingAlert
from notebook_platform.alerts.transport import send
from notebook_platform.alerts.webhook import Refusal
from notebook_platform.base.errors import NbpError
from notebook_platform.base.locks import locked

QUICK_DELAYS = (1, 2, 4)
"""Seconds between the first tries, for which the end of `nbp run` waits."""
QUICK_PERIOD = timedelta(seconds=15)
SLOW_DELAYS = (timedelta(minutes=1), timedelta(hours=1))
"""The shortest and the longest wait between later tries."""


def deliver(outbox: Outbox, report: Callable[[str], None]) -> None:
    """Sends an outbox's alerts until each is delivered, given up, or left for a later try."""
    with locked(outbox.lock_file):
        while alerts := outbox.pending():
            wait = (min(alert.next_try for alert in alerts) - datetime.now(UTC)).total_seconds()
            if wait > max(QUICK_DELAYS):
                return
            time.sleep(max(wait, 0))
            for alert in alerts:
                if alert.next_try <= datetime.now(UTC) and _send_once(outbox, alert, report):
                    _postpone(outbox, alert.next_try)
                    break


def retry_delay(alert: PendingAlert, now: datetime) -> timedelta:
    failing_for = now - (alert.first_try or now)
    if alert.tries <= len(QUICK_DELAYS) and failing_for < QUICK_PERIOD:
        return timedelta(seconds=QUICK_DELAYS[alert.tries - 1])
    return min(max(failing_for, SLOW_DELAYS[0]), SLOW_DELAYS[1])


def _postpone(outbox: Outbox, moment: datetime) -> None:
    for alert in outbox.pending():
        if alert.next_try < moment:
            outbox.save(alert.model_copy(update={"next_try": moment}))


def _send_once(outbox: Outbox, alert: PendingAlert, report: Callable[[str], None]) -> bool:
    """Tries an alert, and returns whether its destination asked to be left alone for a time."""
    label = f'The alert "{alert.message.title}" to {alert.recipient}'
    alert.first_try = alert.first_try or datetime.now(UTC)
    alert.tries += 1
    try:
        send(outbox.project, alert)
    except NbpError as error:
        now = datetime.now(UTC)
        if now - alert.first_try > LIFETIME:
            outbox.close(alert)
            report(f"{label} was given up after a day. {error}")
            return False
        asked = min(error.wait, LIFETIME) if isinstance(error, Refusal) else timedelta()
        delay = max(retry_delay(alert, now), asked)
        alert.error, alert.next_try = str(error), now + delay
        outbox.save(alert)
        if delay.total_seconds() > max(QUICK_DELAYS):
            tries = f"{alert.tries} tries" if alert.tries > 1 else "1 try"
            report(
                f"{label} could not be delivered in {tries}. {alert.error} "
                "It is tried again for a day, while the run or the scheduler is running."
            )
        return bool(asked)
    outbox.close(alert)
    if alert.error:
        report(f"{label} was delivered on try {alert.tries}. Before that: {alert.error}")
    return False
