"""Exports what a display of a run's progress needs. It imports Dagster."""

from notebook_platform.orchestration.context.progress import (
    Progress,
    current_place,
    current_progress,
)
from notebook_platform.orchestration.context.run_context import RunContext

__all__ = ["Progress", "RunContext", "current_place", "current_progress"]
