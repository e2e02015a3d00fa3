"""Records what an attempt runs with: its Python, code, parameters and inputs."""

import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from notebook_platform.base.errors import NbpError
from notebook_platform.dagster_compat.runs import report_for_step
from notebook_platform.execution.attempt import Attempt, Outcome
from notebook_platform.execution.packages.inventory import UsedPython, inventory
from notebook_platform.execution.packages.overlay_venv import Virtualenv
from notebook_platform.execution.secrets import redactor_of
from notebook_platform.orchestration.context.references import arguments_of
from notebook_platform.orchestration.context.task_context import TaskContext
from notebook_platform.orchestration.features import managed_outputs
from notebook_platform.orchestration.features.same_python import SamePython
from notebook_platform.orchestration.state import attempt_records
from notebook_platform.orchestration.state.provenance import (
    Provenance,
    PythonEnvironment,
    ReadInput,
    TaskPython,
)
from notebook_platform.outputs.reader import Table
from notebook_platform.registry.models.outputs import Mode
from notebook_platform.registry.names import step_key
from notebook_platform.registry.references import Reference
from notebook_platform.registry.values import Argument
from notebook_platform.runtime import imported_modules
from notebook_platform.sources.kept_files import KeptFiles, code_in, digest_of
from notebook_platform.sources.source import Source
from notebook_platform.sources.used_code import used_files

_recorders: dict[Path, "Recorder"] = {}
"""The recorder of each running attempt, by its folder."""


class Recorder:
    """Collects one attempt's record. The calls of the task's code reach it on several threads."""

    def __init__(self, context: TaskContext) -> None:
        self.record = Provenance(
            iteration=context.iteration,
            item=context.references.get("input") if context.iteration else None,
            item_key=context.item_key,
        )
        self.python: PythonEnvironment | None = None
        self.same_python = SamePython(context)
        self._differences: list[str] = []
        self._context = context
        self._kept = KeptFiles(context.run.project, context.run.run_id)
        self._redactor = redactor_of(context.run.project)
        self._lock = threading.RLock()

    def note_parameters(self, arguments: Mapping[str, Argument]) -> None:
        # The run's own record has those of the workflow.
        self.record.parameters = {
            name: str(Reference(("secrets", *one.secret), 0, 0)) if one.secret else one.text
            for name, one in arguments.items()
            if one.own or one.secret
        }

    def note_file(self, source: Source) -> None:
        """Keeps the task's own file, and the notebooks and modules that its text names."""
        used = used_files(source, self._context.task.spec.code_format)
        self.record.file = source.label
        self.note_code(source, sorted(path for path, _ in used))

    def note_code(self, source: Source, paths: Iterable[Path]) -> None:
        for path in paths:
            with suppress(OSError, NbpError), self._lock:
                content = code_in(source.as_pinned(path))
                if self._redactor.secrets:
                    text = content.decode(errors="surrogateescape")
                    content = self._without_secrets(text).encode(errors="surrogateescape")
                self.record.code[Source(source.root, path).label] = self._kept.add(content)

    def note_venv(self, venv: Virtualenv) -> list[str]:
        """Notes the attempt's own environment, and returns how it differs from the one it keeps."""
        self.record.python, self.python = self._described(venv)
        self.save()
        used = TaskPython(python=self.python, resolved=self.record.resolved)
        return self._note_differences(self.same_python.differences(used))

    def _note_differences(self, lines: list[str]) -> list[str]:
        self._differences += lines
        for line in lines:
            self._context.dagster.log.warning(line)
        return lines

    def finish(self, outcome: Outcome) -> Outcome:
        outcome.differences = self._differences
        if outcome.error_code is None and self.python:
            resolved, installed = self.record.resolved, self.record.installed
            used = TaskPython(python=self.python, resolved=resolved, installed=installed)
            self.same_python.keep(used)
        return outcome

    def note_python(self, used: UsedPython) -> list[str]:
        """Notes an environment when the code starts in it, and again when the code has ended."""
        record, folder = self.record, self._context.folder
        with self._lock:
            if used.folder == folder and record.python is None:
                return self.note_venv(used.venv)
            if used.folder == folder:
                record.installed |= inventory(used.overlay.packages[:1])
                lines = self.same_python.later_differences(record.installed)
                return self._note_differences(
                    [one for one in lines if one not in self._differences]
                )
            if used.folder.is_relative_to(folder / "notebooks"):
                key, _ = self._described(used.venv, inventory(used.overlay.packages[:1]))
                if key != record.python:
                    record.called_pythons[used.label] = key
        return []

    def note_table(self, name: str, version: int | None) -> None:
        with self._lock:
            self.record.tables.setdefault(name, version)
            self.save()

    def save(self) -> None:
        """Stores the record as it stands, which is all that is left if the step is killed."""
        context, record, python = self._context, self.record, self.python
        if _recorders.get(context.folder) is not self:
            return
        with self._lock:
            tables = managed_outputs.tables_of(context)
            for key, version in tables.versions_read.items():
                record.inputs[key] = ReadInput(**dict(version), rows=_rows_in(tables.read[key]))
            if self._redactor.secrets:
                texts = record.model_dump(include={"parameters", "arguments", "item", "item_key"})
                redact = self._redactor.sparing_chance().data
                record = record.model_copy(update={key: redact(one) for key, one in texts.items()})
            attempt_records.save(context.folder, record, _label(python) if python else None)

    def _without_secrets(self, text: str) -> str:
        return self._redactor.sparing_chance().text(text)

    def _described(
        self, venv: Virtualenv, added: Mapping[str, str] | None = None
    ) -> tuple[str, PythonEnvironment]:
        """Returns an environment and its id. The run's first attempt in it logs its packages."""
        python, context = PythonEnvironment.of(venv), self._context
        python.packages.update(added or {})
        content = python.model_dump_json().encode()
        if not self._kept.has(key := digest_of(content)):
            report_for_step(
                context.run.instance,
                context.dagster.run,
                step_key(context.run.workflow.name, context.task.name),
                f"{context.task.name} runs on Python {_label(python)}.",
                attempt_records.python_metadata(key, python),
            )
            self._kept.add(content)
        return key, python


