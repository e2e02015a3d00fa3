"""Finds the workflows and environments that a run or a backfill is about, for checks of roles."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import dagster as dg

from notebook_platform.access.roles import EVERYTHING, Action, Actor, Subject
from notebook_platform.base.errors import NbpError
from notebook_platform.orchestration.state import tags
from notebook_platform.orchestration.state.history import History
from notebook_platform.orchestration.state.ownership import is_own
from notebook_platform.outputs.environments import environment_or_default
from notebook_platform.registry.loader import workflow_file
from notebook_platform.registry.models.workflow import Workflow
from notebook_platform.registry.names import settings_key, step_key
from notebook_platform.registry.project import Project

_BACKFILLS_SUBJECTS = ".dagster/nbp_subjects"
_REMEMBERED_RUNS = 100_000
_of_ended_runs: dict[tuple[Path, str], list[Subject]] = {}


def run_subjects(
    project: Project, instance: dg.DagsterInstance, run: dg.DagsterRun
) -> list[Subject]:
    """Returns the subjects of a stored run."""
    if found := _of_ended_runs.get((project.root, run.run_id)):
        return found
    found, history = [], cache(lambda: History(instance, run))
    for name in workflows_of_run(project, instance, run):
        subject = launch_subject(project, name, run.run_config)
        # The default environment may have changed since it ran.
        if name and not settings_in(run.run_config, name).get("environment"):
            record = history().workflows.get(name)
            subject = Subject(name, (record and record.environment) or subject.environment)
        found.append(subject)
    if run.is_finished and all(subject.environment for subject in found):
        if len(_of_ended_runs) >= _REMEMBERED_RUNS:
            _of_ended_runs.clear()
        _of_ended_runs[project.root, run.run_id] = found
    return found


def workflows_of_run(
    project: Project, instance: dg.DagsterInstance, run: dg.DagsterRun
) -> Sequence[str | None]:
    """Returns a run's workflows, with `None` for anything but this project's tasks."""
    if not is_own(project, run):
        return [None]
    if name := run.tags.get(tags.WORKFLOW):
        return [name]
    plan = run.execution_plan_snapshot_id
    steps = instance.get_execution_plan_snapshot(plan).steps if plan else ()
    return workflows_of_steps(project, run.step_keys_to_execute or [step.key for step in steps])


def may_see(
    actor: Actor, project: Project, instance: dg.DagsterInstance, run: dg.DagsterRun
) -> bool:
    return actor.may(Action.VIEW) or actor.may(Action.VIEW, *run_subjects(project, instance, run))


def launch_subject(project: Project, workflow: str | None, config: Mapping[str, Any]) -> Subject:
    """Returns a workflow with the environment that a run config gives it."""
    if workflow is None:
        return EVERYTHING
    given = settings_in(config, workflow).get("environment")
    return Subject(workflow, environment_or_default(project, given and str(given)))


def settings_in(config: Any, workflow: str) -> Mapping[str, Any]:
    """Returns a workflow's part of a run config that may not have been validated."""
    for key in ("resources", settings_key(workflow), "config"):
        config = config.get(key) if isinstance(config, Mapping) else None
    return config if isinstance(config, Mapping) else {}


def workflows_of_steps(project: Project, keys: Iterable[str]) -> list[str | None]:
    """Returns the workflows that have these steps, and `None` if a step is no task's."""
    by_job: dict[str, set[str]] = {}
    for key in keys:
        by_job.setdefault(key.partition("__")[0], set()).add(key)
    found: list[str | None] = []
    for job, steps in by_job.items():
        workflow = workflow_of_job(project, job)
        own = {step_key(workflow.name, task.name) for task in workflow.tasks} if workflow else set()
        found.append(workflow.name if workflow and steps <= own else None)
    return found or [None]


def workflow_of_job(project: Project, job: str) -> Workflow | None:
    with suppress(NbpError):
        return workflow_file(project, job).partial
    return None


def backfill_tags(subjects: Iterable[Subject]) -> dict[str, str]:
    """Returns the tags by which a backfill remembers its subjects."""
    return tags.spread(_BACKFILLS_SUBJECTS, {"subjects": list(subjects)})


def backfill_subjects(stored_tags: Mapping[str, str]) -> list[Subject]:
    stored = tags.gathered(stored_tags, _BACKFILLS_SUBJECTS).get("subjects")
    return [Subject(*pair) for pair in stored] if stored else [EVERYTHING]
