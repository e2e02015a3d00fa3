"""Hands runs, repairs and backfills to the scheduler, and returns at once."""

import hashlib
import json
import uuid
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

import dagster as dg

from notebook_platform.access.audit import Act
from notebook_platform.access.roles import Action, Subject
from notebook_platform.base.errors import Conflict, NbpError, NotFound
from notebook_platform.dagster_compat import backfills
from notebook_platform.dagster_compat.launches import enqueue
from notebook_platform.dagster_compat.runs import root_cause
from notebook_platform.orchestration.runs.backfills import Backfill
from notebook_platform.orchestration.runs.replay import WindowOrder
from notebook_platform.orchestration.runs.start import RunPlan, plan_run
from notebook_platform.orchestration.state import subjects, tags
from notebook_platform.orchestration.state.history import History, run_result
from notebook_platform.orchestration.state.identity import note_identity
from notebook_platform.orchestration.state.locations import location_of
from notebook_platform.orchestration.submission import one_at_a_time, submit
from notebook_platform.outputs.catalog import Catalog
from notebook_platform.registry.loader import name_of, workflow_file
from notebook_platform.registry.names import safe_name
from notebook_platform.registry.states import RunState
from notebook_platform.service.backfills import checked_range
from notebook_platform.service.base import Service, ServiceModel
from notebook_platform.service.launch_roles import check_launch
from notebook_platform.service.launches import acting_on_run, planned_repair, planned_run
from notebook_platform.service.records import with_records
from notebook_platform.service.requests import BackfillRequest, RepairRequest, Request, RunRequest
from notebook_platform.service.run_models import Run, RunSummary

_Status = backfills.BulkActionStatus


class QueuedBackfill(ServiceModel):
    backfill_id: str | None
    """It has none if it is a dry run, or if no window is missing."""
    workflow: str
    state: RunState | None
    """A dry run has no state."""
    message: str | None = None
    windows: list[str]
    runs: list[RunSummary] = []
    """These are the latest run of each window that has one so far."""


