"""Works out an output's next version from a write. Nothing here touches the storage."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from notebook_platform.base.errors import ErrorCode, TaskError
from notebook_platform.outputs.manifest import Submission, Version, Write
from notebook_platform.registry.models.outputs import Mode

_FULL_LISTING_EVERY = 100


@dataclass(frozen=True)
class OutputState:
    """A version with all its writes, oldest first."""

    version: Version
    writes: tuple[Write, ...]


@dataclass(frozen=True)
class Change:
    """The writes and the fields of an output's next version."""

    writes: tuple[Write, ...]
    facts: dict[str, Any]
    """The fields of `Version` that do not follow from the writes."""


class IncompatibleWrite(TaskError):
    """A write conflicts with the earlier data that the output keeps."""


def change_of(submission: Submission, current: OutputState | None) -> Change:
    """Returns what the output holds after a write, or raises `IncompatibleWrite`."""
    write, columns, kinds = submission.write, submission.columns, submission.kinds
    earlier = current.writes if current else ()
    kept = [old for old in earlier if stays(old, write, submission.name)]
    if current and kept:
        if not submission.allow_schema_change:
            _check_compatible(submission, kept, current.version.kinds)
        columns, kinds = columns or current.version.columns, current.version.kinds | kinds
    facts = {
        **submission.model_dump(include={"name", "workflow", "task", "run_id"}),
        "action": write.mode,
        "write_id": write.id,
        "window": write.window.key if write.window else None,
        "columns": columns,
        "kinds": kinds,
        "checks": submission.checks,
    }
    return Change((*kept, write), facts)


def stays(old: Write, new: Write, name: str) -> bool:
    """Returns whether an earlier write is still part of the output after a new one."""
    if new.mode is Mode.REPLACE:
        return False
    if new.window is None:
        return old.idempotency_key != new.idempotency_key
    if old.window is None:
        # A whole data set from before the workflow had windows would double their rows.
        return old.mode is not Mode.REPLACE
    bounds = [new.window.start, new.window.end, old.window.start, old.window.end]
    if (new.window.every, old.window.every) != ("hour", "hour"):
        # A date stays the same window when the workflow's time zone is changed.
        bounds = [bound.replace(tzinfo=None) for bound in bounds]
    start, end, old_start, old_end = bounds
    if start <= old_start and old_end <= end:
        calls = (new.call_key, old.call_key)
        return new.mode is Mode.APPEND and all(calls) and new.call_key != old.call_key
    if old_start < end and start < old_end:
        raise IncompatibleWrite(
            ErrorCode.OUTPUT_ERROR,
            f'The {new.window.every} {new.window.key} covers only part of what "{name}" holds for '
            f"the {old.window.every} {old.window.key}, so publishing it would double or lose rows. "
            "Give the output a new name, or set window.start after the data that it holds.",
        )
    return True


def _check_compatible(submission: Submission, kept: list[Write], kinds: dict[str, str]) -> None:
    before = {write.table_format for write in kept} - {None}
    found = submission.write.table_format
    clashes = [
        f'the column "{column}" holds {kind} values, not {kinds[column]} values'
        for column, kind in submission.kinds.items()
        if kinds.get(column, kind) != kind
    ]
    if submission.write.files and before and found not in before:
        clashes = [f"its files are {found or 'no table'}, not {before.pop()}"]
    if clashes:
        raise IncompatibleWrite(
            ErrorCode.OUTPUT_ERROR,
            f'The new data of "{submission.name}" does not fit the data that stays: '
            f"{'; '.join(clashes)}. Convert it, or set allow_schema_change: true on the "
            "output and rerun the earlier data too.",
        )


def next_version(current: OutputState | None, change: Change) -> Version:
    number = current.version.number + 1 if current else 1
    before = {write.id for write in current.writes} if current else set()
    after = {write.id for write in change.writes}
    listing: dict[str, Any] = {"base": number, "added": change.writes}
    if current and before & after and number % _FULL_LISTING_EVERY:
        listing = {
            "base": current.version.base,
            "added": tuple(write for write in change.writes if write.id not in before),
            "removed": tuple(sorted(before - after)),
        }
    counts = [write.rows for write in change.writes if write.files]
    return Version(
        number=number,
        published=datetime.now(UTC),
        file_count=sum(len(write.files) for write in change.writes),
        size=sum(sum(write.files.values()) for write in change.writes),
        rows=None if None in counts else sum(filter(None, counts)),
        **listing,
        **change.facts,
    )


def full_listings(needed_by: int, before: int) -> range:
    """Returns the versions that list all their writes, from the base of `needed_by` on."""
    first = max(needed_by - needed_by % _FULL_LISTING_EVERY, _FULL_LISTING_EVERY)
    return range(first, before, _FULL_LISTING_EVERY)
