"""Turns a stream of upstream results into decisions, one round at a time.

A round holds each upstream's latest result since the last decision. It ends as soon as the
trigger's condition is decided, either way.
"""

from collections.abc import Sequence

from pydantic import BaseModel

from notebook_platform.registry.conditions import Decision, decide
from notebook_platform.registry.models.conditions import RunIf
from notebook_platform.registry.states import TaskState

_MAX_OPEN = 1000
_MAX_REPAIRABLE = 10


class UpstreamResult(BaseModel):
    state: TaskState
    source: str
    """The id of the result's origin, which a run shares with its repairs."""
    window: str | None = None
    """The window that a run for this result should take, if it names one."""


Round = dict[str, UpstreamResult]


class Rounds(BaseModel):
    open: dict[str, Round] = {}
    """The undecided rounds by window group, such as a window's key. Groups never mix results."""
    decided: list[Round] = []
    """The latest decided rounds, which a repair can reopen."""

    def add(
        self, run_if: RunIf, upstreams: Sequence[str], window_group: str, results: Round
    ) -> tuple[Decision, Round]:
        """Adds one run's results to their round, and returns the decision and that round."""
        waited_for = list(run_if.states or upstreams)
        results = {name: result for name, result in results.items() if name in waited_for}
        sources = {result.source for result in results.values()}
        repaired = next((old for old in self.decided if _has_any_source(old, sources)), None)
        if repaired is not None:
            self.decided.remove(repaired)
        earlier = self.open.pop(window_group, {}) if repaired is None else repaired
        current = {name: earlier[name] for name in waited_for if name in earlier} | results
        states = {n: current[n].state if n in current else TaskState.PENDING for n in waited_for}
        decision = decide(run_if, states)
        if decision.state is TaskState.PENDING:
            self.open[window_group] = current
            self.open = dict(list(self.open.items())[-_MAX_OPEN:])
        elif len(waited_for) > 1 and not (run_if.rule and run_if.rule.is_eager):
            self.decided = [*self.decided, current][-_MAX_REPAIRABLE:]
        return decision, current

    def missing(self, run_if: RunIf, upstreams: Sequence[str]) -> list[str]:
        """Returns the upstreams that the newest open round still waits for."""
        newest = next(reversed(self.open.values()), {})
        return [name for name in run_if.states or upstreams if name not in newest]


def _has_any_source(decided: Round, sources: set[str]) -> bool:
    return any(result.source in sources for result in decided.values())
