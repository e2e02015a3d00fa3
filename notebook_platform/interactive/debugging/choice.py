"""Chooses the attempt to debug."""

from collections.abc import Sequence

import dagster as dg
from pydantic import BaseModel, ConfigDict

from notebook_platform.base.errors import NbpError, suggest
from notebook_platform.orchestration.state.attempt_records import read_records
from notebook_platform.orchestration.state.provenance import AttemptRecord
from notebook_platform.orchestration.state.results import RunResult
from notebook_platform.orchestration.tasks.iterations import label
from notebook_platform.registry.names import step_key
from notebook_platform.registry.project import Project
from notebook_platform.registry.states import TaskState

_MAX_LISTED = 10


class Place(BaseModel):
    """Names one attempt. A debug notebook's first cell holds this."""

    model_config = ConfigDict(frozen=True)

    run: str
    workflow: str
    task: str
    attempt: int
    iteration: int | None = None

    def __str__(self) -> str:
        iteration = f", iteration {self.iteration}" if self.iteration else ""
        return f"{self.workflow}/{self.task}{iteration}, attempt {self.attempt}"


def choose(
    project: Project,
    instance: dg.DagsterInstance,
    run: RunResult,
    name: str | None,
    iteration: int | None,
    attempt: int | None,
) -> Place:
    """Returns the attempt that was asked for: by default the last of what failed."""
    name = choose_task(run, name)
    result, (workflow, task) = run.tasks[name], run.split(name)
    # A task that a repair kept made its attempts in an earlier run.
    run_id = result.run_id or run.run_id
    records = read_records(project, instance, run_id).attempts.get(step_key(workflow, task))
    if not records:
        why = f" ({result.message})" if result.message else ""
        raise NbpError(
            f'"{name}" made no attempt in this run: it is {result.state}{why}. '
            f"`nbp runs show {run.run_id[:8]}` lists the tasks that did."
        )
    record = choose_attempt(name, records, iteration, attempt)
    return Place(
        run=run_id, workflow=workflow, task=task, attempt=record.attempt, iteration=record.iteration
    )


def choose_task(run: RunResult, name: str | None) -> str:
    if name is not None:
        if name not in run.tasks:
            raise NbpError(f'The run has no task "{name}". {suggest(name, run.tasks)}')
        return name
    started = [name for name, one in run.tasks.items() if one.attempts]
    failed = [name for name, one in run.tasks.items() if one.state is TaskState.FAILED]
    stopped = [name for name in started if run.tasks[name].state is TaskState.CANCELED]
    if len(chosen := failed or stopped or started) == 1:
        return chosen[0]
    if not chosen:
        raise NbpError(f"No task of this run has started. It is {run.state}.")
    cause = f"{len(failed)} tasks failed" if failed else "No task failed"
    raise NbpError(
        f"{cause}. Name one, as in `nbp debug {run.run_id[:8]} {chosen[0]}`: {', '.join(chosen)}."
    )


def choose_attempt(
    name: str, records: Sequence[AttemptRecord], iteration: int | None, attempt: int | None
) -> AttemptRecord:
    latest = {one.iteration: one for one in records if one.iteration}
    if iteration and not latest:
        raise NbpError(f'"{name}" has no iterations in this run. Leave out --iteration.')
    if iteration and iteration not in latest:
        raise NbpError(
            f'This run has no record of iteration {iteration} of "{name}". A repair leaves those '
            f"that succeeded in the earlier run. Choose from: {_listed(list(latest.values()))}."
        )
    if latest and not iteration:
        failed = [one for one in latest.values() if one.state is not TaskState.SUCCESS]
        if not failed and len(latest) > 1:
            raise NbpError(
                f'No iteration of "{name}" failed. Choose one with --iteration: '
                f"{_listed(list(latest.values()))}."
            )
        # The task's own error is that of its first failure too.
        iteration = min(one.iteration or 0 for one in failed or latest.values())
    own = {one.attempt: one for one in records if one.iteration == iteration}
    if attempt is None:
        return next(one for one in reversed(records) if one.iteration == iteration)
    if attempt not in own:
        numbers = ", ".join(map(str, own))
        raise NbpError(f'"{name}" made no attempt {attempt} in this run. Choose from: {numbers}.')
    return own[attempt]


def other_failures(records: Sequence[AttemptRecord], chosen: AttemptRecord) -> str | None:
    """Returns a sentence on the loop's other iterations that failed, if any did."""
    latest = {one.iteration: one for one in records if one.iteration != chosen.iteration}
    failed = [one for one in latest.values() if one.iteration and one.state is TaskState.FAILED]
    return f"These failed too: {_listed(failed)}. Choose one with --iteration." if failed else None


def _listed(records: Sequence[AttemptRecord]) -> str:
    ordered = sorted(records, key=lambda one: one.iteration or 0)
    labels = [label((one.iteration or 0) - 1, one.item) for one in ordered[:_MAX_LISTED]]
    more = len(records) - len(labels)
    return ", ".join(labels) + (f" and {more} more" if more else "")
