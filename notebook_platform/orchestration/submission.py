"""Puts planned runs into Dagster's queue, from a process that lives long and executes none."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from threading import Lock
from typing import Any

import dagster as dg

from notebook_platform.base.errors import NbpError
from notebook_platform.base.locks import locked
from notebook_platform.base.text import UnreadableText, read_text
from notebook_platform.dagster_compat.launches import enqueue
from notebook_platform.dagster_compat.runs import ReconstructableJob, job_in_module
from notebook_platform.orchestration.defs.jobs import job_of_file
from notebook_platform.orchestration.runs.start import RunPlan, pin_workflow, store_run
from notebook_platform.orchestration.runs.versioned_job import job_in
from notebook_platform.orchestration.state.instance import LOCATION_NAME
from notebook_platform.registry.loader import WorkflowFile, workflow_file
from notebook_platform.registry.models.platform import Platform
from notebook_platform.registry.names import safe_name
from notebook_platform.registry.parser import Parsed
from notebook_platform.registry.project import Project


@dataclass(frozen=True)
class _Job:
    """A workflow's job, with the files that it was built from."""

    definition: dg.JobDefinition
    file: WorkflowFile
    settings: Parsed[Platform]

    def is_current(self, project: Project) -> bool:
        with suppress(UnreadableText):
            now = read_text(self.file.file), _text_of(project.platform_file)
            return now == (_text_of(self.file), _text_of(self.settings))
        return False


def _text_of(file: Parsed[Any]) -> str | None:
    return file.document.text if file.document else None


_turns: dict[str, Lock] = {}
_storing = Lock()
_jobs: dict[tuple[Path, str], _Job] = {}


@contextmanager
def one_at_a_time(project: Project, group: str) -> Iterator[None]:
    """Keeps a group's other submissions out, so that a request and its retry make one run."""
    # On NFS a file's lock does not part the threads of one process.
    with _turns.setdefault(group, Lock()), locked(project.state / "submissions" / f"{group}.lock"):
        yield


def submit(instance: dg.DagsterInstance, plan: RunPlan) -> None:
    if not isinstance(instance.run_coordinator, dg.QueuedRunCoordinator):
        raise NbpError(
            "This Dagster instance has no run queue. Remove run_coordinator: from its dagster.yaml."
        )
    pinned = pin_workflow(instance, plan)
    # Dagster's definitions are not built for threads, and SQLite takes one writer anyway.
    with _storing:
        job = _build(plan, pinned) if pinned else _live_job(plan)
        enqueue(instance, store_run(instance, plan, _origin(plan), job.definition))


def _origin(plan: RunPlan) -> ReconstructableJob:
    """Returns where the run's worker loads its job from."""
    project, name = plan.project, plan.workflow.name
    if project.pinned_workflows:
        # A notebook that ran alone has no job among the project's definitions.
        return job_in(project, project.pinned_workflows, name)
    # That module takes its launcher's project, so the run outlasts a move or a restore.
    return job_in_module(LOCATION_NAME, "defs", project.root, safe_name(name))


def _live_job(plan: RunPlan) -> _Job:
    key = plan.project.root, plan.workflow.name
    if key not in _jobs or not _jobs[key].is_current(plan.project):
        _jobs[key] = _build(plan, None)
    return _jobs[key]


def _build(plan: RunPlan, pinned: Path | None) -> _Job:
    project = Project(plan.project.root, pinned) if pinned else plan.project
    file = workflow_file(project, plan.workflow.name)
    file.require()
    return _Job(job_of_file(project, file), file, project.platform_file)
