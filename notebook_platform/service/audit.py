"""Filters the audit log."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from itertools import islice

from pydantic import TypeAdapter

from notebook_platform.access.audit import REQUEST, SESSION_ACTIONS, Outcome, entries
from notebook_platform.access.audit import AuditEntry as AuditEntry
from notebook_platform.access.roles import Action
from notebook_platform.base.errors import NbpError, suggest
from notebook_platform.registry.models.base import Duration
from notebook_platform.registry.models.schedules import read_time
from notebook_platform.service.base import Service, require_positive
from notebook_platform.service.requests import Request


class AuditFilter(Request):
    user: str | None = None
    action: str | None = None
    """An action such as `run.start`, or all of a kind, such as `run`."""
    outcome: Outcome | None = None
    workflow: str | None = None
    environment: str | None = None
    target: str | None = None
    """The start of a run's id, or of a schedule's, an output's or a token's name."""
    since: str | None = None
    """A date or time, in UTC if it has no offset, or an age such as `7d`."""
    until: str | None = None
    """The same. Only entries before it are given."""

    def passes(self, entry: AuditEntry) -> bool:
        return (
            (
                not self.user
                or entry.user.lower() in (self.user.lower(), f"token:{self.user.lower()}")
            )
            and self.action in (None, entry.action, entry.action.partition(".")[0])
            and self.outcome in (None, entry.outcome)
            and self.workflow in (None, *entry.workflows)
            and self.environment in (None, *entry.environments)
            and (entry.target or "").startswith(self.target or "")
        )


class AuditLog(Service):
    def list(self, wanted: AuditFilter | None = None, *, limit: int = 50) -> Sequence[AuditEntry]:
        """Returns the latest entries that pass the filter, newest first."""
        self.actor.require(Action.READ_AUDIT)
        require_positive(limit=limit)
        wanted = wanted or AuditFilter()
        known = {REQUEST, *SESSION_ACTIONS, *(action.label for action in Action)}
        known |= {name.partition(".")[0] for name in known}
        if wanted.action is not None and wanted.action not in known:
            raise NbpError(f'There is no action "{wanted.action}". {suggest(wanted.action, known)}')
        found = entries(self._project, _moment(wanted.since), _moment(wanted.until))
        return list(islice(filter(wanted.passes, found), limit))


def _moment(text: str | None) -> datetime | None:
    if text is None:
        return None
    try:
        if text[-1:] in tuple("smhd"):
            seconds = TypeAdapter[float](Duration).validate_python(text)
            return datetime.now(UTC) - timedelta(seconds=seconds)
        moment = read_time(text)
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        hint = "Write it like 2027-01-31, 2027-01-31T06:00 or 7d."
        raise NbpError(f'"{text}" is no time and no age. {hint}') from None
