"""Writes and reads the audit log: a file of JSON lines for each day, in `.nbp/audit`."""

import fcntl
import logging
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from notebook_platform.access import Via
from notebook_platform.access.roles import ANYTHING, Action, Actor, Subject
from notebook_platform.base.errors import Forbidden, NbpError
from notebook_platform.base.records import dump_record, load_record
from notebook_platform.registry.project import Project

Outcome = Literal["allowed", "refused", "failed"]
SIGN_IN, SIGN_OUT, BAD_TOKEN = SESSION_ACTIONS = "session.start", "session.end", "session.bad_token"
REQUEST = "request"
"""This is the action of a request that was turned away before it became any other."""
_TEXT_LENGTH = 500
_DAY = "%Y-%m-%d"


class AuditEntry(BaseModel):
    """One action. It holds names and ids, and never a value or a message that could be secret."""

    model_config = ConfigDict(defer_build=True)
    time: datetime = Field(default_factory=lambda: datetime.now(UTC))
    user: str
    via: Via
    address: str | None = None
    action: str
    outcome: Outcome = "allowed"
    """An action that was allowed has `failed` if it ended in an error, as for bad input."""
    workflows: list[str] = []
    environments: list[str] = []
    target: str | None = None
    """The run, schedule, output or token that it was about."""
    detail: str | None = None


def entry_by(actor: Actor, action: str, **facts: str | None) -> AuditEntry:
    return AuditEntry(user=actor.name, via=actor.via, address=actor.address, action=action, **facts)


def append(project: Project, entry: AuditEntry) -> None:
    """Adds an entry. One that cannot be stored goes to standard error, and stops no action."""
    entry.time = datetime.now(UTC)
    line = dump_record({name: _storable(one) for name, one in entry}).encode() + b"\n"
    try:
        folder = project.state / "audit"
        folder.mkdir(exist_ok=True)
        with (folder / f"{entry.time:{_DAY}}.jsonl").open("a+b") as file:
            # Appending is not atomic on NFS.
            fcntl.flock(file, fcntl.LOCK_EX)
            size = file.seek(0, os.SEEK_END)
            is_cut = size and os.pread(file.fileno(), 1, size - 1) != b"\n"
            file.write(b"\n" + line if is_cut else line)
    except OSError as error:
        # A run must still be stoppable when the disk is full.
        message = "The audit log did not take this entry (%s): %s"
        logging.getLogger(__name__).error(message, error.strerror, line.decode().strip())


def _storable(value: object) -> object:
    # Whoever is refused chooses some of these texts.
    if isinstance(value, str):
        return value[:_TEXT_LENGTH].encode(errors="replace").decode()
    if isinstance(value, list):
        return list(map(_storable, value))
    return value.isoformat() if isinstance(value, datetime) else value


def entries(
    project: Project, since: datetime | None = None, until: datetime | None = None
) -> Iterator[AuditEntry]:
    """Yields the entries from `since` and before `until`, newest first."""
    first, last = (f"{one.astimezone(UTC):{_DAY}}" if one else None for one in (since, until))
    for file in sorted((project.state / "audit").glob("*.jsonl"), reverse=True):
        if (first or file.stem) <= file.stem <= (last or file.stem):
            day = []
            for line in file.read_bytes().splitlines():
                # A crash may have cut a line short.
                with suppress(ValueError):
                    day.append(
                        AuditEntry.model_validate(load_record(line, file, ValueError, NbpError))
                    )
            for entry in sorted(day, key=lambda entry: entry.time, reverse=True):
                if (since or entry.time) <= entry.time and not (until and entry.time >= until):
                    yield entry


class Act:
    """An action under way. It checks the actor's roles, and becomes one entry of the log."""

    def __init__(self, project: Project, actor: Actor, action: Action, target: str | None) -> None:
        self._project, self.actor, self.action = project, actor, action
        self.entry = entry_by(actor, action.label, target=target)
        self._is_open = True

    def on(self, *subjects: Subject, needs: Action | None = None) -> None:
        """Notes what it is done to, by default the whole project, and refuses it without a role."""
        entry = self.entry
        entry.workflows = sorted({*entry.workflows, *filter(None, (s.workflow for s in subjects))})
        named = filter(None, (subject.environment for subject in subjects))
        entry.environments = sorted({*entry.environments, *named})
        self.actor.require(needs or self.action, *subjects)

    def record(self, outcome: Outcome = "allowed") -> None:
        """Writes the entry, once. An action that goes on for long calls this when it begins."""
        if self._is_open:
            self._is_open, self.entry.outcome = False, outcome
            append(self._project, self.entry)

    def changes_nothing(self) -> None:
        """Leaves the action out of the log, as for a dry run."""
        self._is_open = False


@contextmanager
def acting(
    project: Project,
    actor: Actor,
    action: Action,
    target: str | None = None,
    about: Callable[[], Iterable[Subject]] = tuple,
) -> Iterator[Act]:
    """Refuses an actor who has the action's role nowhere, and logs how the block ends.

    The block names its own subjects. `about` gives them for the entry of one that never begins.
    """
    act = Act(project, actor, action, target)
    try:
        if not actor.may(action, ANYTHING):
            subjects: Iterable[Subject] = ()
            with suppress(NbpError):
                subjects = about()
            act.on(*subjects, ANYTHING)
        yield act
    except BaseException as error:
        act.record("refused" if isinstance(error, Forbidden) else "failed")
        raise
    act.record()
