"""When an attempt has to stop."""

import threading
import time

from notebook_platform.base.errors import ErrorCode
from notebook_platform.execution.failures import Failure

POLL_INTERVAL = 0.1
"""How soon a stop is noticed. Messages and exits end a wait at once."""
INTERRUPT_GRACE = 3.0
"""Seconds for `finally` blocks after the interrupt."""
CLOSING_GRACE = 2.5
"""Further seconds for an interrupted kernel to close its files and sessions."""


class Deadline:
    def __init__(
        self, cancel: threading.Event, timeout: float | None, *outer: threading.Event
    ) -> None:
        """The `outer` events cancel it too: those of the notebooks that wait for this one."""
        self._cancels = (cancel, *outer)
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
