"""Evaluates `output_update:` triggers, by reading the version logs of managed outputs."""

from datetime import timedelta

from notebook_platform.orchestration.automation.cursors import Cursor
from notebook_platform.orchestration.automation.evaluation import (
    MAX_EVENTS,
    SensorEvaluation,
    TriggerEvent,
    period_of,
    window_group,
)
from notebook_platform.outputs.catalog import Catalog
from notebook_platform.outputs.manifest import Version
from notebook_platform.registry.models.conditions import Rule, RunIf
from notebook_platform.registry.models.schedules import OutputUpdate
from notebook_platform.registry.states import TaskState
from notebook_platform.registry.trigger_rounds import UpstreamResult


def watch_outputs(evaluation: SensorEvaluation, update: OutputUpdate) -> None:
    catalog, cursor = Catalog(evaluation.environment), evaluation.cursor
    names = [name.lower() for name in update.outputs]
    run_if = RunIf(rule=Rule.ALL_SUCCESS if update.condition == "all" else Rule.ONE_SUCCESS)
    unread = [version for name in names for version in _unread(cursor, catalog, name)]
    periods: dict[str, str | None] = {}
    for name in names if unread else ():
        writer = (latest := catalog.latest(name)) and latest.workflow
        periods[name] = period_of(evaluation.workflow_named(writer)) if writer else None
    for version in sorted(unread, key=lambda one: one.published)[:MAX_EVENTS]:
        name = version.name.lower()
        cursor.positions[name] = max(version.number, cursor.positions[name])
        _count_from(cursor, version)
        if version.set_aside:
            continue
        key = f"{name}@{version.number}@{version.published.isoformat()}"
        window = version.window if periods[name] == period_of(evaluation.workflow) else None
        result = UpstreamResult(state=TaskState.SUCCESS, source=key, window=window)
        group = window_group(version.window, periods.values())
        decision, used = cursor.rounds.add(run_if, names, group, {name: result})
        if decision.state is TaskState.RUNNING:
            details = {"table_update": _details(version, list(used))}
            window = next((one.window for one in (result, *used.values()) if one.window), None)
            summary = f"version {version.number} of {version.name}"
            evaluation.events.append(TriggerEvent(key, summary, version.published, details, window))
    evaluation.status = f"Waiting for {', '.join(cursor.rounds.missing(run_if, names))}."


def _unread(cursor: Cursor, catalog: Catalog, name: str) -> list[Version]:
    latest = catalog.latest(name)
    if latest is None:
        # The storage is out of sight or was emptied. Times then tell which versions are new.
        cursor.positions.pop(name, None)
        return []
    last, position = latest.number, cursor.positions.get(name)
    # A number that went down means that the storage was emptied or moved.
    if position is None or position > last:
        since = cursor.sources[name]
        older = (one.number for one in catalog.history(name) if one.published < since)
        position = next(older, catalog.oldest_kept(name) - 1)
    if position < last:
        position = max(position, catalog.oldest_kept(name) - 1)
    cursor.positions[name] = position
    if position >= last:
        _count_from(cursor, latest)
        return []
    return catalog.versions(name, position + 1, min(last, position + MAX_EVENTS))


def _count_from(cursor: Cursor, read: Version) -> None:
    name = read.name.lower()
    cursor.sources[name] = max(cursor.sources[name], read.published + timedelta(microseconds=1))


def _details(version: Version, updated: list[str]) -> dict[str, object]:
    facts = {
        "version": version.number,
        "commit_timestamp": {"iso_datetime": version.published.isoformat()},
    }
    return {version.name: facts, "updated_tables": updated, **facts}
