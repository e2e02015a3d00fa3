"""Picks the windows that a task reads of an input that has `windows:`."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial

from dateutil.relativedelta import relativedelta

from notebook_platform.base.errors import ErrorCode, TaskError
from notebook_platform.outputs.commit_rules import OutputState
from notebook_platform.outputs.manifest import Write
from notebook_platform.registry import windows
from notebook_platform.registry.loader import workflows_mentioning
from notebook_platform.registry.models.outputs import Input, Mode
from notebook_platform.registry.models.workflow import Task, Workflow
from notebook_platform.registry.project import Project
from notebook_platform.registry.windows import Span

_LENGTHS = {
    "hour": relativedelta(hours=1),
    "day": relativedelta(days=1),
    "week": relativedelta(weeks=1),
    "month": relativedelta(months=1),
}


def partial_inputs(workflow: Workflow, task: Task) -> dict[str, Input]:
    """Returns, by output, the inputs of other tasks of which a task reads only some windows."""
    own = {output.key for output in task.outputs}
    listed = {workflow.output_key(one.name): one for one in task.inputs if one.windows != "all"}
    return {key: one for key, one in listed.items() if key not in own}


def pickers(
    project: Project, workflow: Workflow, task: Task, window: Span
) -> dict[str, Callable[[OutputState], OutputState]]:
    """Returns what `Tables.only` takes."""
    wanted = partial_inputs(workflow, task)
    return {key: partial(pick, project, one, window) for key, one in wanted.items()}


def pick(project: Project, wanted: Input, window: Span, state: OutputState) -> OutputState:
    """Returns the part of an output that a run reads, or raises if some of it is not there."""
    held = [write.window for write in state.writes if write.window]
    subject = f'The input "{wanted.name}" has windows: {wanted.windows}, but'
    if state.writes and not held:
        raise _refusal(
            f"{subject} its data has no windows. Remove windows:, or give its writer one."
        )
    writes = tuple(write for write in state.writes if _is_wanted(write, wanted, window))
    picked = sorted({write.window for write in writes if write.window}, key=lambda one: one.start)
    if wanted.windows == "current":
        for span in set(held).difference(picked):
            if not (span.is_before(window) or window.is_before(span)):
                raise _refusal(
                    f"{subject} its {span.every} {span.key} reaches outside the run's "
                    f"{window.every} {window.key}. Read it with windows: all, and filter its rows."
                )
    like = (picked or held or [window])[-1]
    start, end = window.bounds_beside(like)
    if wanted.windows == "through" and picked:
        start = picked[0].bounds_beside(window)[0]
    missing = _first_missing(picked, start, end)
    if missing and picked and (writer := _writer(project, state)):
        # Its writer has no window before its start, or after its end.
        start = max(start, _like(windows.first_window(writer).start, start))
        if last := windows.last_window(writer):
            end = min(end, _like(last.end, end))
        missing = _first_missing(picked, start, end)
    if missing is None:
        return replace(state, writes=writes)
    if state.writes and state.writes[-1].mode is Mode.REPLACE:
        raise _refusal(
            f"{subject} its mode is replace, and it holds only the {like.every} {like.key}. To "
            f"run the {window.every} {window.key}, let it keep each window: remove its mode."
        )
    date = missing.isoformat(timespec="minutes") if like.every == "hour" else missing.date()
    raise _refusal(
        f'{subject} it holds no data for {date}. Run "{state.version.workflow}" for that '
        f"{like.every} first."
    )


def _is_wanted(write: Write, wanted: Input, window: Span) -> bool:
    if write.window is None:
        # It was written before the workflow had windows.
        return wanted.windows == "through"
    (start, end), (first, last) = (
        write.window.bounds_beside(window),
        window.bounds_beside(write.window),
    )
    return end <= last and (wanted.windows == "through" or first <= start)


def _first_missing(spans: Sequence[Span], start: datetime, end: datetime) -> datetime | None:
    """Returns the start of the first window that would lie between the bounds, and is not there."""
    for span in spans:
        if _like(span.start, start) > start:
            return start
        start = max(start, _like(span.end, start))
    return start if not spans or start + _LENGTHS[spans[-1].every] <= end else None


def _like(moment: datetime, other: datetime) -> datetime:
    return moment if other.tzinfo else moment.replace(tzinfo=None)


def _writer(project: Project, state: OutputState) -> Workflow | None:
    found = workflows_mentioning(project, state.version.name)
    return next((one for one in found if one.name == state.version.workflow and one.window), None)


def _refusal(message: str) -> TaskError:
    return TaskError(ErrorCode.INPUT_NOT_FOUND, message)
