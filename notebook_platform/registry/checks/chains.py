"""Finds paths and cycles in graphs of workflows and tasks."""

from collections import deque
from collections.abc import Mapping

from notebook_platform.registry.models.workflow import Workflow


def shortest_chain(leads_to: Mapping[str, set[str]], start: str, goal: str) -> list[str]:
    """Returns the shortest path from one workflow to another, or an empty list."""
    came_from: dict[str, str | None] = {start: None}
    waiting = deque([start])
    while waiting and goal not in came_from:
        name = waiting.popleft()
        for following in sorted(leads_to[name] - came_from.keys()):
            came_from[following] = name
            waiting.append(following)
    chain: list[str] = []
    step = goal if goal in came_from else None
    while step is not None:
        chain.insert(0, step)
        step = came_from[step]
    return chain


def calls_among(workflows: Mapping[str, Workflow]) -> dict[str, set[str]]:
    return {
        name: workflows.keys() & workflow.called_workflows for name, workflow in workflows.items()
    }
