"""Works out an output's next version from a write. Nothing here touches the storage."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from notebook_platform.base.errors import ErrorCode
from notebook_platform.outputs.errors import IncompatibleWrite
from notebook_platform.outputs.manifest import Compaction, Page, Submission, Version, Write
from notebook_platform.outputs.pages import is_near, paged, totals_of, unpacked
from notebook_platform.registry.models.outputs import Mode
from notebook_platform.registry.windows import Span

_FULL_LISTING_EVERY = 100
_LOOSE_MERGES = 5
"""How many of the latest merges are never compacted, so that they can be run again."""


@dataclass(frozen=True)
class OutputState:
    """A version with all its writes, oldest first."""

    version: Version
    writes: tuple[Write, ...]
    is_upgraded: bool = False
    """Whether the log holds it in format 1, and its schema was found by reading its files."""
    unread: tuple[Page, ...] = ()
    """Pages of far windows, of which `writes` has only the samples. Only a publisher leaves any."""

    def whole(self) -> "OutputState":
        return replace(self, writes=(*unpacked(self.unread), *self.writes), unread=())


@dataclass(frozen=True)
class Change:
    """The writes and the fields of an output's next version."""

    writes: tuple[Write, ...]
    facts: dict[str, Any]
    """The fields of `Version` that do not follow from the writes."""


def change_of(submission: Submission, current: OutputState | None) -> Change:
    """Returns what the output holds after a write, or raises `IncompatibleWrite`."""
    write, name = submission.write, submission.name
    facts = {
        **submission.model_dump(include={"name", "workflow", "task", "run_id"}),
        "action": write.mode,
        "write_id": write.id,
        "window": write.window.key if write.window else None,
        "checks": submission.checks,
    }
    if current and is_outdated(write, current):
        kept_facts = table_facts(current.version, current.writes)
        kept_facts["schemas"] = _own_schema(submission) | kept_facts["schemas"]
        return Change(current.writes, facts | kept_facts | {"set_aside": write})
    if current and submission.compaction:
        current = _compacted(current, submission.compaction)
    kept: list[Write] = []
    sequence = current.version.number + 1 if current else 1
    for old in current.writes if current else ():
        if stays(old, write, name):
            kept.append(old)
        else:
            # Work that is done again keeps its place, and so does not undo later merges.
            sequence = min(sequence, old.sequence)
    writes = (*kept, write.model_copy(update={"sequence": sequence}))
    return Change(writes, facts | _widened(submission, kept, current.version if current else None))


def is_outdated(write: Write, current: OutputState) -> bool:
    """Returns whether a write is a `replace` for an earlier window than the output holds."""
    if write.mode is not Mode.REPLACE or write.window is None:
        return False
    return any(write.window.is_before(old.window) for old in current.writes if old.window)


def table_facts(version: Version, writes: Sequence[Write]) -> dict[str, Any]:
    """Returns the fields that describe the columns of some of a version's writes."""
    used = {version.schema_digest, *(write.schema_digest for write in writes)}
    facts = version.model_dump(include={"columns", "schema_digest", "table_format", "key"})
    return facts | {"schemas": {key: text for key, text in version.schemas.items() if key in used}}


def alone(version: Version, write: Write) -> OutputState:
    """Returns one write of a version as an output of its own."""
    facts: dict[str, Any] = {"key": (), "table_format": write.table_format or version.table_format}
    if write.schema_digest not in ("", version.schema_digest):
        from notebook_platform.outputs import schemas

        own = schemas.of(version, write)
        facts |= {"schema_digest": write.schema_digest, "columns": schemas.sql_types(own)}
    return OutputState(version.model_copy(update=facts), (write,))


def _own_schema(submission: Submission) -> dict[str, str]:
    digest = submission.write.schema_digest
    return {digest: submission.arrow_schema} if digest else {}


def _widened(submission: Submission, kept: list[Write], last: Version | None) -> dict[str, Any]:
    """Returns the fields that describe the columns of the writes that stay and a new one."""
    write = submission.write
    with_files = [old for old in kept if old.files]
    if last and with_files:
        _check_compatible(submission, with_files, last)
    facts: dict[str, Any] = {"columns": {}, "schemas": {}}
    if last and (with_files or not write.files):
        facts = table_facts(last, kept)
    if write.files or not with_files:
        facts["key"] = submission.key
    if not write.schema_digest:
        return facts
    from notebook_platform.outputs import schemas

    known = facts["schemas"] | _own_schema(submission)
    record = schemas.decode(submission.arrow_schema)
    if last and with_files and last.schema_digest:
        record = schemas.widened(schemas.of(last), schemas.holdings(kept, last.schemas), submission)
    digest = schemas.digest(record)
    is_same = last and last.schema_digest == digest
    return facts | {
        "schema_digest": digest,
        "schemas": known | {digest: schemas.encode(record)},
        "columns": last.columns if last and is_same else schemas.sql_types(record),
        "table_format": write.table_format,
    }


