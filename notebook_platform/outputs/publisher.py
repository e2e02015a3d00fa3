"""Turns a staged folder into the next version of an output."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from notebook_platform.base.atomic import discard
from notebook_platform.base.errors import ErrorCode, TaskError
from notebook_platform.outputs.catalog import Catalog, data_folder
from notebook_platform.outputs.check_results import CheckResult
from notebook_platform.outputs.commit_rules import change_of, next_version
from notebook_platform.outputs.manifest import Submission, Version, Write, new_write_id
from notebook_platform.outputs.proposal import Proposal, Rule
from notebook_platform.outputs.reader import table_of
from notebook_platform.outputs.staged_files import seal
from notebook_platform.outputs.tabular import Profile, profile
from notebook_platform.registry.models.outputs import Mode, Output
from notebook_platform.registry.system_parameters import location_name
from notebook_platform.registry.windows import Span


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
        self.profile = Profile()
        self.together: Sequence[Draft] = (self,)
        """All the attempt's drafts. Committing one commits them all."""
        self.rules: list[Rule] = []
        self._checks: tuple[CheckResult, ...] = ()
        self._version: Version | None = None
        self._stored = self._may_be_published = False
        with catalog.storage.named_errors(f'make a folder for the output "{output.name}"'):
            self.location.mkdir(parents=True)

    @property
    def location(self) -> Path:
        return self.catalog.storage.staging / self.write.id

    @property
    def address(self) -> str:
        """The path or URL that the files have once they are published."""
        return self.catalog.storage.address(self._folder)

    @property
    def _folder(self) -> str:
        return data_folder(self.output.name, self.write.id)

    def seal(self) -> None:
        """Lists and profiles the staged files, and raises if they cannot be published."""
        name = self.output.name
        files = seal(self.location, name)
        if not any(files.values()):
            if not self.output.allow_empty:
                raise TaskError(
                    ErrorCode.OUTPUT_NOT_WRITTEN,
                    f'The task wrote no data for its output "{name}". Write files into the folder '
                    f"{location_name(name)}, or set allow_empty: true on the output.",
                )
            files = {}
        self.profile = profile(self.location, files, name)
        found = {
            "table_format": self.profile.table_format,
            "rows": self.profile.rows,
            "schema_digest": hashlib.sha256(repr(self.profile.columns).encode()).hexdigest()[:12],
        }
        self.write = self.write.model_copy(update={"files": files, **found})
        change_of(self._submission(), self.catalog.current(name))

    def store(self) -> None:
        self._stored = True
        with self.catalog.storage.named_errors(f'store the output "{self.output.name}"'):
            self.catalog.storage.store(self.location, self.write.files, self._folder)

    def commit(self) -> Version:
        if self._version is None:
            for draft in self.together:
                draft._apply_rules()
            for draft in self.together:
                # A commit that reports a failure may still have reached the storage.
                draft._may_be_published = True
            versions = self.catalog.publish([draft._submission() for draft in self.together])
            for draft, version in zip(self.together, versions, strict=True):
                draft._version = version
        assert self._version
        return self._version

    def _apply_rules(self) -> None:
        current = self.catalog.current(self.output.name)
        change = change_of(self._submission(), current)
        version = next_version(current, change)
        proposal = Proposal(
            self.write,
            current,
            lambda: table_of(self.catalog, version, [self.write]),
            lambda: table_of(self.catalog, version, change.writes),
        )
        for rule in self.rules:
            rule(proposal)
        self._checks = tuple(proposal.checks)

    def close(self) -> None:
        """Deletes whatever is certain not to be published."""
        discard(self.location)
        if self._stored and not self._may_be_published:
            with self.catalog.storage.named_errors("delete unpublished files"):
                self.catalog.storage.remove(self._folder)

    def _submission(self) -> Submission:
        return Submission(
            name=self.output.name,
            write=self.write,
            workflow=self.producer.workflow,
            task=self.producer.task,
            run_id=self.producer.run_id,
            columns=self.profile.columns,
            kinds=self.profile.kinds,
            allow_schema_change=self.output.allow_schema_change,
            checks=self._checks,
        )
