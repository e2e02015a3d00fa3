"""Turns a staged folder into the next version of an output."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from notebook_platform.base.atomic import discard
from notebook_platform.base.errors import ErrorCode, TaskError
from notebook_platform.outputs import checkpoints, delta_folders
from notebook_platform.outputs.catalog import Catalog
from notebook_platform.outputs.commit_rules import (
    OutputState,
    alone,
    change_of,
    stays,
    worth_compacting,
)
from notebook_platform.outputs.errors import Mask, output_error
from notebook_platform.outputs.manifest import Compaction, Submission, Version, Write, new_write_id
from notebook_platform.outputs.proposal import Proposal, Rule
from notebook_platform.outputs.reader import Table
from notebook_platform.outputs.staged_files import seal
from notebook_platform.outputs.stored_files import data_folder
from notebook_platform.outputs.tabular import format_of
from notebook_platform.registry.models.outputs import Mode, Output
from notebook_platform.registry.system_parameters import location_name
from notebook_platform.registry.windows import Span
from notebook_platform.runtime import csv_notes


@dataclass(frozen=True)
class Producer:
    """The task, run and window that a write comes from."""

    workflow: str
    task: str
    run_id: str
    idempotency_key: str
    """A key that is the same for a run and all its repairs."""
    window: Span | None = None
    call_key: str = ""


class Draft:
    """One attempt's data for an output. Call `seal`, `store` and `commit`, and always `close`."""

    def __init__(self, catalog: Catalog, output: Output, mode: Mode, producer: Producer) -> None:
        self.catalog = catalog
        self.output = output
        self.producer = producer
        self.write = Write(
            id=new_write_id(producer.run_id),
            mode=mode,
            idempotency_key=producer.idempotency_key,
            call_key=producer.call_key,
            window=producer.window,
            files={},
        )
        self.columns: dict[str, str] = {}
        """The SQL type of each of its own columns, once it is sealed."""
        self.preview: list[tuple[str | None, ...]] = []
        self._arrow_schema = ""
        self._examples: dict[str, str] = {}
        self._compaction: Compaction | None = None
        self._compaction_id = new_write_id(producer.run_id)
        self.together: Sequence[Draft] = (self,)
        """All the attempt's drafts. Committing one commits them all."""
        self.rules: list[Rule] = []
        self.mask: Mask = list
        """Takes the secrets out of the values that a refusal quotes."""
        self.is_incremental = False
        """Whether it holds just what an ingestion found to be new."""
        self._version: Version | None = None
        self._notes: list[checkpoints.Note] = []
        self.unchanged: OutputState | None = None
        """The output, once sealing has shown that an ingestion found nothing new for it."""
        self._stored = self._may_be_published = False
        catalog.take_over(output.name)
        with catalog.storage.named_errors(f'make a folder for the output "{output.name}"'):
            self.location.mkdir(parents=True)

    @property
    def location(self) -> Path:
        return self.catalog.storage.staging / self.write.id

    @property
    def _compaction_location(self) -> Path:
        return self.catalog.storage.staging / self._compaction_id

    @property
    def _writes(self) -> list[Write]:
        return [self.write, self._compaction.write] if self._compaction else [self.write]

    @property
    def address(self) -> str:
        """The path or URL that the files have once they are published."""
        return self.catalog.storage.address(data_folder(self.output.name, self.write.id))

    def seal(self) -> None:
        """Lists and reads the staged files, and raises if they cannot be published."""
        name = self.output.name
        self._notes = checkpoints.take_notes(self.location, name)
        progress = tuple(note.checkpoint for note in self._notes if note.checkpoint)
        self.write = self.write.model_copy(update={"checkpoints": progress})
        files = seal(self.location, name)
        if self.is_incremental and not (files or progress):
            self.unchanged = self.catalog.before(name, self.write, self.catalog.latest(name))
            if self.unchanged:
                return
        for root in delta_folders.roots(files) if self.output.table else ():
            delta_folders.settle(self.location / root, name)
            files = seal(self.location, name)
        if not any(files.values()):
            if not (self.output.allow_empty or progress):
                raise TaskError(
                    ErrorCode.OUTPUT_NOT_WRITTEN,
                    f'The task wrote no data for its output "{name}". Write files into the folder '
                    f"{location_name(name)}, or set allow_empty: true on the output.",
                )
            files = {}
        # Spark's notes on its CSV files serve only to read them now.
        files = {file: size for file, size in files.items() if not csv_notes.is_note(file)}
        kind = format_of(files)
        self.write = self.write.model_copy(update={"files": files, "table_format": kind})
        current = self.catalog.before(name, self.write, self.catalog.latest(name))
        if kind and self.output.table:
            self._take_in(current)
        elif kind:
            self.write = self.write.model_copy(update={"problem": "It says table: false."})
        elif files and self.output.key_columns:
            raise output_error(
                f'The output "{name}" is merged by its key, and the task wrote no rows. '
                "Write .parquet, .csv or .json files."
            )
        # A write that cannot fit is refused before it is uploaded.
        change_of(self._submission(), current)
        if current and (old := worth_compacting(current, self.write)):
            from notebook_platform.outputs.compaction import compact

            with self.catalog.storage.named_errors(f'compact the output "{name}"'):
                self._compaction = compact(self.catalog, old, self._compaction_location)

    def _take_in(self, current: OutputState | None) -> None:
        from notebook_platform.outputs import intake, schemas

        kept = None
        if current:
            writes = (old for old in current.writes if stays(old, self.write, self.output.name))
            kept = OutputState(current.version, tuple(writes))
        taken = intake.take_in(self.location, self.write, self.output, kept, self.mask)
        self.write = self.write.model_copy(update=taken.facts)
        if not taken.files:
            if self._notes:
                raise output_error(
                    f'"{self.output.name}" cannot be published. {self.write.problem}'
                )
            return
        schema = taken.found.schema
        if self.output.key_columns:
            from notebook_platform.outputs.merging import check_keys

            written = [(one, schema) for one in taken.files]
            check_keys(self.catalog.files, self.output, written, kept, self.mask)
        self._arrow_schema, self._examples = schemas.encode(schema), taken.found.examples
        is_same = current and current.version.schema_digest == self.write.schema_digest
        self.columns = current.version.columns if current and is_same else schemas.sql_types(schema)
        self.preview = intake.preview(taken)

    def store(self) -> None:
        self._stored, storage, name = True, self.catalog.storage, self.output.name
        with storage.named_errors(f'store the output "{name}"'):
            for write in self._writes:
                folder = data_folder(name, write.id)
                storage.store(storage.staging / write.id, write.files | write.parsed, folder)

    def commit(self) -> Version:
        if self._version is None:
            drafts = {draft.write.id: draft for draft in self.together}
            versions = self.catalog.publish(
                [draft._submission() for draft in self.together],
                lambda one, *states: drafts[one.write.id]._judge(one, *states),
            )
            for draft, version in zip(self.together, versions, strict=True):
                draft._version = version
        assert self._version
        return self._version

    def _judge(self, one: Submission, before: OutputState | None, after: OutputState) -> Submission:
        def written() -> Table:
            return Table(self.catalog, alone(after.version, one.write))

        def result() -> Table:
            return written() if after.version.set_aside else Table(self.catalog, after.whole())

        proposal = Proposal(one.write, before, written, result)
        self._note(may_be_published=False)
        if self.is_incremental:
            checkpoints.refuse_if_overtaken(self._notes, before, self.output.name)
        for rule in self.rules:
            rule(proposal)
        # A commit that reports a failure may still have reached the storage.
        self._note(may_be_published=True)
        return one.model_copy(update={"checks": tuple(proposal.checks)})

    def _note(self, *, may_be_published: bool) -> None:
        for draft in self.together:
            draft._may_be_published = may_be_published

    def close(self) -> None:
        """Deletes whatever is certain not to be published."""
        discard(self.location)
        discard(self._compaction_location)
        if self._stored and not self._may_be_published:
            with self.catalog.storage.named_errors("delete unpublished files"):
                for write in self._writes:
                    self.catalog.storage.remove(data_folder(self.output.name, write.id))

    def _submission(self) -> Submission:
        return Submission(
            name=self.output.name,
            write=self.write,
            workflow=self.producer.workflow,
            task=self.producer.task,
            run_id=self.producer.run_id,
            arrow_schema=self._arrow_schema,
            examples=self._examples,
            key=self.output.key_columns,
            compaction=self._compaction,
            allow_schema_change=self.output.allow_schema_change,
        )
