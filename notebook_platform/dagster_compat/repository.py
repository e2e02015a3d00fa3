"""Provides a repository that builds one job without building the rest."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import dagster as dg

from notebook_platform.dagster_compat.runs import REPOSITORY_NAME


@dataclass(eq=False)
class _LazyData(dg.RepositoryData):
    _build_all: Callable[[], dg.Definitions]
    _build_job: Callable[[str], dg.JobDefinition | None]
    _job_names: Callable[[], Sequence[str]]

    @cached_property
    def _all(self) -> dg.RepositoryData:
        return self._build_all().get_repository_def()._repository_data

    def get_job(self, job_name: str) -> dg.JobDefinition:
        # Once everything is built, as in a code server, its jobs must match its assets.
        alone = None if "_all" in vars(self) else self._build_job(job_name)
        return alone or self._all.get_job(job_name)

    def has_job(self, job_name: str) -> bool:
        is_alone = "_all" not in vars(self) and self._build_job(job_name) is not None
        return is_alone or self._all.has_job(job_name)

    def get_job_names(self) -> Sequence[str]:
        return self._all.get_job_names() if "_all" in vars(self) else self._job_names()

    def get_all_jobs(self) -> Sequence[dg.JobDefinition]:
        return self._all.get_all_jobs()

    def get_all_schedules(self) -> Sequence[dg.ScheduleDefinition]:
        return self._all.get_all_schedules()

    def get_all_sensors(self) -> Sequence[dg.SensorDefinition]:
        return self._all.get_all_sensors()

    def get_top_level_resources(self) -> Mapping[str, dg.ResourceDefinition]:
        return self._all.get_top_level_resources()

    def get_env_vars_by_top_level_resource(self) -> Mapping[str, Any]:
        return self._all.get_env_vars_by_top_level_resource()

    def get_assets_defs_by_key(self) -> Mapping[dg.AssetKey, dg.AssetsDefinition]:
        return self._all.get_assets_defs_by_key()


def resolve_all(definitions: dg.Definitions) -> dg.Definitions:
    """Returns the definitions once it has resolved them, and raises what a code server would.

    Dagster keeps the results, so a code server does not repeat the work.
    """
    repository = definitions.get_repository_def()
    repository.load_all_definitions()
    for job in repository.get_all_jobs():
        job.get_job_snapshot_id()
    return definitions


def lazy_repository(
    build_all: Callable[[], dg.Definitions],
    build_job: Callable[[str], dg.JobDefinition | None],
    job_names: Callable[[], Sequence[str]],
) -> dg.RepositoryDefinition:
    data = _LazyData(build_all, cache(build_job), job_names)
    return dg.RepositoryDefinition(REPOSITORY_NAME, repository_data=data)
