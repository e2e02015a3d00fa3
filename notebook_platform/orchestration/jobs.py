"""The function by which stored runs name their job. It cannot move or be renamed."""

from pathlib import Path

import dagster as dg

from notebook_platform.orchestration.defs.jobs import build_job
from notebook_platform.registry.project import Project


def reconstruct_job(root: str, workflows: str | None, name: str) -> dg.JobDefinition:
    """Rebuilds the job of a run that `nbp` started."""
    return build_job(Project(Path(root), Path(workflows) if workflows else None), name)
