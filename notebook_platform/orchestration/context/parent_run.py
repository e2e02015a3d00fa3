"""Passes a parent run's window, account and trigger time to its child run."""

import hashlib
import json

from pydantic import TypeAdapter

from notebook_platform.base.errors import ErrorCode, TaskError
from notebook_platform.orchestration.context.run_as import account_name
from notebook_platform.orchestration.context.run_context import RunContext
from notebook_platform.orchestration.context.task_context import TaskContext
from notebook_platform.orchestration.state import tags
from notebook_platform.orchestration.state.scratch_runs import SCRATCH
from notebook_platform.registry import windows
from notebook_platform.registry.models.workflow import Workflow

_PERIODS = ("hour", "day", "week", "month")


def child_tags(context: TaskContext, child: Workflow, run_id: str) -> dict[str, str]:
    """Returns the tags of a child run."""
    # The child's formulas and window are those of the moment that its caller runs for.
    run, task = context.run, context.task
    run_tags = {
        tags.CALLER: run.run_id,
        tags.CALLED: run_id,
        tags.TRIGGER_TYPE: "run_job_task",
        tags.TRIGGER_TIME: run.trigger_time.isoformat(),
        tags.TRIGGER_ZONE: run.tags.get(tags.TRIGGER_ZONE, "UTC"),
        tags.IDEMPOTENCY_KEY: _digest(idempotency_key_of(run), task.name, context.item_key),
        tags.CALL_KEY: _call_key(context),
        tags.CALLERS_ACCOUNT: account_name(run) or "",
        SCRATCH: run.scratch or "",
    }
    window = run.window or inherited_window(run)
    if child.window:
        run_tags[tags.PARTITION] = _window_key(run, child, window)
    elif window:
        run_tags[tags.CALLERS_WINDOW] = TypeAdapter(windows.Span).dump_json(window).decode()
    return {name: value for name, value in run_tags.items() if value}


def inherited_window(run: RunContext) -> windows.Span | None:
    """Returns the window of the nearest parent run that has one, for a run that has none."""
    stored = run.tags.get(tags.CALLERS_WINDOW)
    return TypeAdapter(windows.Span).validate_json(stored) if stored else None


def idempotency_key_of(run: RunContext) -> str:
    """Returns the key that a run shares with its repairs, and with other tries at the same call."""
    return run.tags.get(tags.IDEMPOTENCY_KEY) or run.root_run_id


def _call_key(context: TaskContext) -> str:
    run, task = context.run, context.task
    called = [one.spec.called_workflow for one in run.workflow.tasks]
    is_one_of_several = called.count(task.spec.called_workflow) > 1
    names = (
        run.tags.get(tags.CALL_KEY),
        task.name if is_one_of_several else None,
        context.item_key,
    )
    return _digest(*names) if any(names) else ""


def _digest(*names: str | None) -> str:
    return hashlib.sha256(json.dumps(names).encode()).hexdigest()[:24]


def _window_key(run: RunContext, child: Workflow, window: windows.Span | None) -> str:
    assert child.window
    if window is None:
        return str(windows.default_key(child, run.trigger_time))
    if _PERIODS.index(child.window.every) < _PERIODS.index(window.every):
        raise TaskError(
            ErrorCode.INVALID_WORKFLOW,
            f'A {window.every} holds more than one window of "{child.name}", which runs by the '
            f"{child.window.every}. Give both workflows the same window.",
        )
    typed = window.start.isoformat() if window.every == "hour" else window.key
    return windows.window_key(child, typed)
