"""Finds what the retention in platform.yaml no longer keeps."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import dagster as dg

from notebook_platform.base.atomic import discard
from notebook_platform.execution.packages import venv_cache
from notebook_platform.orchestration.runs.dead_workers import close_abandoned_runs
from notebook_platform.orchestration.runs.scratch import unused_layers
from notebook_platform.orchestration.state.ownership import is_own
from notebook_platform.orchestration.state.scratch_runs import is_scratch
from notebook_platform.outputs.catalog import Catalog
from notebook_platform.outputs.environments import ActiveEnvironment
from notebook_platform.outputs.retention import (
    UNKNOWN_RUN_AGE,
    Garbage,
    Policy,
    local_garbage,
    output_garbage,
    unused_folders,
)
from notebook_platform.outputs.storage import size_of
from notebook_platform.registry.models.outputs import Retention
from notebook_platform.registry.project import Project
from notebook_platform.sources import git_cache

_NEVER = datetime.max.replace(year=9000, tzinfo=UTC)
_LONGEST = 365 * 86400 * 1000


def find_garbage(
    project: Project,
    instance: dg.DagsterInstance,
    retention: Retention,
    environments: Sequence[ActiveEnvironment],
    *,
    dry_run: bool,
) -> Iterator[Garbage]:
    close_abandoned_runs(project, instance)
    now = datetime.now(UTC)
    records = instance.get_run_records()
    ends = {record.dagster_run.run_id: _end_of(record) for record in records}
    # Whatever was current or cached since a live run began, that run may be reading.
    live = [record.create_timestamp for record in records if not record.dagster_run.is_finished]

    def cutoff(age: float) -> datetime:
        return min([now - timedelta(seconds=min(age, _LONGEST)), *live])

    policy = Policy(retention.versions, cutoff(retention.version_age), ends.get)
    for environment in environments:
        yield from output_garbage(Catalog(environment), policy, dry_run=dry_run)
    yield from unused_layers(project, instance, {one.name for one in environments})
    run_cutoff = now - timedelta(seconds=min(retention.run_age, _LONGEST))
    yield from _run_folders(project, instance, records, retention.runs, run_cutoff)
    unused_since = cutoff(retention.cache_age)
    for name in ("inputs", "downloads", "scratch"):
        yield from unused_folders(project.cache / name, unused_since)
    for cache in (git_cache, venv_cache):
        for path in cache.stale_caches(project, unused_since):
            yield Garbage("cache", str(path), size_of(path), partial(cache.remove_cache, path))


def _end_of(record: dg.RunRecord) -> datetime:
    if not record.dagster_run.is_finished:
        return _NEVER
    return datetime.fromtimestamp(record.end_time or record.update_timestamp.timestamp(), UTC)


def _run_folders(
    project: Project,
    instance: dg.DagsterInstance,
    newest_first: Sequence[dg.RunRecord],
    count: int,
    cutoff: datetime,
) -> Iterator[Garbage]:
    seen: Counter[tuple[str, bool]] = Counter()
    kept: set[str | None] = set()
    for record in newest_first:
        run = record.dagster_run
        # Scratch runs must not push the real ones out.
        kind = run.job_name, is_scratch(run)
        seen[kind] += is_own(project, run)
        if seen[kind] <= count or _end_of(record) >= cutoff or run.run_id in kept:
            # A repair shows the notebooks of the tasks that it kept.
            kept.update((run.run_id, run.parent_run_id))
    known = {record.dagster_run.run_id for record in newest_first}
    # A run that is not known was deleted, is another instance's, or began a moment ago.
    unknown_cutoff = min(cutoff, datetime.now(UTC) - UNKNOWN_RUN_AGE).timestamp()
    for folder in sorted(project.runs.glob("*")):
        if folder.name in known and folder.name not in kept:
            yield Garbage(
                "run", str(folder), size_of(folder), partial(_delete_run, instance, folder)
            )
        elif folder.name not in known and folder.stat().st_mtime < unknown_cutoff:
            yield local_garbage("run", folder)


def _delete_run(instance: dg.DagsterInstance, folder: Path) -> None:
    instance.compute_log_manager.delete_logs(prefix=[folder.name, "compute_logs"])
    discard(folder)
