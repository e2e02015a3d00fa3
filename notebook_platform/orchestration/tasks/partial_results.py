"""When a loop or a child workflow may keep the part of its work that succeeded earlier."""

import hashlib
import json

from notebook_platform.orchestration.context.task_context import TaskContext
from notebook_platform.orchestration.state import tags
from notebook_platform.registry.states import TaskState


def basis_of(context: TaskContext) -> str:
    """Stands for the ancestors' results. Work done on another basis may have read stale data."""
    ancestors = sorted((name, one.run_id or "") for name, one in context.upstream.items())
    return hashlib.sha256(json.dumps(ancestors).encode()).hexdigest()[:16]


def may_resume(context: TaskContext) -> bool:
    """True in a retry and in a repair. The web UI's "re-execute all" starts from nothing."""
    run_context, previous = context.run, context.previous
    if previous is None or previous.state is TaskState.SUCCESS:
        return False
    steps = context.dagster.run.step_keys_to_execute
    return (
        context.attempt > 1
        or 0 < len(steps or ()) < len(run_context.workflow.tasks)
        or any(
            run_context.tags.get(tag) == "true"
            for tag in (tags.FROM_FAILURE, tags.FROM_ASSET_FAILURE)
        )
        or run_context.tags.get(tags.FROM_CLI) == run_context.run_id
        or tags.waiting_caller(run_context.run_id, run_context.tags) is not None
    )
