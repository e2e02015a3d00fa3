"""Tells a project's runs from those of another that shares its Dagster instance."""

from pathlib import Path

import dagster as dg

from notebook_platform.orchestration.state import tags
from notebook_platform.registry.project import Project


def is_own(project: Project, run: dg.DagsterRun) -> bool:
    """Returns whether a run is the project's. A project that was moved or copied keeps its runs."""
    root = Path(run.tags.get(tags.PROJECT) or project.root)
    return root == project.root or project.run_folder(run.run_id).exists() or not root.exists()
