"""Reads and appends to the version log of each managed output in one environment.

    <storage root>/<output>/versions/0000000001.json   the log; numbers have no gaps
    <storage root>/<output>/data/<write id>/...        immutable files
    <storage root>/_batches/<id>                       outputs that are being published together

A publisher reads the last version, and creates the file of the next. If another got there first,
it reads that and tries again. So no lock is held, and a publisher may die at any point.

A task's several outputs are listed in a batch, which counts once the first of them has its version.
From then on, whoever touches one of them creates the versions that are still missing.
"""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

from notebook_platform.base.errors import ErrorCode, NbpError, TaskError
from notebook_platform.base.records import load_record
from notebook_platform.outputs.buckets import BucketStorage
from notebook_platform.outputs.commit_rules import (
    Change,
    IncompatibleWrite,
    OutputState,
    change_of,
    full_listings,
    next_version,
)
from notebook_platform.outputs.environments import ActiveEnvironment
from notebook_platform.outputs.errors import NewerFormat, output_error
from notebook_platform.outputs.manifest import (
    Batch,
    Submission,
    Version,
    Write,
    has_expired,
    new_write_id,
    origin_of,
)
from notebook_platform.outputs.storage import LocalStorage, Storage
from notebook_platform.registry.models.outputs import IDENTIFIER

_BATCHES = "_batches"
_Stored = TypeVar("_Stored", Version, Batch)


