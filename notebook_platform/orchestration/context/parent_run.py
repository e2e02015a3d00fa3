"""What a child workflow's run takes from the run that calls it."""

import hashlib
import json

from pydantic import TypeAdapter

from notebook_platform.base.errors import ErrorCode, TaskError
from notebook_platform.orchestration.context.run_as import account_name
from notebook_platform.orchestration.context.run_context import RunContext
from notebook_platform.orchestration.context.task_context import TaskContext
from notebook_platform.orchestration.state import tags
from notebook_platform.registry import windows
from notebook_platform.registry.models.workflow import Workflow

_PERIODS = ("hour", "day", "week", "month")


def child_tags(
    context: TaskContext, child: Workflow, run_id: str, window: windows.Span | None
) -> dict[str, str]:
    """The child's formulas and window are those of the moment that its caller runs for."""
    run_context, task = context.run, context.task
    run_tags = {
        tags.CALLER: run_context.run_id,
        tags.CALLED: run_id,
        tags.TRIGGER_TYPE: "run_job_task",
        tags.TRIGGER_TIME: run_context.trigger_time.isoformat(),
        tags.TRIGGER_ZONE: run_context.tags.get(tags.TRIGGER_ZONE, "UTC"),
        tags.SLOT: _digest(slot_of(run_context), task.name, context.item_key),
        tags.PART: _part(context),
        tags.CALLERS_ACCOUNT: account_name(run_context) or "",
    }
    window = window or inherited_window(run_context)
    if child.window:
        run_tags[tags.PARTITION] = _window_key(run_context, child, window)
    elif window:
        run_tags[tags.CALLERS_WINDOW] = TypeAdapter(windows.Span).dump_json(window).decode()
    return {name: value for name, value in run_tags.items() if value}


def inherited_window(run_context: RunContext) -> windows.Span | None:
    """For a child without a window: that of the nearest caller with one."""
    stored = run_context.tags.get(tags.CALLERS_WINDOW)
    return TypeAdapter(windows.Span).validate_json(stored) if stored else None


def slot_of(run_context: RunContext) -> str:
    """The same for a run and its repairs, and for every run that one call of a child starts."""
    return run_context.tags.get(tags.SLOT) or run_context.root_run_id


def _part(context: TaskContext) -> str:
    run_context, task = context.run, context.task
    called = [one.spec.called_workflow for one in run_context.workflow.tasks]
    is_one_of_several = called.count(task.spec.called_workflow) > 1
    names = (
        run_context.tags.get(tags.PART),
        task.name if is_one_of_several else None,
        context.item_key,
    )
    return _digest(*names) if any(names) else ""


def _digest(*names: str | None) -> str:
    return hashlib.sha256(json.dumps(names).encode()).hexdigest()[:24]


def _window_key(run_context: RunContext, child: Workflow, window: windows.Span | None) -> str:
    assert child.window
    if window is None:
        return str(windows.default_key(child, run_context.trigger_time))
    if _PERIODS.index(child.window.every) < _PERIODS.index(window.every):
        raise TaskError(
            ErrorCode.INVALID_WORKFLOW,
            f'A {window.every} holds more than one window of "{child.name}", which runs by the '
            f"{child.window.every}. Give both workflows the same window.",
        )
    typed = window.start.isoformat() if window.every == "hour" else window.key
    return windows.window_key(child, typed)
