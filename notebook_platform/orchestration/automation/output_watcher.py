"""`output_update:` follows the logs of managed outputs."""

from notebook_platform.base.errors import NbpError
from notebook_platform.orchestration.automation.evaluation import (
    MAX_EVENTS,
    SensorEvaluation,
    TriggerEvent,
)
from notebook_platform.outputs.catalog import Catalog
from notebook_platform.outputs.environments import find_environment
from notebook_platform.outputs.manifest import Version
from notebook_platform.registry.loader import workflow_file
from notebook_platform.registry.models.conditions import Rule, RunIf
from notebook_platform.registry.models.schedules import OutputUpdate
from notebook_platform.registry.states import TaskState
from notebook_platform.registry.trigger_rounds import UpstreamResult


def watch_outputs(evaluation: SensorEvaluation, update: OutputUpdate) -> None:
    catalog = Catalog(find_environment(evaluation.project, evaluation.trigger.environment))
    names = [name.lower() for name in update.outputs]
    run_if = RunIf(rule=Rule.ALL_SUCCESS if update.condition == "all" else Rule.ONE_SUCCESS)
    unread = [version for name in names for version in _unread(evaluation, catalog, name)]
    periods = {name: _period(evaluation, catalog.latest(name)) for name in names} if unread else {}
    own_period = evaluation.workflow.window.every if evaluation.workflow.window else None
    for version in sorted(unread, key=lambda one: one.published)[:MAX_EVENTS]:
        name = version.name.lower()
        evaluation.cursor.positions[name] = max(version.number, evaluation.cursor.positions[name])
        key = f"{name}@{version.number}@{version.published.isoformat()}"
        window = version.window if periods[name] == own_period else None
        is_alike = len(set(filter(None, periods.values()))) == 1 and all(periods.values())
        lane = version.window if version.window and is_alike else ""
        result = UpstreamResult(state=TaskState.SUCCESS, source=key, window=window)
        decision, used = evaluation.cursor.rounds.add(run_if, names, lane, {name: result})
        if decision.state is TaskState.RUNNING:
            windows = (one.window for one in (result, *used.values()))
            details = {"table_update": _details(version, list(used))}
            window = next(filter(None, windows), None)
            evaluation.events.append(TriggerEvent(key, version.published, details, window))
    evaluation.status = f"Waiting for {', '.join(evaluation.cursor.rounds.missing(run_if, names))}."


def _unread(evaluation: SensorEvaluation, catalog: Catalog, name: str) -> list[Version]:
    latest = catalog.latest(name)
    last, position = latest.number if latest else 0, evaluation.cursor.positions.get(name)
    # A number that went down means that the storage was emptied or moved.
    if position is None or position > last:
        history = catalog.history(name) if latest else ()
        older = (one.number for one in history if one.published < evaluation.cursor.since)
        position = next(older, catalog.oldest_kept(name) - 1)
    if position < last:
        position = max(position, catalog.oldest_kept(name) - 1)
    evaluation.cursor.positions[name] = position
    if position >= last:
        return []
    return catalog.versions(name, position + 1, min(last, position + MAX_EVENTS))


def _period(evaluation: SensorEvaluation, version: Version | None) -> str | None:
    """How long the windows of the workflow that wrote an output are."""
    if version is None or version.workflow is None:
        return None
    try:
        writer = workflow_file(evaluation.project, version.workflow).partial
    except NbpError:
        return None
    return writer.window.every if writer and writer.window else None


def _details(version: Version, updated: list[str]) -> dict[str, object]:
    facts = {
        "version": version.number,
        "commit_timestamp": {"iso_datetime": version.published.isoformat()},
    }
    return {version.name: facts, "updated_tables": updated, **facts}
