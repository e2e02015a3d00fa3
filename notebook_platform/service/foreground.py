"""Lets a program be a run's worker itself, and follow it."""

from collections.abc import Callable

from notebook_platform.orchestration.state.results import RunResult
from notebook_platform.service.run_models import Run


class Foreground:
    """Makes the calling process the run's worker, for a program that does nothing else.

    The worker forks, takes over SIGINT and SIGTERM, and may write to standard error.
    """

    def execute(self, start: Callable[[], RunResult]) -> RunResult:
        """Executes one run. Override it to show progress."""
        return start()

    def window_ended(self, window: str, outcome: Run | str) -> None:
        """Receives a backfill's run that had a process of its own, or the reason for none."""