def stays(old: Write, new: Write, name: str) -> bool:
    """Returns whether an earlier write is still part of the output after a new one."""
    if new.mode is Mode.REPLACE:
        return False
    if new.window is None:
        return old.idempotency_key != new.idempotency_key
    if old.window is None:
        # A whole data set from before the workflow had windows would double their rows.
        return old.mode is not Mode.REPLACE or new.mode is Mode.MERGE
    start, end = new.window.bounds_beside(old.window)
    old_start, old_end = old.window.bounds_beside(new.window)
    if start <= old_start and old_end <= end:
        calls = (new.call_key, old.call_key)
        return new.mode is not Mode.REPLACE_RANGE and all(calls) and calls[0] != calls[1]
    if old_start < end and start < old_end:
        raise IncompatibleWrite(
            ErrorCode.OUTPUT_ERROR,
            f'The {new.window.every} {new.window.key} covers only part of what "{name}" holds for '
            f"the {old.window.every} {old.window.key}, so publishing it would double or lose rows. "
            "Give the output a new name, or set window.start after the data that it holds.",
        )
    return True


def _check_compatible(submission: Submission, kept: list[Write], last: Version) -> None:
    name, write = submission.name, submission.write
    if last.key and [*map(str.casefold, last.key)] != [*map(str.casefold, submission.key)]:
        raise IncompatibleWrite(
            ErrorCode.OUTPUT_ERROR,
            f'The data of "{name}" is merged by {", ".join(last.key)}, and replaced rows would '
            "come back under another key or mode. Give the output a new name, or publish it once "
            "with mode: replace.",
        )
    if (
        write.window is None
        and last.key
        and any(write.idempotency_key in old.compacted for old in kept)
    ):
        raise IncompatibleWrite(
            ErrorCode.OUTPUT_ERROR,
            f'This run has merged its rows into "{name}" already, and they have been compacted '
            "with later ones. Start a new run.",
        )
    before = {old.table_format for old in kept} - {None}
    is_free = submission.allow_schema_change or write.problem or not write.files
    if before and write.table_format not in before and not is_free:
        found = write.table_format or "no table"
        raise IncompatibleWrite.of(name, f"its files are {found}, not {before.pop()}")


def worth_compacting(current: OutputState, new: Write) -> OutputState | None:
    """Returns an output's oldest merges, if more than half of their rows have been replaced."""
    version = current.version
    if not version.key or new.mode is not Mode.MERGE or new.window or not version.rows:
        return None
    oldest = in_merge_order(current.writes)[:-_LOOSE_MERGES]
    if any(old.window or old.idempotency_key == new.idempotency_key for old in oldest):
        return None
    is_wasteful = sum(old.rows or 0 for old in oldest) > 2 * version.rows
    return OutputState(version, tuple(oldest)) if is_wasteful else None


def _compacted(current: OutputState, compaction: Compaction) -> OutputState:
    """Returns a state with a compaction applied, unless its oldest writes have changed since."""
    ordered, count = in_merge_order(current.writes), len(compaction.replaces)
    if tuple(old.id for old in ordered[:count]) != compaction.replaces:
        return current
    schemas = {compaction.write.schema_digest: compaction.arrow_schema} | current.version.schemas
    version = current.version.model_copy(update={"schemas": schemas})
    return OutputState(version, (compaction.write, *ordered[count:]))


def in_merge_order(writes: Sequence[Write]) -> list[Write]:
    """Returns writes as they were first published, but with the windows in order of time."""
    ordered = sorted(writes, key=lambda write: write.sequence)
    windowed = [(write.window.start, n, write) for n, write in enumerate(ordered) if write.window]
    by_time = (write for _, _, write in sorted(windowed))
    return [next(by_time) if write.window else write for write in ordered]


def next_version(current: OutputState | None, change: Change) -> Version:
    number = current.version.number + 1 if current else 1
    before = {write.id for write in current.writes} if current else set()
    after = {write.id for write in change.writes}
    unread = current.unread if current else ()
    listing: dict[str, Any]
    if current and before & after and number % _FULL_LISTING_EVERY and not current.is_upgraded:
        listing = {
            "base": current.version.base,
            "added": tuple(write for write in change.writes if write.id not in before),
            "removed": tuple(sorted(before - after)),
        }
    else:
        pages, added = paged((*unpacked(unread), *change.writes))
        listing = {"base": number, "pages": pages, "added": added}
    totals = totals_of(change.writes, unread).model_dump()
    return Version(number=number, published=datetime.now(UTC), **totals, **listing, **change.facts)


def state_of(log: Sequence[Version], near: Span | None = None) -> OutputState:
    """Returns the last of the versions from a full listing on: whole, or near a window."""
    base, *later = log
    # A write can replace only those whose windows it touches, or any if it has no window.
    touched = [near, *(write.window for version in later for write in version.added)]
    windows = [window for window in touched if window]
    is_whole = len(windows) < len(touched)
    wanted = [is_whole or is_near(page, windows) for page in base.pages]
    writes: dict[str, Write] = {}
    for page, is_wanted in zip(base.pages, wanted, strict=True):
        writes.update((one.id, one) for one in (*unpacked([page] * is_wanted), *page.samples))
    for version in log:
        for write_id in version.removed:
            del writes[write_id]
        writes.update((write.id, write) for write in version.added)
    unread = tuple(
        page for page, is_wanted in zip(base.pages, wanted, strict=True) if not is_wanted
    )
    return OutputState(log[-1], tuple(writes.values()), unread=unread)


def listed_in(version: Version) -> list[Write]:
    """Returns the writes that a version's own file names."""
    samples = (write for page in version.pages for write in page.samples)
    return [*unpacked(version.pages), *samples, *version.added]


def full_listings(needed_by: int, before: int) -> range:
    """Returns the versions that list all their writes, from the base of `needed_by` on."""
    first = max(needed_by - needed_by % _FULL_LISTING_EVERY, _FULL_LISTING_EVERY)
    return range(first, before, _FULL_LISTING_EVERY)
