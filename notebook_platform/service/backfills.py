"""Chooses a backfill's windows, and runs them with no daemon."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from notebook_platform.access.roles import Action, Subject
from notebook_platform.base.errors import NbpError
from notebook_platform.orchestration.state.results import RunResult
from notebook_platform.registry.loader import load_workflow
from notebook_platform.registry.models.workflow import Workflow
from notebook_platform.registry.states import RunState
from notebook_platform.registry.values import to_text
from notebook_platform.registry.windows import Span, windows_from_to
from notebook_platform.service.base import Service, ServiceModel, Undumped, as_parameters, as_texts
from notebook_platform.service.foreground import Foreground
from notebook_platform.service.records import with_records
from notebook_platform.service.requests import BackfillRequest
from notebook_platform.service.run_models import Run

if TYPE_CHECKING:
    from notebook_platform.access.audit import Act
    from notebook_platform.orchestration.runs.backfills import Backfill
    from notebook_platform.orchestration.runs.replay import WindowOrder
    from notebook_platform.outputs.environments import ActiveEnvironment


class BackfillResult(ServiceModel):
    workflow: str
    state: RunState | None
    """A dry run has no state."""
    windows: list[str]
    runs: list[Run]
    taken_back: dict[str, int] = {}
    """For each output that a replay takes back, the version that it had before."""
    errors: Undumped[dict[str, str]]
    """Says, by window, why a worker process gave no run."""


@dataclass(frozen=True)
class WindowRange:
    """A backfill whose input has been checked."""

    workflow: Workflow
    environment: "ActiveEnvironment"
    parameters: dict[str, Any]
    spans: list[Span]

    def keys(self, backfill: "Backfill", order: "WindowOrder", *, missing: bool) -> list[str]:
        return [
            span.key
            for span in self.spans
            if not missing or order.is_taken_back(span) or not backfill.has_succeeded(span.key)
        ]


def checked_range(service: Service, act: "Act", name: str, request: BackfillRequest) -> WindowRange:
    from notebook_platform.outputs.environments import find_environment
    from notebook_platform.service.launch_roles import check_launch
    from notebook_platform.service.targets import check_parameters

    project, parameters = service._project, as_parameters(request.parameters)
    workflow = load_workflow(project, name)
    check_launch(
        project, act, service._subject(workflow.name, request.environment), parameters, None
    )
    spans = list(windows_from_to(workflow, to_text(request.first), to_text(request.last)))
    act.entry.detail = f"{spans[0].key} to {spans[-1].key}"
    active = find_environment(project, request.environment)
    check_parameters(project, workflow, as_texts(parameters))
    if request.dry_run:
        act.changes_nothing()
    return WindowRange(workflow, active, parameters, spans)


def run_backfill(
    service: Service,
    act: "Act",
    name: str,
    request: BackfillRequest,
    foreground: Foreground,
    start_window: Callable[..., Run],
    *,
    replay: bool,
) -> BackfillResult:
    """Runs the windows here in turn, or side by side by calling `start_window` in new processes."""
    if replay and request.missing:
        raise NbpError("A replay runs every window of its range, so leave out --missing.")
    chosen = checked_range(service, act, name, request)
    from notebook_platform.orchestration.io_manager import report_rollback
    from notebook_platform.orchestration.runs.backfills import Backfill
    from notebook_platform.orchestration.runs.replay import WindowOrder, check_start
    from notebook_platform.outputs.catalog import Catalog

    project, workflow, active = service._project, chosen.workflow, chosen.environment
    spans, parameters, dry_run = chosen.spans, chosen.parameters, request.dry_run
    catalog = Catalog(active)
    order = WindowOrder(catalog, workflow)
    plan = order.plan_replay(spans[0], spans[-1]) if replay else {}
    if plan:
        act.on(Subject(workflow.name, active.name), needs=Action.ROLL_BACK)
        act.entry.detail = f"{act.entry.detail}, which takes back {', '.join(plan)}"
        check_start(project, workflow, parameters, active.name)
    act.record()
    results: dict[str, RunResult] = {}
    errors = {}
    with service._instance() as instance:
        backfill = Backfill(instance, active, workflow, parameters, act.actor.name)
        keys = chosen.keys(backfill, order, missing=request.missing)
        for version in () if dry_run else order.take_back(plan, spans[0]):
            report_rollback(instance, catalog, version)
        at_once = 1 if order.is_needed else min(workflow.max_concurrent_runs, len(keys))
        if not dry_run and at_once > 1:
            start = partial(start_window, workflow.name, parameters, environment=active.name)
            for key, outcome in backfill.run_side_by_side(keys, start):
                foreground.window_ended(key, outcome)
                if isinstance(outcome, str):
                    errors[key] = outcome
                else:
                    results[key] = outcome
        elif not dry_run:
            results.update(
                backfill.run_in_turn(keys, foreground.execute, stops_at_failure=order.is_needed)
            )
        runs = [with_records(project, instance, results[key]) for key in keys if key in results]
    is_done = sum(run.state is RunState.SUCCESS for run in runs) == len(keys)
    return BackfillResult(
        workflow=workflow.name,
        state=None if dry_run else RunState.SUCCESS if is_done else RunState.FAILED,
        windows=keys,
        runs=runs,
        errors=errors,
        taken_back={name: had for name, (had, _) in plan.items()},
    )
