"""Puts planned runs into Dagster's queue, from a process that lives long and executes none."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Lock

import dagster as dg

from notebook_platform.base.errors import NbpError
from notebook_platform.base.locks import locked
from notebook_platform.dagster_compat.launches import enqueue
from notebook_platform.orchestration.defs.jobs import job_of_file
from notebook_platform.orchestration.runs.start import RunPlan, pin_workflow, store_run
from notebook_platform.orchestration.runs.versioned_job import job_in
from notebook_platform.registry.loader import workflow_file
from notebook_platform.registry.project import Project

_turns: dict[str, Lock] = {}
_storing = Lock()
_jobs: dict[Path, tuple[list[str | None], dg.JobDefinition]] = {}
"""Holds each workflow file's job, with the texts that it was built from."""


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
    job = job_in(plan.project, pinned, plan.workflow.name)
    # Dagster's definitions are not built for threads, and SQLite takes one writer anyway.
    with _storing:
        enqueue(instance, store_run(instance, plan, job, _definition(plan, pinned)))


def _definition(plan: RunPlan, pinned: Path | None) -> dg.JobDefinition:
    project = Project(plan.project.root, pinned) if pinned else plan.project
    file = workflow_file(project, plan.workflow.name)
    file.require()
    if pinned:
        return job_of_file(project, file)
    texts = [one.document.text if one.document else None for one in (file, project.platform_file)]
    if file.file not in _jobs or _jobs[file.file][0] != texts:
        _jobs[file.file] = texts, job_of_file(project, file)
    return _jobs[file.file][1]
