"""Reads a workflow's file as a version pinned it, with the few settings that stay live.

A copy of the live file lies beside the published one. It marks that file as published, and gives
every process of a run the same live settings.
"""

from pathlib import Path

from notebook_platform.registry.models.workflow import Workflow
from notebook_platform.registry.parser import parse_workflow
from notebook_platform.registry.windows import zone_of

LIVE_COPY = ".live"
LIVE_KEYS = frozenset({"alerts", "run_as", "max_concurrent_runs"})


def is_published(file: Path) -> bool:
    return file.with_name(LIVE_COPY).exists()


def without_automation(workflow: Workflow) -> Workflow:
    """Returns a workflow without the keys that no run takes from a version."""
    # By default, a window's days are those of the first schedule.
    zone = zone_of(workflow).key
    window = workflow.window and workflow.window.model_copy(update={"timezone": zone})
    unused = {"schedules": (), "triggers": (), "alerts": ()}
    return workflow.model_copy(update={"window": window, **unused})


def with_live_settings(workflow: Workflow, file: Path) -> Workflow:
    """Returns a published workflow with today's account, alerts and limit on runs."""
    live = parse_workflow(file.with_name(LIVE_COPY), file.name)
    if live.partial is None or not (live.document and live.document.data):
        return workflow
    settings = {key: getattr(live.partial, key) for key in LIVE_KEYS}
    if live.errors and not settings["run_as"]:
        # A mistake must not give a run the scheduler's own rights.
        del settings["run_as"]
    return workflow.model_copy(update=settings)
