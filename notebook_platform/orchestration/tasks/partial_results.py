"""Decides when a loop or a child workflow may keep the work that succeeded earlier."""

import hashlib
import json

from notebook_platform.orchestration.context.task_context import TaskContext
from notebook_platform.orchestration.state import tags
from notebook_platform.registry.states import TaskState


def upstream_fingerprint(context: TaskContext) -> str:
    """Returns a digest of the ancestors' runs. Work done under another may have read stale data."""
    ancestors = sorted((name, one.run_id or "") for name, one in context.upstream.items())
    return hashlib.sha256(json.dumps(ancestors).encode()).hexdigest()[:16]


def may_resume(context: TaskContext) -> bool:
    """Returns true in a retry or a repair, and false for the web UI's "re-execute all"."""
    run, previous = context.run, context.previous
    if previous is None or previous.state is TaskState.SUCCESS:
        return False
    steps = context.dagster.run.step_keys_to_execute
    return (
        context.attempt > 1
        or 0 < len(steps or ()) < len(run.workflow.tasks)
        or any(run.tags.get(tag) == "true" for tag in (tags.FROM_FAILURE, tags.FROM_ASSET_FAILURE))
        or run.tags.get(tags.FROM_CLI) == run.run_id
        or tags.waiting_caller(run.run_id, run.tags) is not None
    )
