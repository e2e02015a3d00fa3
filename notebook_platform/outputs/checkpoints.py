"""Carries an ingestion's progress from its process into its write, to be published as one."""

import hashlib
import secrets
from collections.abc import Iterable, Sequence
from pathlib import Path

from notebook_platform.outputs.commit_rules import OutputState
from notebook_platform.outputs.errors import output_error
from notebook_platform.outputs.manifest import Checkpoint, Write
from notebook_platform.outputs.records import Record

_PREFIX = ".nbp-checkpoint-"


class Note(Record):
    """What an ingestion leaves in its location beside its rows."""

    after: str
    """A digest of the writes that it took into account."""
    checkpoint: Checkpoint | None


def leave_note(location: Path, state: OutputState | None, checkpoint: Checkpoint | None) -> None:
    note = Note(after=_digest(state), checkpoint=checkpoint)
    (location / f"{_PREFIX}{secrets.token_hex(6)}").write_text(note.model_dump_json(), "utf-8")


def take_notes(location: Path, name: str) -> list[Note]:
    """Removes the notes from a location, where a loop has one for each iteration."""
    notes = []
    for file in sorted(location.glob(f"{_PREFIX}*")):
        notes.append(Note.model_validate_json(file.read_bytes()))
        file.unlink()
    found = [note.checkpoint for note in notes if note.checkpoint]
    taken = [key for one in found for key in (one.files or [one.stream])]
    if len(set(taken)) < len(taken):
        raise output_error(
            f'Two iterations took the same rows for "{name}". Use {{{{input}}}} in what they read.'
        )
    return notes


def refuse_if_overtaken(notes: Sequence[Note], current: OutputState | None, name: str) -> None:
    if any(note.after != _digest(current) for note in notes):
        raise output_error(
            f'Another run or a rollback changed "{name}" while this task read its source, so its '
            "rows may not be the new ones. Run the task again, or give it retries."
        )


def _digest(state: OutputState | None) -> str:
    ids = sorted(write.id for write in state.whole().writes) if state else []
    return hashlib.sha256(repr(ids).encode()).hexdigest()[:16]


def combined(writes: Iterable[Write]) -> tuple[Checkpoint, ...]:
    """Returns the checkpoints of a write that takes the place of others, which are oldest first."""
    found: dict[str, Checkpoint] = {}
    files: dict[str, dict[str, object]] = {}
    for one in (checkpoint for write in writes for checkpoint in write.checkpoints):
        found[one.stream] = one
        files.setdefault(one.stream, {}).update(one.files)
    # With no column, nothing is claimed about the values in its rows.
    changes = {"column": "", "greatest": None, "has_nulls": False}
    return tuple(
        one.model_copy(update={**changes, "files": files[key]}) for key, one in found.items()
    )
