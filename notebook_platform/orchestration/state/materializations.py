"""Reads an asset's materializations from the event log."""

from collections.abc import Iterator

import dagster as dg


def materializations(
    instance: dg.DagsterInstance, key: dg.AssetKey, partition: str | None
) -> Iterator[dg.EventLogRecord]:
    """Yields the materializations of an asset, or of one of its partitions, latest first."""
    wanted, page = dg.AssetRecordsFilter(key, [partition] if partition else None), None
    while page is None or page.has_more:
        page = instance.fetch_materializations(wanted, 25, page.cursor if page else None)
        yield from page.records
