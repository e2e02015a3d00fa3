"""Decides whether a task runs. The executor, the sensors and `nbp explain` all ask here."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from notebook_platform.base.errors import ErrorCode
from notebook_platform.registry.models.conditions import Rule, RunIf
from notebook_platform.registry.models.workflow import Task, Workflow
from notebook_platform.registry.states import TaskState

_MAX_NAMED = 8


@dataclass(frozen=True)
class Decision:
    state: TaskState
    """`RUNNING` to start, `PENDING` to wait, or the final state of a task that does not run."""
    reason: str
    error_code: ErrorCode | None = None


@dataclass(frozen=True)
class Standing:
    """The state, error code and outcome of an upstream task, which a run condition reads."""

    state: TaskState
    error_code: ErrorCode | None = None
    outcome: bool | None = None


class _Counts(NamedTuple):
    total: int
    succeeded: int
    excluded: int
    failed: int
    blocked: int
    """The number of excluded upstreams that are disabled, or on a branch that was not taken."""


class _Logic(NamedTuple):
    needs: str
    is_met: Callable[[_Counts], bool]
    propagates_failure: Callable[[_Counts], bool] = lambda counts: False


_NATIVE = {
    Rule.ALL_SUCCESS: _Logic(
        "every upstream to succeed", lambda c: c.succeeded == c.total, lambda c: not c.excluded
    ),
    Rule.ALL_FAILED: _Logic("every upstream to fail", lambda c: c.failed == c.total),
    Rule.ALL_DONE: _Logic("every upstream to end", lambda c: True),
    Rule.ALL_DONE_AT_LEAST_ONE_SUCCESS: _Logic("a success", lambda c: c.succeeded > 0),
    Rule.ALL_DONE_AT_LEAST_ONE_FAILED: _Logic("a failure", lambda c: c.failed > 0),
    Rule.ALL_SKIPPED: _Logic("every upstream to be excluded", lambda c: c.excluded == c.total),
    Rule.NONE_FAILED: _Logic("no upstream to fail", lambda c: not c.failed, lambda c: True),
    Rule.ALL_DONE_NONE_FAILED_AT_LEAST_ONE_SUCCESS: _Logic(
        "a success and no failure", lambda c: c.succeeded > 0 and not c.failed
    ),
    Rule.NONE_SKIPPED: _Logic("no upstream to be excluded", lambda c: not c.excluded),
    Rule.ONE_FAILED: _Logic("a failure", lambda c: c.failed > 0),
    Rule.ONE_SUCCESS: _Logic("a success", lambda c: c.succeeded > 0),
    Rule.ONE_DONE: _Logic("an upstream to end", lambda c: c.succeeded + c.excluded + c.failed > 0),
}
# Here an excluded upstream counts as a success, unless it is blocked.
_DATABRICKS = {
    Rule.ALL_SUCCESS: _Logic(
        "every upstream to succeed", lambda c: not c.failed + c.blocked, lambda c: c.failed > 0
    ),
    Rule.AT_LEAST_ONE_SUCCESS: _Logic(
        "a success", lambda c: c.succeeded + c.excluded > c.blocked, lambda c: c.failed > 0
    ),
    Rule.NONE_FAILED: _Logic(
        "a success and no failure",
        lambda c: c.succeeded > 0 and not c.failed,
        lambda c: c.failed > 0,
    ),
    Rule.ALL_DONE: _NATIVE[Rule.ALL_DONE],
    Rule.AT_LEAST_ONE_FAILED: _NATIVE[Rule.ALL_DONE_AT_LEAST_ONE_FAILED],
    Rule.ALL_FAILED: _NATIVE[Rule.ALL_FAILED],
}
_DIALECTS = {"native": _NATIVE, "databricks": _DATABRICKS}


def rules_of(dialect: str) -> list[Rule]:
    return list(_DIALECTS[dialect])


def decide(
    run_if: RunIf,
    states: Mapping[str, TaskState],
    dialect: str = "native",
    *,
    disabled: Collection[str] = (),
    untaken: Collection[str] = (),
) -> Decision:
    """Applies a condition to the states of all upstreams, finished or not.

    `disabled` and `untaken` name those of the excluded upstreams that are switched off, and that
    are a branch whose other side was taken.
    """
    if not states:
        return Decision(TaskState.RUNNING, "it has no upstream")
    waiting = not all(state.is_final for state in states.values())
    if waiting and not (run_if.rule and run_if.rule.is_eager):
        return _WAIT
    summary = _describe(states, untaken)
    if run_if.rule is None:
        return _decide_by_states(run_if, states, summary)

    logic = _DIALECTS[dialect][run_if.rule]
    ends = list(states.values())
    counts = _Counts(
        total=len(ends),
        succeeded=ends.count(TaskState.SUCCESS),
        excluded=ends.count(TaskState.EXCLUDED),
        failed=sum(state.is_failure for state in ends),
        blocked=len(disabled) + len(untaken),
    )
    if dialect == "databricks" and counts.excluded - len(disabled) == counts.total:
        return _excluded(f"every upstream is excluded: {summary}")
    if logic.is_met(counts):
        return Decision(TaskState.RUNNING, f"{run_if.rule} is met: {summary}")
    if waiting:
        return _WAIT
    reason = f"{run_if.rule} needs {logic.needs}: {summary}"
    if logic.propagates_failure(counts):
        return Decision(TaskState.UPSTREAM_FAILED, reason, ErrorCode.UPSTREAM_FAILED)
    if dialect == "databricks" and disabled:
        return Decision(TaskState.EXCLUDED, reason, ErrorCode.DISABLED)
    return _excluded(reason)


def decide_task(workflow: Workflow, task: Task, standings: Mapping[str, Standing]) -> Decision:
    """Decides whether a task runs. An upstream missing from `standings` is outside the run."""
    if task.disabled:
        return Decision(TaskState.EXCLUDED, "it is disabled", ErrorCode.DISABLED)
    states = {name: standings[name].state for name in task.upstreams if name in standings}
    taken = {
        edge.task
        for edge in task.depends_on
        if edge.task in states and edge.outcome in (None, standings[edge.task].outcome)
    }
    untaken = {name for name in states.keys() - taken if states[name] is TaskState.SUCCESS}
    return decide(
        task.run_if,
        states | dict.fromkeys(untaken, TaskState.EXCLUDED),
        workflow.conditions,
        disabled={name for name in states if standings[name].error_code is ErrorCode.DISABLED},
        untaken=untaken,
    )


_WAIT = Decision(TaskState.PENDING, "an upstream has not ended")


def _excluded(reason: str) -> Decision:
    return Decision(TaskState.EXCLUDED, reason, ErrorCode.CONDITIONS_NOT_MET)


def _decide_by_states(run_if: RunIf, states: Mapping[str, TaskState], summary: str) -> Decision:
    wanted = {name: allowed for name, allowed in run_if.states.items() if name in states}
    matches = [
        (TaskState.FAILED if states[name] is TaskState.CANCELED else states[name]) in allowed
        for name, allowed in wanted.items()
    ]
    if not matches or (any(matches) if run_if.any else all(matches)):
        return Decision(TaskState.RUNNING, f"its condition is met: {summary}")
    return _excluded(f"it needs {run_if}: {summary}")


def _describe(states: Mapping[str, TaskState], untaken: Collection[str]) -> str:
    # With many upstreams, those that did not succeed are the ones that explain a decision.
    named = sorted(states, key=lambda name: states[name] is TaskState.SUCCESS)[:_MAX_NAMED]
    parts = [
        f"{name} took the other branch" if name in untaken else f"{name} is {states[name]}"
        for name in named
    ]
    if len(states) > _MAX_NAMED:
        parts.append(f"and {len(states) - _MAX_NAMED} more")
    return ", ".join(parts)
