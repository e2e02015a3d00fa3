"""Keeps secrets out of the events that a run's worker stores."""

from notebook_platform.execution.secrets import redactor_of
from notebook_platform.orchestration.context.run_context import RunContext
from notebook_platform.orchestration.features.observer import RunObserver
from notebook_platform.orchestration.state.redacted_events import redact_stored_events


class EventRedactor(RunObserver):
    def __init__(self, run_context: RunContext) -> None:
        super().__init__(run_context)
        redact_stored_events(run_context.instance, redactor_of(run_context.project))
