"""Stores what attempts ran with in their run's events, and reads it back.

An attempt's record travels with the event of its result, and a list of packages has one event for
the whole run. A copy in the attempt's folder serves if the step is killed before it logs a result.
"""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import dagster as dg

from notebook_platform.base.atomic import write_file
from notebook_platform.base.errors import NbpError
from notebook_platform.base.records import dump_record, load_record
from notebook_platform.orchestration.state.history import (
    ITERATION_RECORD,
    TASK_RECORD,
    WORKFLOW_RECORD,
    WorkflowRecord,
)
from notebook_platform.orchestration.state.provenance import (
    AttemptRecord,
    Provenance,
    PublishedOutput,
    PythonEnvironment,
)
from notebook_platform.orchestration.state.records import as_record, from_record
from notebook_platform.registry.names import step_key
from notebook_platform.registry.project import Project
from notebook_platform.registry.states import TaskState

_FILE = "record.json"
_ATTEMPT = "nbp attempt"
_PYTHON = "nbp python"
_Kind = dg.DagsterEventType
_STARTS = (_Kind.STEP_START, _Kind.STEP_RESTARTED)
_READ_KINDS = {_Kind.ENGINE_EVENT, _Kind.ASSET_MATERIALIZATION, _Kind.STEP_FAILURE, *_STARTS}


def save(folder: Path, provenance: Provenance, python_label: str | None) -> None:
    stored = provenance.model_dump(mode="json", exclude_defaults=True)
    write_file(folder / _FILE, dump_record({"provenance": stored, "python": python_label}))


def _load(folder: Path) -> dict[str, Any] | None:
    with suppress(FileNotFoundError):
        return load_record((folder / _FILE).read_bytes(), folder / _FILE, NbpError)
    return None


def record_metadata(folder: Path) -> dict[str, Any]:
    """Returns the record of the attempt in a folder, as the metadata of its result's event."""
    saved = _load(folder) or {"provenance": {}, "python": None}
    return _summary(saved) | {_ATTEMPT: as_record(saved["provenance"])}


def summary_metadata(folder: Path) -> dict[str, str]:
    """Returns the lines that the web UI shows about the attempt in a folder."""
    return _summary(saved) if (saved := _load(folder)) else {}


def _summary(saved: Mapping[str, Any]) -> dict[str, str]:
    provenance = saved["provenance"]
    read = [
        f"{name} v{one['version']} ({one['environment']})"
        for name, one in provenance.get("inputs", {}).items()
    ]
    tables = provenance.get("tables", {}).items()
    read += [f"{name} v{version}" for name, version in tables if version is not None]
    installed = (f"{name} {version}" for name, version in provenance.get("installed", {}).items())
    lines = {
        "Python": saved["python"],
        "Installed by the task": ", ".join(installed),
        "Input versions": ", ".join(read),
    }
    return {label: text for label, text in lines.items() if text}


def python_metadata(key: str, python: PythonEnvironment) -> dict[str, Any]:
    return {_PYTHON: as_record({"id": key, **python.model_dump()})}


@dataclass
class RunRecords:
    attempts: dict[str, list[AttemptRecord]] = field(default_factory=lambda: defaultdict(list))
    """Each step's attempts and iterations, oldest first."""
    pythons: dict[str, PythonEnvironment] = field(default_factory=dict)


def read_records(project: Project, instance: dg.DagsterInstance, run_id: str) -> RunRecords:
    """Returns the records of the attempts that one run made itself."""
    reader = _Reader(run_id)
    for entry in instance.all_logs(run_id, of_type=_READ_KINDS):
        reader.apply(entry.get_dagster_event(), datetime.fromtimestamp(entry.timestamp, UTC))
    for workflow in reader.workflows.values():
        for task in workflow.tasks:
            for record in reader.records.attempts.get(step_key(workflow.workflow, task), ()):
                if not record.is_recorded and record.item_key is None:
                    folder = project.attempt_folder(run_id, workflow.workflow, task, record.attempt)
                    _fill(record, (_load(folder) or {}).get("provenance"))
                # A step stores only the parameters that are its task's own.
                if record.is_recorded:
                    record.parameters = workflow.parameters | record.parameters
    return reader.records


def _fill(record: AttemptRecord, stored: Mapping[str, Any] | None) -> None:
    if stored is not None:
        provenance, record.is_recorded = Provenance.model_validate(stored), True
        for name in provenance.model_fields_set:
            setattr(record, name, getattr(provenance, name))


class _Reader:
    def __init__(self, run_id: str) -> None:
        self.records = RunRecords()
        self.workflows: dict[str, WorkflowRecord] = {}
        self._run_id = run_id
        self._latest: dict[str, AttemptRecord] = {}

    def apply(self, event: dg.DagsterEvent, time: datetime) -> None:
        step = event.step_key or ""
        latest = self._latest.get(step)
        if event.event_type in _STARTS:
            if latest and latest.state is TaskState.RUNNING:
                latest.state = TaskState.FAILED
            self._latest[step] = self._add(step, latest.attempt + 1 if latest else 1, time)
        elif event.is_engine_event:
            self._apply_records(step, event.engine_event_data.metadata, time)
        elif latest and event.is_step_failure:
            if latest.state is not TaskState.CANCELED:
                latest.state, latest.ended = TaskState.FAILED, latest.ended or time
        elif latest:
            materialization = event.step_materialization_data.materialization
            if output := _published(materialization.metadata):
                latest.outputs[materialization.asset_key.path[-1]] = output

    def _apply_records(self, step: str, metadata: Mapping[str, Any], time: datetime) -> None:
        def read(label: str) -> Any:
            return from_record(metadata[label], self._run_id) if label in metadata else None

        if workflow := read(WORKFLOW_RECORD):
            self.workflows[workflow["workflow"]] = WorkflowRecord.model_validate(workflow)
        elif python := read(_PYTHON):
            self.records.pythons[python["id"]] = PythonEnvironment.model_validate(python)
        elif iteration := read(ITERATION_RECORD):
            result = iteration["result"]
            started = datetime.fromisoformat(result["started"])
            record = self._add(step, result["attempts"], started)
            record.state, record.ended = TaskState(result["state"]), time
            record.item_key = iteration["key"]
            _fill(record, read(_ATTEMPT))
        elif (result := read(TASK_RECORD)) and step in self._latest:
            record = self._latest[step]
            record.state = TaskState(result.get("state", record.state))
            record.ended = record.ended or time
            _fill(record, read(_ATTEMPT))

    def _add(self, step: str, attempt: int, started: datetime) -> AttemptRecord:
        record = AttemptRecord(
            run_id=self._run_id,
            attempt=attempt,
            state=TaskState.RUNNING,
            started=started,
            is_recorded=False,
        )
        self.records.attempts[step].append(record)
        return record


def _published(metadata: Mapping[str, Any]) -> PublishedOutput | None:
    def number(key: str) -> Any:
        return metadata[key].value if key in metadata else None

    if not {"version", "environment", "action"} <= metadata.keys():
        return None
    written = "rows_written" if "rows_written" in metadata else "dagster/partition_row_count"
    return PublishedOutput(
        version=number("version"), rows_written=number(written), rows=number("dagster/row_count")
    )
