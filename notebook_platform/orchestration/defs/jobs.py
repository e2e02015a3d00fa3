"""Builds a project's Dagster definitions, or just one of its jobs."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import dagster as dg

from notebook_platform.base.errors import NbpError
from notebook_platform.dagster_compat import speedups
from notebook_platform.dagster_compat.asset_events import plan_no_assets
from notebook_platform.dagster_compat.job_swap import choose_job_by_run
from notebook_platform.dagster_compat.repository import resolve_all
from notebook_platform.dagster_compat.runs import plan_from_latest_job, serve_notebooks_from
from notebook_platform.orchestration.context import pinned_workflow
from notebook_platform.orchestration.context.run_config import LoadedWorkflow
from notebook_platform.orchestration.defs.assets import build_assets, input_stubs
from notebook_platform.orchestration.defs.partitions import output_zones
from notebook_platform.orchestration.executor.executor import beside, notebook_executor
from notebook_platform.orchestration.features import run_queue
from notebook_platform.orchestration.runs.versioned_job import versioned_job
from notebook_platform.orchestration.state import tags
from notebook_platform.orchestration.state.scratch_runs import is_asked_for
from notebook_platform.registry import last_valid
from notebook_platform.registry.loader import WorkflowFile, load_registry, name_of, workflow_file
from notebook_platform.registry.models.workflow import UNREADABLE, Workflow
from notebook_platform.registry.names import safe_name
from notebook_platform.registry.project import Project
from notebook_platform.registry.published import is_published


class _Built(NamedTuple):
    assets: list[dg.AssetsDefinition]
    unresolved_job: Any
    """The definitions that hold this job resolve it, so it runs their checks of its assets."""
    job: dg.JobDefinition
    schedules: Sequence[dg.ScheduleDefinition] = ()
    sensors: Sequence[dg.SensorDefinition] = ()


def build_definitions(
    project: Project, teams_executor: dg.ExecutorDefinition | None = None
) -> dg.Definitions:
    """Returns all definitions. With `teams_executor`, they can be merged into a team's own."""
    # A run of one job needs none of this.
    from notebook_platform.orchestration import automation

    serve_notebooks_from(project.root)
    # These note the files' state, which must not be newer than what is then read.
    sensors = automation.project_sensors(project)
    seen = pinned_workflow.as_this_worker_sees(project)
    files = load_registry(seen).files
    zones: dict[str, str] = {}
    for file in files:
        # Whatever fails here fails again where the workflow is built, which reports it.
        with suppress(Exception):
            if seen == project:
                last_valid.remember(project, file)
            zones |= output_zones([file.require()])
    # Files that share a job's name all carry that error, so one of them can stand for the rest.
    # A run finds the file that spells the job's name, so that one comes last and stays.
    ordered = sorted(files, key=lambda file: name_of(file) == safe_name(name_of(file)))
    by_job = {safe_name(name_of(file)): file for file in ordered}
    builders = [_Builder(project, file, zones, automated=True) for file in by_job.values()]
    definitions = _resolve_together(builders, sensors)
    return _combine(builders, sensors, teams_executor) if teams_executor else definitions


def build_job(project: Project, name: str) -> dg.JobDefinition:
    """Returns one workflow's job, and reads no other workflow."""
    file = workflow_file(pinned_workflow.as_this_worker_sees(project, safe_name(name)), name)
    return job_of_file(project, file)


def job_of_file(project: Project, file: WorkflowFile) -> dg.JobDefinition:
    return _Builder(Project(project.root), file, {}, automated=False).built.job


@cache
def _adapt_dagster() -> None:
    plan_from_latest_job(tags.WORKFLOW)
    plan_no_assets(is_asked_for)
    choose_job_by_run(versioned_job)
    speedups.apply()


class _Builder:
    """Holds a workflow's definitions, or those of its stand-in if they cannot be built."""

    def __init__(
        self, project: Project, file: WorkflowFile, zones: Mapping[str, str], *, automated: bool
    ) -> None:
        _adapt_dagster()
        self._project, self._file, self._zones = project, file, zones
        self._automated = automated
        self._error: str | None = None
        self._stand_ins = _stand_ins(project, file)
        try:
            self.built = self._build(file.require())
        except Exception as error:
            self.fall_back(error)

    def fall_back(self, error: Exception) -> None:
        """Builds the next stand-in, and raises the error if none is left."""
        # A stand-in's own failure would hide the mistake that the user has to mend.
        self._error = self._error or _reason(error)
        for workflow in self._stand_ins:
            with suppress(Exception):
                self.built = self._build(workflow)
                return
        raise error

    def _build(self, workflow: Workflow) -> _Built:
        text = self._file.document.text if self._file.document else ""
        file = self._file.file
        loaded = LoadedWorkflow(
            self._project, workflow, file.name, text, self._error, is_published(file)
        )
        built = _define(loaded, self._zones)
        if not self._automated:
            return built
        from notebook_platform.orchestration import automation

        return built._replace(
            schedules=automation.build_schedules(self._project, workflow),
            sensors=automation.build_sensors(self._project, workflow),
        )