class Catalog:
    """The managed outputs of one environment. Their names are matched whatever their case."""

    def __init__(self, environment: ActiveEnvironment) -> None:
        self.environment = environment
        root = environment.storage
        self.storage: Storage = BucketStorage(environment) if "://" in root else LocalStorage(root)

    def keys(self) -> list[str]:
        """Returns the lower-case name of each output that has a folder, even with no version."""
        with self.storage.named_errors("list the outputs"):
            children = self.storage.children("")
        return [name for name in children if IDENTIFIER.fullmatch(name) and name == name.lower()]

    def names(self) -> list[str]:
        """Returns the lower-case name of each published output."""
        self._catch_up()
        with self.storage.named_errors("list the outputs"):
            return [key for key in self.keys() if self.storage.exists(_entry(key, 1))]

    def latest(self, name: str) -> Version | None:
        if not IDENTIFIER.fullmatch(name):
            return None
        self._catch_up(name)
        return self._last_version(name)

    def versions(self, name: str, first: int, last: int) -> list[Version]:
        paths = [_entry(name, number) for number in range(first, last + 1)]
        with self.storage.named_errors(f'read the output "{name}"'):
            contents = self.storage.read(paths)
        return list(map(partial(_parse, Version), contents, map(self.storage.address, paths)))

    def history(self, name: str) -> Iterator[Version]:
        """Yields the versions whose data is kept, newest first."""
        self._catch_up(name)
        last, oldest = self._last_number(name), self.oldest_kept(name)
        for end in range(last, oldest - 1, -10):
            yield from reversed(self.versions(name, max(oldest, end - 9), end))

    def current(self, name: str) -> OutputState | None:
        version = self.latest(name)
        return self.state_at(version) if version else None

    def state_at(self, version: Version) -> OutputState:
        """Returns a version together with all the writes that it holds."""
        writes: dict[str, Write] = {}
        for entry in (*self.versions(version.name, version.base, version.number - 1), version):
            for write_id in entry.removed:
                del writes[write_id]
            writes.update((write.id, write) for write in entry.added)
        return OutputState(version, tuple(writes.values()))

    def kept_version(self, name: str, number: int) -> Version:
        oldest, last = self.oldest_kept(name), self._last_number(name)
        if not oldest <= number <= last:
            cause = "was deleted by `nbp clean`" if 0 < number < oldest else "does not exist"
            raise NbpError(f'Version {number} of "{name}" {cause}. Use {oldest} to {last}.')
        return self._version(name, number)

    def oldest_kept(self, name: str) -> int:
        with self.storage.named_errors(f'read the output "{name}"'):
            marks = self.storage.children(f"{name.lower()}/kept_from")
        return max((int(mark) for mark in marks if re.fullmatch(r"[0-9]+", mark)), default=1)

    def publish(self, submissions: Sequence[Submission]) -> list[Version]:
        """Publishes a version for each write: all if the first, even if this process dies."""
        after = {}
        for one in submissions:
            self.finish_batches(one.name)
            last = self._last_version(one.name)
            # Another task may have published since the write was checked.
            change_of(one, self.state_at(last) if last else None)
            after[one.name.lower()] = last.number if last else 0
        batch = Batch(submissions=tuple(submissions), after=after)
        if len(submissions) == 1:
            return [self._submit(batch, submissions[0])]
        path = f"{_BATCHES}/{new_write_id('batch')}"
        with self.storage.named_errors(f'publish the output "{submissions[0].name}"'):
            self.storage.create(path, batch.model_dump_json().encode())
            versions = [self._submit(batch, one) for one in submissions]
            self.storage.remove(path)
        return versions

    def finish_batches(self, name: str | None = None) -> None:
        """Completes what a publisher left half done for one output, or for any."""
        with self.storage.named_errors("finish publishing a task's outputs"):
            for batch_id in filter(origin_of, self.storage.children(_BATCHES)):
                path = f"{_BATCHES}/{batch_id}"
                try:
                    batch = _parse(Batch, self.storage.read([path])[0], self.storage.address(path))
                except FileNotFoundError:
                    continue
                if name and name.lower() not in batch.after:
                    continue
                first, *others = batch.submissions
                if self._version_of(batch, first, self._last_number(first.name)):
                    for one in others:
                        # Raising would shut the output for good. A live publisher does raise it.
                        with suppress(IncompatibleWrite):
                            self._submit(batch, one)
                    self.storage.remove(path)
                elif has_expired(batch_id):
                    self.storage.remove(path)

    def roll_back(
        self, name: str, number: int, keep: Callable[[Write], bool] = lambda write: True
    ) -> Version:
        """Publishes a new version that holds an earlier one's writes, or some of them."""
        # `nbp clean` marks versions as gone and then looks for holds; here the order is the
        # reverse. So either this sees the mark, or that sees the hold or the new version.
        self.finish_batches(name)
        hold = f"{name.lower()}/holds/{new_write_id('rollback')}"
        with self.storage.named_errors(f'roll back the output "{name}"'):
            self.storage.create(hold, b"")
            try:
                target = self.state_at(self.kept_version(name, number))
                kept = {"name", "workflow", "task", "columns", "kinds"}
                facts = target.version.model_dump(include=kept)
                writes = tuple(filter(keep, target.writes))
                change = Change(writes, {**facts, "action": "rollback", "restores": number})
                return self._append(name, self._last_version(name), lambda current: change)
            finally:
                self.storage.remove(hold)

    def expire_before(self, name: str, number: int) -> None:
        """Marks earlier versions as gone. Their files may be deleted afterwards."""
        folder = f"{name.lower()}/kept_from"
        oldest = self.oldest_kept(name)
        if number <= oldest:
            return
        first_needed = self._version(name, number).base
        self.storage.create(f"{folder}/{number}", b"")
        self.storage.remove(f"{folder}/{oldest}")
        # Full listings are the only large entries. A deleted entry's number could be taken again.
        for listed in full_listings(oldest, first_needed):
            self.storage.blank(_entry(name, listed))

    def _catch_up(self, name: str | None = None) -> None:
        try:
            self.finish_batches(name)
        except NewerFormat:
            raise
        except TaskError:
            # A reader that may not write still gets a whole version: the one before.
            pass

    def _submit(self, batch: Batch, submission: Submission) -> Version:
        """Publishes a write once, however many processes try."""
        name, last = submission.name, self._last_version(submission.name)
        found = self._version_of(batch, submission, last.number) if last else None
        return found or self._append(name, last, partial(change_of, submission))

    def _version_of(self, batch: Batch, submission: Submission, last: int) -> Version | None:
        name, after = submission.name, batch.after[submission.name.lower()]
        if last <= after:
            return None
        later = self.versions(name, max(after + 1, self.oldest_kept(name)), last)
        return next((one for one in later if one.write_id == submission.write.id), None)

    def _append(
        self, name: str, last: Version | None, decide: Callable[[OutputState | None], Change]
    ) -> Version:
        """Publishes the change that `decide` makes of `last`, or of what has followed it."""
        while True:
            current = self.state_at(last) if last else None
            version = next_version(current, decide(current))
            with self.storage.named_errors(f'publish the output "{name}"'):
                content = version.model_dump_json().encode()
                if self.storage.create(_entry(name, version.number), content):
                    return version
            last = self._version(name, version.number)
            # A client that lost the server's answer tries again, and then meets its own file.
            if last == version or (version.write_id and last.write_id == version.write_id):
                return last

    def _version(self, name: str, number: int) -> Version:
        return self.versions(name, number, number)[0]

    def _last_version(self, name: str) -> Version | None:
        number = self._last_number(name)
        return self._version(name, number) if number else None

    def _last_number(self, name: str) -> int:
        """Returns the number of the latest version, or 0."""
        # It is found by doubling and halving, since listing a long log in a bucket is slow.

        def is_missing(number: int) -> bool:
            return not self.storage.exists(_entry(name, number))

        with self.storage.named_errors(f'read the output "{name}"'):
            present, absent = 0, 1
            while not is_missing(absent):
                present, absent = absent, absent * 2
            unknown = range(present + 1, absent)
            return present + bisect_left(unknown, True, key=is_missing)


def data_folder(name: str, write_id: str) -> str:
    return f"{name.lower()}/data/{write_id}"


def _entry(name: str, number: int) -> str:
    return f"{name.lower()}/versions/{number:010}.json"


def _parse(kind: type[_Stored], content: bytes, address: str) -> _Stored:
    newer_error = partial(NewerFormat, ErrorCode.OUTPUT_ERROR)
    try:
        return kind.model_validate(load_record(content, address, output_error, newer_error))
    except ValueError:
        raise output_error(f"{address} is damaged. Restore it from a backup.") from None
