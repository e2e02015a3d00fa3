"""Gathers what one of two compared runs, and each of its tasks, ran with."""

import json
import shlex
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import dagster as dg

from notebook_platform.orchestration.context.pinned_workflow import pinned_folder
from notebook_platform.orchestration.context.run_config import settings_of
from notebook_platform.orchestration.state import tags
from notebook_platform.orchestration.state.history import History
from notebook_platform.orchestration.state.provenance import AttemptRecord
from notebook_platform.registry.names import safe_name
from notebook_platform.registry.project import Project
from notebook_platform.registry.published import LIVE_COPY
from notebook_platform.service.run_models import Run, RunTask

ARGUMENTS = "(arguments)"


def seconds(started: datetime | None, ended: datetime | None) -> float | None:
    return round((ended - started).total_seconds(), 3) if started and ended else None


def settings(instance: dg.DagsterInstance, run: Run) -> dict[str, str]:
    """Returns what a run was launched with, beside its parameters."""
    stored = instance.get_run_by_id(run.run_id)
    assert stored
    workflows = History(instance, stored).workflows
    compute = [one for name in workflows if (one := settings_of(stored, name).get("compute"))]
    found = {
        "window": run.window,
        "environment": ", ".join(sorted({one.environment or "" for one in workflows.values()})),
        "version": stored.tags.get(tags.VERSION),
        "account": stored.tags.get(tags.RUN_AS),
        "trigger": stored.tags.get(tags.TRIGGER_TYPE, "one_time"),
        "scratch": run.scratch and "true",
        "compute": ", ".join(json.dumps(one, sort_keys=True) for one in compute),
    }
    return {name: value for name, value in found.items() if value}


def workflow_file(project: Project, run: Run, workflow: str) -> tuple[str, bytes] | None:
    """Returns the name and the content of the file that a run had, until it is cleaned away."""
    files = (pinned_folder(project, run.run_id) / safe_name(workflow)).glob("*")
    return next(((one.name, one.read_bytes()) for one in files if one.name != LIVE_COPY), None)


@dataclass(frozen=True)
class TaskSide:
    """A task in one run. A loop's facts are those of all its iterations together."""

    run: Run
    task: RunTask

    @property
    def records(self) -> list[AttemptRecord]:
        """The last attempt of the task, and of each of its iterations."""
        return list({one.item_key: one for one in self.task.records}.values())

    @property
    def iterations(self) -> dict[str, AttemptRecord]:
        """The iterations in the loop's order, by key."""
        found = sorted((one for one in self.records if one.item_key), key=_place)
        return {str(one.item_key): one for one in found}

    @property
    def working(self) -> list[AttemptRecord]:
        """The attempts that ran the task's code."""
        return list(self.iterations.values()) or self.records

    @property
    def is_recorded(self) -> bool:
        return any(one.is_recorded for one in self.working)

    def merged(self, field: str) -> dict[str, Any]:
        return {key: value for one in self.records for key, value in getattr(one, field).items()}

    @property
    def file(self) -> str | None:
        return next((one.file for one in self.records if one.file), None)

    @property
    def notebook(self) -> str | None:
        """The executed notebook of the task, or of its first iteration that has one."""
        found = (one.get("notebook") for one in self.task.output.get("iterations") or ())
        return self.task.notebook or next(filter(None, found), None)

    @property
    def code(self) -> dict[str, tuple[str, str]]:
        """The digest of each file that it used, and the run that keeps the file."""
        return {
            name: (digest, one.run_id) for one in self.records for name, digest in one.code.items()
        }

    @property
    def parameters(self) -> dict[str, str]:
        """The parameters that are the same in all its iterations."""
        first, *others = (parameters_of(one) for one in self.working if one.is_recorded)
        return {
            name: text
            for name, text in first.items()
            if all(other.get(name) == text for other in others)
        }

    @property
    def python(self) -> dict[str, str]:
        found = (self.run.pythons.get(one.python or "") for one in self.records)
        python = next(filter(None, found), None)
        return python.model_dump(exclude={"packages"}) if python else {}

    @property
    def packages(self) -> dict[str, str]:
        found: dict[str, str] = {}
        for one in self.records:
            if python := self.run.pythons.get(one.python or ""):
                found |= python.packages
        return found | self.merged("installed")

    @property
    def called_packages(self) -> dict[str, dict[str, str]]:
        """The packages of each notebook that it ran in another environment than its own."""
        pythons, called = self.run.pythons, self.merged("called_pythons")
        return {file: pythons[key].packages for file, key in called.items() if key in pythons}

    @property
    def results(self) -> dict[str, Any]:
        task = self.task
        found = {f"values.{key}": value for key, value in task.values.items()}
        found |= {key: task.output[key] for key in ("row_count", "outcome") if key in task.output}
        return found | ({} if task.exit_value is None else {"exit_value": task.exit_value})


def parameters_of(record: AttemptRecord) -> dict[str, str]:
    return record.parameters | (
        {ARGUMENTS: shlex.join(record.arguments)} if record.arguments else {}
    )


def _place(record: AttemptRecord) -> int:
    return record.iteration or 0
