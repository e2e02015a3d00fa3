"""Empties an outbox, trying again where a destination fails."""

import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from filelock import FileLock

from notebook_platform.alerts.outbox import Outbox, PendingAlert
from notebook_platform.alerts.transport import send
from notebook_platform.base.errors import NbpError

QUICK_DELAYS = (1, 2, 4)
"""Seconds between the first tries, for which the end of `nbp run` waits."""
QUICK_PERIOD = timedelta(seconds=15)
SLOW_DELAYS = (timedelta(minutes=1), timedelta(hours=1))
"""The shortest and the longest wait between later tries."""
LIFETIME = timedelta(hours=24)


def deliver(outbox: Outbox, report: Callable[[str], None]) -> None:
    """Returns when every letter is delivered, given up, or left for a later try."""
    with FileLock(outbox.lock_file):
        while letters := outbox.letters():
            wait = (min(letter.next_try for letter in letters) - datetime.now(UTC)).total_seconds()
            if wait > max(QUICK_DELAYS):
                return
            time.sleep(max(wait, 0))
            for letter in letters:
                if letter.next_try <= datetime.now(UTC):
                    _try(outbox, letter, report)


def retry_delay(letter: PendingAlert, now: datetime) -> timedelta:
    failing_for = now - (letter.first_try or now)
    if letter.tries <= len(QUICK_DELAYS) and failing_for < QUICK_PERIOD:
        return timedelta(seconds=QUICK_DELAYS[letter.tries - 1])
    return min(max(failing_for, SLOW_DELAYS[0]), SLOW_DELAYS[1])


def _try(outbox: Outbox, letter: PendingAlert, report: Callable[[str], None]) -> None:
    alert = f'The alert "{letter.message.title}" to {letter.recipient}'
    now = datetime.now(UTC)
    if now - letter.raised > LIFETIME:
        letter.error = letter.error or "No process was there to send it."
        outbox.close(letter)
        report(f"{alert} was given up after a day. {letter.error}")
        return
    letter.first_try = letter.first_try or now
    letter.tries += 1
    try:
        send(outbox.project, letter)
    except NbpError as error:
        now = datetime.now(UTC)
        delay = retry_delay(letter, now)
        letter.error, letter.next_try = str(error), now + delay
        outbox.keep(letter)
        if delay >= SLOW_DELAYS[0]:
            report(
                f"{alert} could not be delivered in {letter.tries} tries. {letter.error} "
                "It is tried again for a day, while the run or the scheduler is running."
            )
    else:
        failure, letter.error = letter.error, None
        outbox.close(letter)
        if failure:
            report(f"{alert} was delivered on try {letter.tries}. Before that: {failure}")