def _reason(error: BaseException) -> str:
    if isinstance(error, NbpError):
        return str(error)
    # Dagster wraps the cause in a message that says only which job it could not resolve.
    cause = f"\n{_reason(error.__cause__)}" if error.__cause__ else ""
    return f"{type(error).__name__}: {error}{cause}"


def _combine(
    builders: Sequence[_Builder],
    sensors: Sequence[dg.SensorDefinition],
    teams_executor: dg.ExecutorDefinition | None = None,
) -> dg.Definitions:
    parts = [builder.built for builder in builders]
    assets = [asset for part in parts for asset in part.assets]
    return dg.Definitions(
        assets=[*assets, *input_stubs(assets)],
        jobs=[part.unresolved_job if teams_executor else part.job for part in parts],
        schedules=[schedule for part in parts for schedule in part.schedules],
        sensors=[*sensors, *(sensor for part in parts for sensor in part.sensors)],
        executor=beside(teams_executor) if teams_executor else notebook_executor,
    )


def _resolve_together(
    builders: Sequence[_Builder], sensors: Sequence[dg.SensorDefinition]
) -> dg.Definitions:
    """Returns definitions that load, with a stand-in for each workflow that clashes."""

    def resolve_first(count: int) -> dg.Definitions | Exception:
        try:
            return resolve_all(_combine(builders[:count], sensors))
        except Exception as error:
            return error

    def fails_with(index: int) -> bool:
        return isinstance(resolve_first(index + 1), Exception)

    culprit = 0
    while isinstance(result := resolve_first(len(builders)), Exception):
        # Dagster's error need not name a workflow, so halving finds the first that does not fit.
        culprit = bisect_left(range(len(builders)), True, lo=culprit, key=fails_with)
        if culprit == len(builders):
            raise result
        own = resolve_first(culprit + 1)
        builders[culprit].fall_back(own if isinstance(own, Exception) else result)
    return result


def _stand_ins(project: Project, file: WorkflowFile) -> Iterator[Workflow]:
    """Yields workflows that show, and fail, in place of a broken one, each plainer than the last.

    The first keeps the last valid schedules and alerts, so that a nightly run is missed loudly.
    """
    task = {"name": "invalid", "script": UNREADABLE, "description": "The workflow has mistakes."}
    workflow = Workflow.model_validate({"name": "broken", "tasks": [task]})
    earlier = file.partial
    with suppress(Exception):
        earlier = last_valid.recall(project, file) or earlier
    # Under another name its schedules would be new ones, and no longer paused.
    name = earlier.name if earlier and file.document is None else name_of(file)
    keys = ("schedules", "triggers", "alerts", "window")
    kept = {key: getattr(earlier, key) for key in keys if earlier}
    # Any of these may be the very thing that cannot be built.
    for lost in ((), ("window",), ("triggers",), ("schedules",)):
        update = {key: value for key, value in kept.items() if key not in lost}
        yield workflow.model_copy(update={"name": name, **update})
    yield workflow.model_copy(update={"name": name})
    # The earlier name may have passed to another workflow, and so may the file's.
    yield workflow.model_copy(update={"name": f"{name} ({file.file.name})"})


def _tags(workflow: Workflow) -> dict[str, str]:
    """Returns the workflow's tags, with keys that Dagster accepts and does not act on."""
    return {
        re.sub(r"[^A-Za-z0-9_.-]", "_", key)[:63] or "_": value
        for key, value in workflow.tags.items()
    }


def _define(loaded: LoadedWorkflow, zones: Mapping[str, str]) -> _Built:
    workflow, assets = loaded.workflow, build_assets(loaded, zones)
    description = workflow.description or f"The workflow {workflow.name}."
    if loaded.error:
        description = f"**This workflow cannot run.**\n\n```\n{loaded.error}\n```"
    job = dg.define_asset_job(
        safe_name(workflow.name),
        assets,
        description=description,
        tags={
            **_tags(workflow),
            **run_queue.job_tags(loaded.project, workflow),
            tags.WORKFLOW: workflow.name,
            tags.PROJECT: str(loaded.project.root),
        },
        executor_def=notebook_executor,
    )
    # Resolved against its own assets alone, a job costs the same in a project of any size.
    alone = dg.Definitions([*assets, *input_stubs(assets)], jobs=[job])
    return _Built(assets, job, alone.resolve_job_def(job.name))
