"""Stores and cancels the backfills that Dagster's daemon works through."""

import time
from collections.abc import Mapping, Sequence
from typing import Any

import dagster as dg
from dagster._core.execution.backfill import BulkActionStatus, PartitionBackfill
from dagster._core.remote_origin import RemotePartitionSetOrigin
from dagster._core.remote_representation.external_data import partition_set_snap_name_for_job_name
from dagster._core.storage.tags import BACKFILL_ID_TAG
from dagster._core.utils import make_new_backfill_id

from notebook_platform.dagster_compat.runs import repository_origin

__all__ = ["BACKFILL_ID_TAG", "BulkActionStatus", "PartitionBackfill"]


def add_job_backfill(
    instance: dg.DagsterInstance,
    location: str,
    job: str,
    keys: Sequence[str],
    run_config: Mapping[str, Any],
    tags: Mapping[str, str],
) -> str:
    """Stores what a backfill from a job's page would, and returns its id."""
    partition_set = partition_set_snap_name_for_job_name(job)
    backfill = PartitionBackfill(
        backfill_id=make_new_backfill_id(),
        status=BulkActionStatus.REQUESTED,
        from_failure=False,
        tags=tags,
        backfill_timestamp=time.time(),
        run_config=run_config,
        partition_set_origin=RemotePartitionSetOrigin(
            repository_origin=repository_origin(location), partition_set_name=partition_set
        ),
        partition_names=keys,
    )
    instance.add_backfill(backfill)
    return backfill.backfill_id


def cancel_backfill(instance: dg.DagsterInstance, backfill: PartitionBackfill) -> None:
    instance.update_backfill(backfill.with_status(BulkActionStatus.CANCELING))
