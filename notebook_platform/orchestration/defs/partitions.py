"""Turns a workflow's windows into Dagster partitions, and maps them between assets."""

from collections.abc import Iterable, Mapping

import dagster as dg

from notebook_platform.registry import windows
from notebook_platform.registry.models.workflow import Task, Workflow


def partitions_of(workflow: Workflow) -> dg.PartitionsDefinition | None:
    window = workflow.window
    if window is None:
        return None
    cron = {
        "hour": "0 * * * *",
        "day": "0 0 * * *",
        "week": f"0 0 * * {window.start.isoweekday() % 7}",
        "month": "0 0 1 * *",
    }
    zone, last = windows.zone_of(workflow), windows.last_window(workflow)
    return dg.TimeWindowPartitionsDefinition(
        cron_schedule=cron[window.every],
        start=windows.first_window(workflow).start.astimezone(zone),
        end=last.end.astimezone(zone) if last else None,
        timezone=zone.key,
        fmt=windows.HOUR_KEY if window.every == "hour" else windows.DAY_KEY,
    )


def output_zones(workflows: Iterable[Workflow]) -> dict[str, str]:
    """Returns the time zone of each output that has windows."""
    return {
        output.key: windows.zone_of(workflow).key
        for workflow in workflows
        if workflow.window
        for task in workflow.tasks
        for output in task.outputs
    }


def asset_ins(workflow: Workflow, task: Task, zones: Mapping[str, str]) -> dict[str, dg.AssetIn]:
    """Returns the lineage of a task's inputs, without the outputs that it writes itself."""
    keys = set(map(workflow.output_key, task.input_names)) - {output.key for output in task.outputs}
    # Dagster would name each after its key, which may be reserved or spell an upstream task's.
    return {
        f"managed__{key}": dg.AssetIn(
            key,
            dagster_type=dg.Nothing,
            partition_mapping=_partition_mapping(workflow, zones.get(key)),
        )
        for key in sorted(keys)
    }


def _partition_mapping(reader: Workflow, zone: str | None) -> dg.PartitionMapping | None:
    if reader.window is None or zone is None:
        return None
    if zone != windows.zone_of(reader).key:
        # Dagster cannot match windows across zones, and would refuse to backfill the reader.
        return dg.AllPartitionMapping()
    # The reader's windows may start before the writer's.
    return dg.TimeWindowPartitionMapping(allow_nonexistent_upstream_partitions=True)
