"""Keeps alerts on disk from when they are raised until they are delivered.

Any process may raise any alert any number of times. An alert's name comes from its event, and a
receipt under that name keeps it from being sent again.
"""

import hashlib
import shutil
import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from pydantic import BaseModel, Field

from notebook_platform.alerts.messages import Message
from notebook_platform.base.atomic import DRAFT, TRASH, write_file
from notebook_platform.base.errors import NbpError
from notebook_platform.base.records import FORMAT, load_record
from notebook_platform.registry.project import Project

LIFETIME = timedelta(hours=24)
"""How long an alert is tried before it is given up."""
NO_RUN = "scheduler"
"""Stands for the run's id in the outbox of alerts that are about no run."""
_RECEIPT_AGE = timedelta(days=7)


def _now() -> datetime:
    return datetime.now(UTC)


class PendingAlert(BaseModel):
    """An alert that awaits delivery. It names its recipient, never a destination's URL."""

    format: int = FORMAT
    id: str = Field(default_factory=lambda: str(uuid.uuid4()), exclude=True)
    """The key by which a receiver can drop a repeat. An outbox derives it from the event."""
    event: str
    recipient: str
    message: Message
    raised: datetime = Field(default_factory=_now)
    next_try: datetime = Field(default_factory=_now)
    first_try: datetime | None = None
    tries: int = 0
    reached: list[str] = []
    """The addresses that have received it, where the destination has several."""
    error: str | None = None
    """Why the last try failed."""


@dataclass(frozen=True)
class Outbox:
    """One run's alerts to one recipient. They are sent in order, apart from other recipients'."""

    project: Project
    run_id: str
    name: str

    @classmethod
    def of(cls, project: Project, run_id: str, recipient: str) -> "Outbox":
        return cls(project, run_id, _digest(recipient))

    @property
    def lock_file(self) -> Path:
        """The file that a sender locks while it delivers this outbox."""
        return self._receipts / f"{self.name}.lock"

    def post(self, alert: PendingAlert) -> bool:
        """Adds an alert unless it is waiting or was sent, and returns whether it was added."""
        if self._receipt(alert).exists() or self._file(alert).exists():
            return False
        self.save(alert)
        return True

    def pending(self) -> list[PendingAlert]:
        """Returns the alerts that are still to be delivered, oldest first."""
        found = []
        for file in _waiting(self.project).glob(f"{self.run_id}.{self.name}.*.json"):
            with suppress(FileNotFoundError):
                alert = PendingAlert.model_validate(load_record(file.read_bytes(), file, NbpError))
                alert.id = str(uuid.uuid5(uuid.NAMESPACE_URL, file.name))
                if self._receipt(alert).exists():
                    file.unlink()
                else:
                    found.append(alert)
        return sorted(found, key=lambda alert: alert.raised)

    def has_due_alerts(self) -> bool:
        return any(alert.next_try <= _now() for alert in self.pending())

    def save(self, alert: PendingAlert) -> None:
        write_file(self._file(alert), alert.model_dump_json(), durable=True)

    def close(self, alert: PendingAlert) -> None:
        """Replaces an alert that was delivered or given up by its receipt."""
        # A move needs no space, so a full disk does not get a delivered alert sent again.
        self._receipts.mkdir(parents=True, exist_ok=True)
        with suppress(FileNotFoundError):
            shutil.move(self._file(alert), self._receipt(alert))

    @property
    def _receipts(self) -> Path:
        if self.run_id == NO_RUN:
            return _waiting(self.project) / "sent"
        return self.project.run_folder(self.run_id) / "alerts"

    def _receipt(self, alert: PendingAlert) -> Path:
        return self._receipts / f"{self.name}.{_digest(alert.event)}.json"

    def _file(self, alert: PendingAlert) -> Path:
        return _waiting(self.project) / f"{self.run_id}.{self._receipt(alert).name}"


def waiting_outboxes(project: Project) -> Iterator[Outbox]:
    names = {tuple(file.name.split(".")[:2]) for file in _waiting(project).glob("*.json")}
    return (Outbox(project, run_id, name) for run_id, name in sorted(names))


def remove_old_files(project: Project) -> None:
    """Deletes old receipts of alerts about no run, and the drafts of writers that were killed."""
    cutoff = (_now() - _RECEIPT_AGE).timestamp()
    for pattern in ("sent/*.json", f"{DRAFT}*", f"{TRASH}*"):
        for file in _waiting(project).glob(pattern):
            with suppress(FileNotFoundError):
                if file.stat().st_mtime < cutoff:
                    file.unlink()


def _waiting(project: Project) -> Path:
    return project.state / "alerts"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