class Submissions(Service):
    """The runs wait in Dagster's queue until a server starts them, and act as their `run_as`.

    A call that repeats its actor's `idempotency_key` returns the run that the first one made.
    """

    def start(self, name: str, request: RunRequest, idempotency_key: str | None = None) -> Run:
        with (
            self._acting_on(Action.START, name, None, request.environment) as act,
            self._instance() as instance,
        ):
            act.entry.target = name

            def plan(run_id: str) -> AbstractContextManager[RunPlan]:
                # Only a workflow of the registry can be named here, and never a path.
                file = workflow_file(project := self._project, name)
                subject = self._subject(name_of(file), request.environment)
                version = None if request.version is None else str(request.version)
                check_launch(project, act, subject, request.parameters, version)
                if any(key.rpartition(".")[2] == "json" for key in request.compute):
                    raise NbpError("compute: json names a local file. Give its sizes as keys.")
                return planned_run(self, act, file, request, run_id)

            return self._submit(act, instance, name, request, idempotency_key, plan)

    def repair(self, run: str, request: RepairRequest, idempotency_key: str | None = None) -> Run:
        with acting_on_run(self, Action.REPAIR, run) as act, self._instance() as instance:

            def plan(run_id: str) -> AbstractContextManager[RunPlan]:
                return nullcontext(planned_repair(self, act, instance, run, request, run_id))

            return self._submit(act, instance, run, request, idempotency_key, plan)

    def _submit(
        self,
        act: Act,
        instance: dg.DagsterInstance,
        target: str,
        request: Request,
        key: str | None,
        plan: Callable[[str], AbstractContextManager[RunPlan]],
    ) -> Run:
        project = self._project
        seed = json.dumps([note_identity(project, instance).id, self.actor.name, key])
        run_id = str(uuid.uuid5(uuid.NAMESPACE_OID, seed) if key else uuid.uuid4())
        asked = json.dumps([act.action.label, target, dict(request)], sort_keys=True, default=str)
        mark = f"{run_id}:{hashlib.sha256(asked.encode()).hexdigest()}"
        # Two repairs of one run exclude each other too. Starts wait only for a 16th of the rest.
        group = "repairs" if act.action is Action.REPAIR else run_id[0]
        with one_at_a_time(project, group):
            if earlier := key and instance.get_run_by_id(run_id):
                act.on(*subjects.run_subjects(project, instance, earlier))
                if earlier.tags.get(tags.REQUEST) != mark:
                    raise Conflict(
                        f"This idempotency key started the run {run_id}, with another request. "
                        "Give each new request a new key."
                    )
                if earlier.status is dg.DagsterRunStatus.NOT_STARTED:
                    enqueue(instance, earlier)
                act.changes_nothing()
            else:
                with plan(run_id) as planned:
                    submit(instance, replace(planned, tags={**planned.tags, tags.REQUEST: mark}))
        act.entry.target = run_id
        act.record()
        return with_records(project, instance, run_result(instance, run_id))

    def backfill(self, name: str, request: BackfillRequest) -> QueuedBackfill:
        """Has the scheduler queue a run for each window, oldest first."""
        with (
            self._acting_on(Action.BACKFILL, name, None, request.environment) as act,
            self._instance() as instance,
        ):
            chosen, project = checked_range(self, act, name, request), self._project
            workflow, active, parameters = chosen.workflow, chosen.environment, chosen.parameters
            order = WindowOrder(Catalog(active), workflow)
            if order.is_needed and len(chosen.spans) > 1:
                raise NbpError(
                    f'Each window of "{workflow.name}" builds on the one before, and a queued '
                    "backfill waits for none. Start its runs one by one, or use `nbp backfill`."
                )
            config = plan_run(
                project, workflow, parameters=parameters, environment=active.name
            ).config
            user = self.actor.name
            windows = Backfill(instance, active, workflow, parameters, user)
            keys = chosen.keys(windows, order, missing=request.missing)
            if request.dry_run or not keys:
                state = None if request.dry_run else RunState.SUCCESS
                return QueuedBackfill(
                    backfill_id=None, workflow=workflow.name, state=state, windows=keys
                )
            facts = subjects.backfill_tags([Subject(workflow.name, active.name)]) | {
                tags.USER: user
            }
            place = location_of(project, instance).name, safe_name(workflow.name)
            act.entry.target = backfills.add_job_backfill(instance, *place, keys, config, facts)
            return _described(instance, _stored_backfill(instance, act.entry.target))

    def show_backfill(self, backfill_id: str) -> QueuedBackfill:
        with self._instance() as instance:
            backfill = _stored_backfill(instance, backfill_id)
            self.actor.require(Action.VIEW, *subjects.backfill_subjects(backfill.tags))
            return _described(instance, backfill)

    def cancel_backfill(self, backfill_id: str) -> QueuedBackfill:
        """Has the scheduler cancel a backfill's runs, and start no more."""

        def about() -> list[Subject]:
            return subjects.backfill_subjects(_stored_backfill(instance, backfill_id).tags)

        with (
            self._instance() as instance,
            self._acting(Action.CANCEL_BACKFILL, backfill_id, about) as act,
        ):
            backfill = _stored_backfill(instance, backfill_id)
            act.on(*subjects.backfill_subjects(backfill.tags))
            if backfill.status is not _Status.REQUESTED:
                raise Conflict(f"The backfill {backfill_id} has ended or is being stopped already.")
            backfills.cancel_backfill(instance, backfill)
            return _described(instance, _stored_backfill(instance, backfill_id))


def _stored_backfill(instance: dg.DagsterInstance, backfill_id: str) -> backfills.PartitionBackfill:
    if backfill := instance.get_backfill(backfill_id):
        return backfill
    raise NotFound(f'There is no backfill "{backfill_id}". Give the id that starting it returned.')


def _described(
    instance: dg.DagsterInstance, backfill: backfills.PartitionBackfill
) -> QueuedBackfill:
    started = instance.get_runs(
        dg.RunsFilter(tags={backfills.BACKFILL_ID_TAG: backfill.backfill_id})
    )
    latest = {run.tags.get(tags.PARTITION, run.run_id): run for run in reversed(started)}
    runs = [History(instance, run).result(run.status) for run in latest.values()]
    windows = list(backfill.partition_names or latest)
    state = RunState.RUNNING if runs else RunState.QUEUED
    is_at_rest = all(run.state.is_final for run in runs)
    if backfill.status is _Status.CANCELED:
        state = RunState.CANCELED
    elif is_at_rest and backfill.partition_names and latest.keys() >= set(windows):
        is_good = all(run.state is RunState.SUCCESS for run in runs)
        stopped = RunState.CANCELED if backfill.status is _Status.CANCELING else RunState.FAILED
        state = RunState.SUCCESS if is_good else stopped
    elif is_at_rest and backfill.status not in (
        _Status.REQUESTED,
        _Status.CANCELING,
        _Status.FAILING,
    ):
        is_good = backfill.status is _Status.COMPLETED_SUCCESS and not backfill.partition_names
        state = RunState.SUCCESS if is_good else RunState.FAILED
    names = (subject.workflow for subject in subjects.backfill_subjects(backfill.tags))
    return QueuedBackfill(
        backfill_id=backfill.backfill_id,
        workflow=", ".join(filter(None, names)),
        state=state,
        message=root_cause(backfill.error) if backfill.error else None,
        windows=windows,
        runs=map(RunSummary.model_validate, runs),
    )
