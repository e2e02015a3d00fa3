"""Tells scratch runs from real ones. A re-execution is whichever its first run was."""

import re
from collections.abc import Mapping
from typing import Any

import dagster as dg

from notebook_platform.dagster_compat.asset_events import drop_asset_events
from notebook_platform.orchestration.state import tags
from notebook_platform.outputs.scratch import PREFIX

SCRATCH = "nbp/scratch"
"""The tag of a scratch run. It holds the id of its layer, which its repairs and children share."""
SETTING = "scratch"
"""The key of a workflow's run config that asks for a scratch run."""


def is_asked_for(run_config: Mapping[str, Any]) -> bool:
    resources = (run_config.get("resources") or {}).items()
    configs = ((one or {}).get("config") for key, one in resources if key.endswith("_settings"))
    return any(isinstance(config, Mapping) and config.get(SETTING) is True for config in configs)


def is_scratch(run: dg.DagsterRun) -> bool:
    return SCRATCH in run.tags or is_asked_for(run.run_config)


def layer_of(instance: dg.DagsterInstance, run: dg.DagsterRun) -> str | None:
    """Returns the id of the layer that takes a run's writes, or `None` for a real run."""
    first = (run.root_run_id and instance.get_run_by_id(run.root_run_id)) or run
    if not is_scratch(first) and not is_scratch(run):
        return None
    # The Launchpad copies an old run's tags to a new one, and anyone may edit them there.
    named = first.tags.get(SCRATCH, "")
    is_shared = tags.CALLER in first.tags or first.root_run_id
    return named if is_shared and re.fullmatch(r"[0-9a-f-]{36}", named) else first.run_id


def data_name(instance: dg.DagsterInstance, run: dg.DagsterRun) -> str | None:
    """Returns what `--env` takes to show a scratch run's data, or `None` for a real run."""
    layer = layer_of(instance, run)
    return layer and f"{PREFIX}{layer[:8]}"


def hide_from_assets(instance: dg.DagsterInstance, run: dg.DagsterRun) -> None:
    """Has this process store no event about an asset for the run, if it is a scratch run."""
    if layer_of(instance, run):
        drop_asset_events(instance, run.run_id)
