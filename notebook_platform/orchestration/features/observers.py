"""Lists the observers of a run, and passes its events to them."""

import logging
from collections.abc import Callable

from notebook_platform.orchestration.context.run_context import RunContext
from notebook_platform.orchestration.features.alerts import Alerter
from notebook_platform.orchestration.features.compute import QuotaGate
from notebook_platform.orchestration.features.observer import RunObserver
from notebook_platform.orchestration.features.pinned_code import CodePinner
from notebook_platform.orchestration.features.redaction import EventRedactor
from notebook_platform.orchestration.features.run_queue import RunQueue

_OBSERVERS = (EventRedactor, Alerter, RunQueue, CodePinner, QuotaGate)


class Observers:
    def __init__(self, run_context: RunContext, log: logging.Logger) -> None:
        self._log = log
        self.all: list[RunObserver] = []
        self.error: Exception | None = None
        """Why one could not be made. The run cannot go on, but the others still hear of it."""
        for kind in _OBSERVERS:
            try:
                self.all.append(kind(run_context))
            except Exception as error:
                self.error = error

    def hold(self, ask: Callable[[RunObserver], str | None]) -> str | None:
        """Returns the first reason to wait that an observer gives."""
        return next(filter(None, map(ask, self.all)), None)

    def tell(self, news: Callable[[RunObserver], None]) -> None:
        """Calls each observer. An error there is logged, and never changes the run's result."""
        for observer in self.all:
            try:
                news(observer)
            except Exception:
                self._log.exception(f"{type(observer).__name__} failed; the run goes on.")
