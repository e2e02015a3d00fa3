"""Stops an attempt that is canceled or has timed out."""

import threading
import time

from notebook_platform.base.errors import ErrorCode
from notebook_platform.execution.failures import Failure

POLL_INTERVAL = 0.1
"""Seconds between checks for a cancel or a timeout. Messages and exits end a wait at once."""
INTERRUPT_GRACE = 3.0
"""Seconds for `finally` blocks after the interrupt."""
CLOSING_GRACE = 2.5
"""Further seconds for an interrupted kernel to close its files and sessions."""


class Deadline:
    """A timeout in seconds from now, if there is one, and any events that cancel before it."""

    def __init__(self, timeout: float | None, *cancels: threading.Event) -> None:
        self._cancels = cancels
        self._timeout = timeout
        self._began = time.monotonic()

    def check(self) -> None:
        if any(cancel.is_set() for cancel in self._cancels):
            raise Stopped(ErrorCode.CANCELED, "The task was canceled.")
        if self._timeout and time.monotonic() - self._began > self._timeout:
            raise Stopped(
                ErrorCode.TIMEOUT,
                f"Timed out after {self._timeout:g} seconds. Raise the timeout, or do less.",
            )


class Stopped(Failure):
    """The attempt was canceled or timed out."""
