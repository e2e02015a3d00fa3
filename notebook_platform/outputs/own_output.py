"""Decides what a task sees of an output that it writes itself, and keeps its windows in order."""

import shlex
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from notebook_platform.base.errors import ErrorCode, TaskError
from notebook_platform.outputs import tabular
from notebook_platform.outputs.catalog import Catalog
from notebook_platform.outputs.commit_rules import OutputState, listed_in, stays
from notebook_platform.outputs.environments import ActiveEnvironment
from notebook_platform.outputs.errors import output_error
from notebook_platform.outputs.manifest import Version, Write
from notebook_platform.outputs.proposal import Proposal
from notebook_platform.outputs.publisher import Draft
from notebook_platform.outputs.reader import Table, table_of
from notebook_platform.outputs.sql_text import identifier
from notebook_platform.registry.models.outputs import Mode
from notebook_platform.registry.windows import Span


class OwnOutput:
    """An output as the attempt that writes it reads it."""

    def __init__(self, draft: Draft, command: Callable[[Span, Span], str] | None = None) -> None:
        """`command` gives the backfill that runs the task from one window to another."""
        self._draft = draft
        self._name = draft.output.name
        self._command = command or (
            lambda first, last: backfill_command(
                draft.catalog.environment, draft.producer.workflow, first.key, last.key
            )
        )
        self._read: tuple[Write, ...] | None = None
        self._refusal: TaskError | None = None

    def starting_point(self) -> OutputState | None:
        """Returns the output as its own task reads it: without what the same work wrote before.

        A task that adds only the rows that are not there yet would find none to add, and its
        write would then replace the one that holds them. One that adds to a total would add twice.
        """
        try:
            state = self._start_from(self._draft.catalog.current(self._name))
        except TaskError as error:
            self._refusal = error
            raise
        if self._read is None:
            self._read = state.writes if state else ()
        self._draft.write = self._draft.write.model_copy(update={"reads_itself": True})
        return state

    def check(self, proposal: Proposal) -> None:
        """Refuses a write that was built on something other than the data that it would follow."""
        if self._refusal:
            # Spark shows it as a missing table, from which the code may have gone on.
            raise self._refusal
        write, current = proposal.write, proposal.current
        if self._read is None:
            # Code may read its output for some windows only, such as all but the first.
            if write.window and current:
                self._refuse_later(
                    [old for old in current.writes if old.reads_itself], write.window
                )
        elif self._is_overtaken(proposal, self._read):
            raise output_error(
                f'The task built on its own output "{self._name}", which another run or a rollback '
                "has changed since. Run the task again, or give it retries."
            )

    def _is_overtaken(self, proposal: Proposal, read: Sequence[Write]) -> bool:
        write, start = proposal.write, self._start_from(proposal.current)
        now = start.writes if start else ()
        is_ordered = write.window or write.mode is Mode.REPLACE
        if is_ordered and self._foundation(now) != self._foundation(read):
            return True
        if not (start and write.mode is Mode.MERGE and write.rows):
            return False
        # Merges may overlap, unless one would replace a row that it has not seen.
        ids, works = {old.id for old in read}, {old.idempotency_key for old in read}
        unseen = [
            old
            for old in now
            if old.rows and old.id not in ids and works.isdisjoint(old.compacted[-1:])
        ]
        return bool(unseen) and self._share_a_key(
            proposal.written(), table_of(self._draft.catalog, start.version, unseen)
        )

    def _share_a_key(self, first: Table, second: Table) -> bool:
        key = ", ".join(map(identifier, self._draft.output.key_columns))
        shared = f"FROM ({first.query}) AS a SEMI JOIN ({second.query}) AS b USING ({key}) LIMIT 1"
        with tabular.connect() as connection:
            return bool(connection.execute(f"SELECT 1 {shared}").fetchall())

    def _foundation(self, writes: Iterable[Write]) -> set[str]:
        """Returns the ids of some writes, except those of other calls for the same window."""
        window = self._draft.write.window
        return {write.id for write in writes if window is None or is_before(write, window)}

    def _start_from(self, current: OutputState | None) -> OutputState | None:
        if current is None:
            return None
        write, catalog = self._draft.write, self._draft.catalog
        if write.window:
            self._refuse_later(current.writes, write.window)
            self._refuse_gap(current.writes, write.window)
        if write.mode is not Mode.REPLACE:
            kept = [old for old in current.writes if stays(old, write, self._name)]
            redone = [old.sequence for old in current.writes if not stays(old, write, self._name)]
            if write.window and redone:
                # The later calls for this window were built on what this one wrote before.
                place, window = min(redone), write.window
                kept = [old for old in kept if is_before(old, window) or old.sequence <= place]
            return replace(current, writes=tuple(kept))
        if write.window:
            return state_before(catalog, current, write.window)
        if not self._is_from_earlier_attempt(current.version):
            return current
        for version in catalog.history(self._name):
            if not self._is_from_earlier_attempt(version):
                return catalog.state_at(version)
        if catalog.oldest_kept(self._name) == 1:
            return None
        raise TaskError(
            ErrorCode.INPUT_NOT_FOUND,
            f'The version of "{self._name}" that this run started from is no longer kept. '
            "Start a new run.",
        )

    def _refuse_later(self, writes: Iterable[Write], window: Span) -> None:
        if (last := last_window(writes)) and window.is_before(last):
            raise self._out_of_order(
                f"which already holds the {last.every} {last.key}, so {window.key} cannot run on "
                "top of it. To run the windows again in order: "
                f"{self._command(window, last)} --replay"
            )

    def _refuse_gap(self, writes: Iterable[Write], window: Span) -> None:
        if skipped := self._taken_back(last_window(writes), window):
            raise self._out_of_order(
                f"from which a replay or a rollback has taken the {skipped.every} {skipped.key}. "
                f"To run the windows in order: {self._command(skipped, window)}"
            )

    def _out_of_order(self, detail: str) -> TaskError:
        subject = f'"{self._draft.producer.task}" builds on its own output "{self._name}"'
        return TaskError(ErrorCode.INVALID_PARAMETER, f"{subject}, {detail}")

    def _taken_back(self, last: Span | None, window: Span) -> Span | None:
        """Returns the first window that the output once held between its last and this one."""
        if last and last.bounds_beside(window)[1] >= window.bounds_beside(last)[0]:
            return None
        once = (
            write for one in self._draft.catalog.history(self._name) for write in listed_in(one)
        )
        between = (
            span
            for write in once
            if (span := write.window)
            and span.is_before(window)
            and (not last or last.is_before(span))
        )
        return min(between, key=lambda span: span.start, default=None)

    def _is_from_earlier_attempt(self, version: Version) -> bool:
        return any(
            write.id == version.write_id
            and write.idempotency_key == self._draft.write.idempotency_key
            for write in version.added
        )


