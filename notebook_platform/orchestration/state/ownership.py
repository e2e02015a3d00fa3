"""Tells a project's runs from those of another that shares its Dagster instance."""

from collections.abc import Iterator
from pathlib import Path

import dagster as dg

from notebook_platform.orchestration.state import tags
from notebook_platform.orchestration.state.identity import identity_of
from notebook_platform.orchestration.state.instance import has_own_instance
from notebook_platform.orchestration.state.scratch_runs import is_scratch
from notebook_platform.registry.project import Project

_PAGE = 25


def is_own(project: Project, run: dg.DagsterRun) -> bool:
    """Returns whether a run is the project's. A project that was moved or copied keeps its runs."""
    root = run.tags.get(tags.PROJECT)
    if not root or root == str(project.root) or project.run_folder(run.run_id).exists():
        return True
    identity = identity_of(project.root)
    was_here = identity is not None and root in identity.roots
    if has_own_instance(project):
        return was_here or not Path(root).exists()
    # While that folder is there, it holds the original of this copy, which has its own runs.
    may_have_been = identity is None and project.runs.exists()
    return (was_here or may_have_been) and not Path(root).exists()


def own_runs(
    project: Project, instance: dg.DagsterInstance, wanted: dg.RunsFilter
) -> Iterator[dg.RunRecord]:
    """Yields the project's runs that pass a filter, latest first."""
    last = None
    while page := instance.get_run_records(wanted, limit=_PAGE, cursor=last):
        yield from (record for record in page if is_own(project, record.dagster_run))
        last = page[-1].dagster_run.run_id


def real_runs(
    project: Project, instance: dg.DagsterInstance, wanted: dg.RunsFilter
) -> Iterator[dg.RunRecord]:
    """Does as `own_runs`, and leaves out scratch runs."""
    return (one for one in own_runs(project, instance, wanted) if not is_scratch(one.dagster_run))