def _label(python: PythonEnvironment) -> str:
    return f"{python.in_words()} with {len(python.packages)} packages, at {python.executable}"


@contextmanager
def recording(context: TaskContext) -> Iterator[Recorder]:
    """Records an attempt, however it ends."""
    recorder = _recorders[context.folder] = Recorder(context)
    try:
        # The runner reports a parameter that cannot be resolved.
        with suppress(NbpError):
            recorder.note_parameters(arguments_of(context))
        yield recorder
    finally:
        recorder.save()
        del _recorders[context.folder]


def recorder_of(context: TaskContext) -> Recorder:
    """Returns an attempt's recorder. One that is not being recorded gets a blank."""
    return _recorders.get(context.folder) or Recorder(context)


def prepare(context: TaskContext, attempt: Attempt) -> None:
    """Has an attempt's process report its Python and the code that it runs."""
    recorder, source, may_run = recorder_of(context), attempt.source, attempt.may_run
    recorder.record.arguments, recorder.record.resolved = list(attempt.arguments), attempt.resolved
    if context.task.spec.code and not attempt.sql:
        recorder.note_file(source)

    def note_run(path: Path) -> None:
        may_run(path)
        recorder.note_code(source, [path])

    attempt.may_run, attempt.on_python = note_run, recorder.note_python
    attempt.pinned = recorder.same_python.pins
    attempt.extensions[imported_modules.__name__] = None
    attempt.handlers["imported_modules"] = lambda files: recorder.note_code(
        source, map(Path, files)
    )


def _rows_in(table: Table) -> int | None:
    counts = [write.rows for write in table.writes]
    # A merge's later rows replace earlier ones.
    is_known = None not in counts and all(one.mode is not Mode.MERGE for one in table.writes)
    return sum(filter(None, counts)) if is_known else None