def is_before(write: Write, window: Span) -> bool:
    return write.window is None or write.window.is_before(window)


def last_window(writes: Iterable[Write]) -> Span | None:
    held = (write.window for write in writes if write.window)
    return max(held, key=lambda span: span.end, default=None)


def state_before(catalog: Catalog, state: OutputState, window: Span) -> OutputState:
    """Returns what a `replace` output held before it first held this window or a later one."""
    name, oldest = state.version.name, catalog.oldest_kept(state.version.name)
    while not all(is_before(write, window) for write in state.writes):
        # What a rollback restored was built on the version before that one.
        number = (state.version.restores or state.version.number) - 1
        if number == 0:
            return replace(state, writes=())
        if number < oldest:
            raise TaskError(
                ErrorCode.INPUT_NOT_FOUND,
                f'What "{name}" held before {window.key} was deleted by `nbp clean`. Build it '
                "anew with `nbp backfill --replay`, from window.start.",
            )
        state = catalog.state_at(catalog.kept_version(name, number))
    return state


def backfill_command(
    environment: ActiveEnvironment, workflow: str, first: str, last: str, *options: str
) -> str:
    named = ("--env", environment.name) if environment.project.platform.environments else ()
    return shlex.join(
        ("nbp", "backfill", workflow, "--from", first, "--to", last, *named, *options)
    )
