"""Finds what a GraphQL request's runs, backfills, schedules and sensors are about."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import dagster as dg

from notebook_platform.access.roles import EVERYTHING, Subject
from notebook_platform.orchestration.automation.requests import dagster_name
from notebook_platform.orchestration.state import subjects
from notebook_platform.orchestration.state.locations import location_of
from notebook_platform.outputs.environments import environment_or_default
from notebook_platform.registry.project import Project
from notebook_platform.server.credentials import actor_of

REFUSAL = "nbp-refusal"


class Caller:
    """This is one GraphQL request. What it cannot place in a workflow is about everything."""

    def __init__(self, project: Project, context: Any) -> None:
        self.project, self.context = project, context
        self.instance: dg.DagsterInstance = context.instance
        self.actor = actor_of(context.source)

    def note_refusal(self, message: str) -> None:
        """Has the answer carry the reason in a header too, since Dagster's pages do not show it."""
        self.context.source.scope[REFUSAL] = message

    def of_runs(self, run_ids: Iterable[str]) -> list[Subject]:
        found = []
        for run in map(self.instance.get_run_by_id, run_ids):
            found += (
                subjects.run_subjects(self.project, self.instance, run) if run else [EVERYTHING]
            )
        return found

    def of_backfill(self, backfill_id: str) -> list[Subject]:
        backfill = self.instance.get_backfill(backfill_id)
        return subjects.backfill_subjects(backfill.tags if backfill else {})

    def of_instigator(self, location: str, name: str) -> Subject:
        workflow = subjects.workflow_of_job(self.project, name.partition("__")[0])
        if workflow and self.is_own(location):
            for one in (*workflow.schedules, *workflow.triggers):
                if dagster_name(workflow.name, one.name) == name:
                    return Subject(
                        workflow.name, environment_or_default(self.project, one.environment)
                    )
        return EVERYTHING

    def is_own(self, location: str) -> bool:
        return self.context.code_location_names == [location] or location == self._own_location

    @cached_property
    def _own_location(self) -> str:
        return location_of(self.project, self.instance, records=False).name
