"""Defines what the schedules' service returns."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

from pydantic import model_serializer

from notebook_platform.orchestration.runs.occurrence import Occurrence
from notebook_platform.service.base import Named, ServiceModel, Undumped


class ScheduleDetails(ServiceModel):
    workflow: str
    name: str
    kind: str
    when: str
    timezone: str
    paused: bool
    valid: bool
    parameters: dict[str, Any]
    environment: str | None
    version: str | None
    next_run: datetime | None
    last_run: Occurrence | None
    file: Path
    warnings: Undumped[Sequence[str]] = ()


class DeletedSchedule(ServiceModel):
    workflow: str
    name: str
    kind: Undumped[str]
    file: Undumped[Path]
    warnings: Undumped[Sequence[str]]


class Clone(ServiceModel):
    workflow: str
    file: Path
    paused: bool
    outputs: dict[str, str]
    warnings: Undumped[list[str]]


class FireTimes(ServiceModel):
    """Holds each time with the names of the schedules that fire then. Its dump is the times."""

    times: list[tuple[datetime, list[str]]]
    after: datetime
    paused: bool

    @model_serializer
    def _times(self) -> list[datetime]:
        return [due for due, _ in self.times]


class HistoryEntry(Occurrence, Named):
    """An entry is an occurrence with the name of its schedule or trigger."""
