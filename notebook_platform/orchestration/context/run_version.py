"""Finds the version that a run is pinned to, and gives the run that version's workflow file."""

from collections.abc import Mapping
from pathlib import Path

import dagster as dg

from notebook_platform.orchestration.context.pinned_workflow import pinned_folder
from notebook_platform.orchestration.context.run_context import RunContext
from notebook_platform.orchestration.state import tags
from notebook_platform.registry.names import safe_name
from notebook_platform.registry.project import Project
from notebook_platform.registry.published import LIVE_COPY
from notebook_platform.sources.published_workflows import PinnedVersion
from notebook_platform.sources.snapshots import version_for_callee


def version_of(
    project: Project,
    instance: dg.DagsterInstance,
    run_tags: Mapping[str, str],
    repaired_id: str | None,
) -> PinnedVersion | None:
    """Returns the version of a run with these tags. A called run has its caller's."""
    earlier = []
    while repaired_id and (repaired := instance.get_run_by_id(repaired_id)):
        earlier.append(repaired.tags)
        repaired_id = repaired.parent_run_id
    own = (one[tags.VERSION] for one in (run_tags, *earlier) if tags.VERSION in one)
    name = next(own, None)
    caller_id = run_tags.get(tags.CALLER)
    caller = instance.get_run_by_id(caller_id) if caller_id else None
    if caller and (pinned := caller.tags.get(tags.VERSION)):
        name = version_for_callee(project, caller.tags.get(tags.WORKFLOW, caller.job_name), pinned)
        earlier.append(caller.tags)
    if not name:
        return None
    commits: dict[str, str] = {}
    for one in earlier:
        if one.get(tags.VERSION) == name:
            commits |= tags.recorded_commits(one)
    return PinnedVersion(name, commits)


def own_version(run: RunContext) -> PinnedVersion | None:
    return version_of(run.project, run.instance, run.tags, next(iter(run.earlier_run_ids), None))


def callees_version(run: RunContext) -> PinnedVersion | None:
    """Returns the version of the workflows that a run calls."""
    return version_of(run.project, run.instance, {tags.CALLER: run.run_id}, None)


def pin_version(
    project: Project, run_id: str, name: str, version: PinnedVersion | None
) -> Path | None:
    """Makes a version's file the run's own, and returns the folder to load it from."""
    if version is None or (published := version.file_of(project, name)) is None:
        return None
    published.write(Project(project.root), pinned_folder(project, run_id))
    return pinned_folder(project, run_id)


def runs_as_published(project: Project, run_id: str, name: str) -> bool:
    return (pinned_folder(project, run_id) / safe_name(name) / LIVE_COPY).exists()
