"""Gives a run that Dagster launched with a version the job of that version's workflow file."""

from contextlib import suppress
from pathlib import Path

import dagster as dg

from notebook_platform.base.errors import NbpError
from notebook_platform.dagster_compat.runs import ReconstructableJob
from notebook_platform.orchestration.context import run_version
from notebook_platform.orchestration.context.pinned_workflow import pinned_folder
from notebook_platform.orchestration.features.published_workflow import why_not_published
from notebook_platform.orchestration.state import tags
from notebook_platform.registry.project import Project


def job_in(project: Project, workflows: Path | None, name: str) -> ReconstructableJob:
    """Returns a workflow's job as any process can rebuild it, from a folder or the live files."""
    return dg.build_reconstructable_job(
        "notebook_platform.orchestration.jobs",
        "reconstruct_job",
        reconstructable_kwargs={
            "root": str(project.root),
            "workflows": str(workflows) if workflows else None,
            "name": name,
        },
        reconstructor_working_directory=str(project.state),
    )


def versioned_job(
    job: dg.JobDefinition, run: dg.DagsterRun, instance: dg.DagsterInstance
) -> ReconstructableJob | None:
    """Returns the job to execute in place of the live one, if there is one."""
    if tags.WORKFLOW not in job.tags:
        return None
    project, name = Project(Path(job.tags[tags.PROJECT])), job.tags[tags.WORKFLOW]
    if not run_version.runs_as_published(project, run.run_id, name):
        # The run meets any such trouble again when it starts, and then fails and alerts.
        with suppress(NbpError):
            version = run_version.version_of(project, instance, run.tags, run.parent_run_id)
            if version and not why_not_published(project, instance, run, name, version):
                run_version.pin_version(project, run.run_id, name, version)
    if not run_version.runs_as_published(project, run.run_id, name):
        return None
    return job_in(project, pinned_folder(project, run.run_id), name)
