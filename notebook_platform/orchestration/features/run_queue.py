"""Holds a run while its workflow has `max_concurrent_runs` under way."""

import hashlib
import time

import dagster as dg

from notebook_platform.orchestration.context.run_context import RunContext, waiting_callers
from notebook_platform.orchestration.features.observer import RunObserver
from notebook_platform.orchestration.state import tags
from notebook_platform.orchestration.state.instance import QUEUE_LIMITS, queue_tag
from notebook_platform.orchestration.state.ownership import is_own
from notebook_platform.orchestration.state.scratch_runs import is_scratch
from notebook_platform.registry.models.workflow import Workflow
from notebook_platform.registry.names import safe_name
from notebook_platform.registry.project import Project

_POLL_SECONDS = 0.5
_UNDER_WAY = [dg.DagsterRunStatus.STARTED, dg.DagsterRunStatus.CANCELING]


def job_tags(project: Project, workflow: Workflow) -> dict[str, str]:
    """Returns the tags that keep surplus runs in Dagster's queue, where they cost no process."""
    limits = (limit for limit in QUEUE_LIMITS if limit >= workflow.max_concurrent_runs)
    limit = next(limits, None)
    # Projects may share a queue. Across a move, `RunQueue` alone keeps the limit.
    place = hashlib.sha256(bytes(project.root)).hexdigest()[:8]
    return {} if limit is None else {queue_tag(limit): f"{safe_name(workflow.name)}.{place}"}


class RunQueue(RunObserver):
    """Applies `max_concurrent_runs` to all runs, also to those that bypass Dagster's queue.

    It takes no lock, so it works across machines and a killed run blocks no one. A run marks its
    place as taken and then counts again: of any runs that race, the last to mark sees the others.
    """

    def __init__(self, run_context: RunContext) -> None:
        super().__init__(run_context)
        self._has_place = tags.ALONE in run_context.tags or bool(run_context.scratch)
        self._next_look = 0.0
        digest = hashlib.sha256(run_context.workflow.name.encode()).hexdigest()[:16]
        self._place_tag = f".dagster/nbp_place.{digest}"
        """The run's own id while it has a place. A re-execution copies it, and gains nothing."""

    def hold_run(self) -> str | None:
        if self._has_place:
            return None
        if time.monotonic() >= self._next_look:
            self._has_place = self._take_place()
            self._next_look = time.monotonic() + _POLL_SECONDS
        if self._has_place:
            return None
        workflow = self.run_context.workflow
        return (
            f'"{workflow.name}" has max_concurrent_runs: {workflow.max_concurrent_runs}, '
            "and other runs are ahead of this one"
        )

    def tasks_ended(self) -> None:
        # Two runs of several workflows could otherwise each hold the place that the other needs.
        if self.run_context.tags.get(tags.WORKFLOW) is None:
            self._mark("left")

    def _take_place(self) -> bool:
        limit = self.run_context.workflow.max_concurrent_runs
        placed, waiting_ahead = self._others()
        if placed + waiting_ahead >= limit:
            return False
        self._mark(self.run_context.run_id)
        if self._others()[0] < limit:
            return True
        self._mark("waiting")
        return False

    def _mark(self, place: str) -> None:
        self.run_context.instance.add_run_tags(self.run_context.run_id, {self._place_tag: place})

    def _others(self) -> tuple[int, int]:
        """Returns how many other runs have a place, and how many older ones wait for one."""
        run_context = self.run_context
        under_way = dg.RunsFilter(statuses=_UNDER_WAY)
        # These wait for this run, which must therefore never wait for them.
        callers = {caller.run_id for caller in waiting_callers(run_context)}
        placed = waiting_ahead = 0
        is_older = True
        for record in run_context.instance.get_run_records(under_way, ascending=True):
            run = record.dagster_run
            if run.run_id == run_context.run_id:
                is_older = False
            elif (
                run.run_id in callers
                or tags.ALONE in run.tags
                or is_scratch(run)
                or not is_own(run_context.project, run)
            ):
                continue
            elif run.tags.get(self._place_tag) == run.run_id:
                placed += 1
            elif is_older and not callers:
                waiting_ahead += run.tags.get(tags.WORKFLOW) == run_context.workflow.name
        return placed, waiting_ahead
