"""Publishes the versions of the managed outputs in one environment, and finds the current ones.

    <storage root>/<output>/data/<write id>/...        immutable files
    <storage root>/_batches/<id>                       outputs that are being published together

A publisher reads the last version, and creates the file of the next. If another got there first,
it reads that and tries again. So no lock is held, and a publisher may die at any point.

A task's several outputs are listed in a batch, which counts once the first of them has its version.
From then on, whoever touches one of them creates the versions that are still missing.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial

from notebook_platform.base.errors import TaskError
from notebook_platform.outputs.buckets import BucketStorage
from notebook_platform.outputs.commit_rules import (
    Change,
    OutputState,
    change_of,
    is_outdated,
    next_version,
    stays,
    table_facts,
)
from notebook_platform.outputs.environments import ActiveEnvironment
from notebook_platform.outputs.errors import IncompatibleWrite, NewerFormat
from notebook_platform.outputs.layers import LayeredStorage, ReadOnlyStorage
from notebook_platform.outputs.manifest import (
    FORMAT,
    Batch,
    Submission,
    Version,
    Write,
    has_expired,
    new_write_id,
    origin_of,
)
from notebook_platform.outputs.storage import LocalStorage
from notebook_platform.outputs.stored_files import StoredFiles
from notebook_platform.outputs.version_log import VersionLog, parse_record
from notebook_platform.registry.models.outputs import IDENTIFIER, Mode

_BATCHES = "_batches"
Judge = Callable[[Submission, OutputState | None, OutputState], Submission]
"""Takes a write with the states before and after it, and raises or returns what to publish."""


class Catalog(VersionLog):
    """The managed outputs of one environment. Their names are matched whatever their case."""

    def __init__(self, environment: ActiveEnvironment, *, read_only: bool = False) -> None:
        self.environment = environment
        self.below: Catalog | None = (
            Catalog(environment.below, read_only=True) if environment.below else None
        )
        """The outputs under a scratch layer."""
        root, storage = environment.storage, None
        if self.below:
            storage = self._layer = LayeredStorage(root, self.below.storage)
        own = storage or (BucketStorage(environment) if "://" in root else LocalStorage(root))
        super().__init__(ReadOnlyStorage(own) if read_only else own)
        self.files = StoredFiles(self.storage, environment.project.cache / "inputs")

    def take_over(self, name: str) -> None:
        """Lets a scratch layer write an output, whose later real versions it then never sees."""
        if self.below:
            latest = self.below.latest(name)
            with self.storage.named_errors(f'make a scratch copy of the output "{name}"'):
                self._layer.fork(name.lower(), latest.number if latest else 0)

    def holder_of(self, name: str) -> "Catalog":
        """Returns the catalog, this one or one below, that has an output's latest version."""
        is_below = self.below and self._layer.fork_of(name.lower()) is None
        return self.below.holder_of(name) if self.below and is_below else self

    def is_scratch(self, version: Version) -> bool:
        """Returns whether a version was written to a scratch layer."""
        if self.below is None:
            return False
        fork = self._layer.fork_of(version.name.lower())
        return (fork is not None and version.number > fork) or self.below.is_scratch(version)

    def names(self) -> list[str]:
        """Returns the lower-case name of each published output."""
        self._catch_up()
        with self.storage.named_errors("list the outputs"):
            return list(filter(self._is_published, self.keys()))

    def latest(self, name: str) -> Version | None:
        if not IDENTIFIER.fullmatch(name):
            return None
        self._catch_up(name)
        return self._last_version(name)

    def history(self, name: str) -> Iterator[Version]:
        """Yields the versions whose data is kept, newest first."""
        self._catch_up(name)
        last, oldest = self._last_number(name), self.oldest_kept(name)
        for end in range(last, oldest - 1, -10):
            yield from reversed(self.versions(name, max(oldest, end - 9), end))

    def current(self, name: str) -> OutputState | None:
        version = self.latest(name)
        return self.state_at(version) if version else None

    def with_schema(self, state: OutputState) -> OutputState:
        """Returns a state with its schema of record, which one in format 1 has to be read for."""
        if state.version.format == FORMAT:
            return state
        from notebook_platform.outputs.format_1 import upgraded

        return upgraded(self.files, state)

    def before(self, name: str, write: Write, last: Version | None) -> OutputState | None:
        """Returns the state that a write would follow."""
        needs_all = write.mode in (Mode.REPLACE, Mode.MERGE) or write.reads_itself
        state = self.state_at(last, None if needs_all else write.window) if last else None
        if state and state.version.format < FORMAT and not is_outdated(write, state):
            # Files that are about to be replaced need not be readable.
            kept = tuple(old for old in state.writes if stays(old, write, name))
            state = OutputState(state.version, kept)
        return state and self.with_schema(state)

    def publish(self, submissions: Sequence[Submission], judge: Judge) -> list[Version]:
        """Publishes a version for each write: all if the first, even if this process dies."""
        while True:
            # A rival's batch counts from its first version, so that is read before the others.
            lasts = [self._last_version(submissions[0].name)]
            for one in submissions:
                self.finish_batches(one.name)
            lasts += [self._last_version(one.name) for one in submissions[1:]]
            states = list(map(self._after, submissions, lasts))
            judged = [judge(one, *pair) for one, pair in zip(submissions, states, strict=True)]
            numbers = (last.number if last else 0 for last in lasts)
            after = {one.name.lower(): n for one, n in zip(judged, numbers, strict=True)}
            first = states[0][1].version.model_copy(update={"checks": judged[0].checks})
            if versions := self._commit(Batch(submissions=tuple(judged), after=after), first):
                return versions

    def _commit(self, batch: Batch, first: Version) -> list[Version]:
        """Publishes a batch, or nothing if its first version's number has been taken."""
        others, path = batch.submissions[1:], f"{_BATCHES}/{new_write_id('batch')}"
        with self.storage.named_errors(f'publish the output "{first.name}"'):
            if others:
                self.storage.create(path, batch.model_dump_json().encode())
            is_won = self._create(first)
            versions = [first, *(self._submit(batch, one) for one in others)] if is_won else []
            if others:
                self.storage.remove(path)
        return versions

    def finish_batches(self, name: str | None = None) -> None:
        """Completes what a publisher left half done for one output, or for any."""
        with self.storage.named_errors("finish publishing a task's outputs"):
            for batch_id in filter(origin_of, self.storage.children(_BATCHES)):
                path = f"{_BATCHES}/{batch_id}"
                try:
                    batch = parse_record(
                        Batch, self.storage.read([path])[0], self.storage.address(path)
                    )
                except FileNotFoundError:
                    continue
                if name and name.lower() not in batch.after:
                    continue
                first, *others = batch.submissions
                if self._version_of(batch, first, self._last_number(first.name)):
                    for one in others if batch.format == FORMAT else self._upgraded(others):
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
                writes = tuple(filter(keep, target.writes))
                target = self.with_schema(OutputState(target.version, writes))
                facts = target.version.model_dump(include={"name", "workflow", "task"})
                facts |= table_facts(target.version, target.writes)
                change = Change(target.writes, {**facts, "action": "rollback", "restores": number})
                return self._append(name, partial(self._restored, change), self._last_version(name))
            finally:
                self.storage.remove(hold)

    def _catch_up(self, name: str | None = None) -> None:
        try:
            self.finish_batches(name)
        except NewerFormat:
            raise
        except TaskError:
            # A reader that may not write still gets a whole version: the one before.
            pass

    def _upgraded(self, submissions: Sequence[Submission]) -> list[Submission]:
        from notebook_platform.outputs.format_1 import upgraded_submission

        return [upgraded_submission(self.files, one) for one in submissions]

    def _submit(self, batch: Batch, submission: Submission) -> Version:
        """Publishes a write once, however many processes try."""
        name, last = submission.name, self._last_version(submission.name)
        found = self._version_of(batch, submission, last.number) if last else None
        return found or self._append(
            name, lambda last: self._after(submission, last)[1].version, last
        )

    def _after(
        self, submission: Submission, last: Version | None
    ) -> tuple[OutputState | None, OutputState]:
        """Returns the states before and after a write."""
        current = self.before(submission.name, submission.write, last)
        change = change_of(submission, current)
        unread = current.unread if current else ()
        return current, OutputState(self._counted(current, change), change.writes, unread=unread)

    def _restored(self, change: Change, last: Version | None) -> Version:
        # The log need not be whole for this: a rollback lists all its writes.
        return self._counted(OutputState(last, ()) if last else None, change)

    def _counted(self, current: OutputState | None, change: Change) -> Version:
        version = next_version(current, change)
        if not version.key or not version.rows:
            return version
        from notebook_platform.outputs.merging import replaced_rows

        replaced = replaced_rows(self.files, OutputState(version, change.writes))
        return version.model_copy(update={"rows": version.rows - sum(map(len, replaced.values()))})

    def _version_of(self, batch: Batch, submission: Submission, last: int) -> Version | None:
        name, after = submission.name, batch.after[submission.name.lower()]
        if last <= after:
            return None
        later = self.versions(name, max(after + 1, self.oldest_kept(name)), last)
        return next((one for one in later if one.write_id == submission.write.id), None)

    def _append(
        self, name: str, following: Callable[[Version | None], Version], last: Version | None
    ) -> Version:
        """Publishes the version that follows `last`, or whichever has come after it."""
        while not self._create(version := following(last)):
            last = self._version(name, version.number)
            if version.write_id and last.write_id == version.write_id:
                return last
        return version
