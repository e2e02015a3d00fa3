"""Finds paths and cycles in graphs of workflows and tasks."""

from collections import deque
from collections.abc import Iterable, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import TypeVar

from notebook_platform.registry.models.workflow import Workflow

Node = TypeVar("Node")


def find_cycle(graph: Iterable[tuple[Node, Iterable[Node]]]) -> list[Node]:
    """Returns a cycle, or an empty list, given each node with the nodes that come before it."""
    sorter: TopologicalSorter[Node] = TopologicalSorter()
    for node, predecessors in graph:
        sorter.add(node, *predecessors)
    try:
        sorter.prepare()
    except CycleError as error:
        return list(error.args[1])
    return []


def shortest_chain(leads_to: Mapping[str, set[str]], start: str, goal: str) -> list[str]:
    """Returns the shortest path from one workflow to another, or an empty list."""
    chains, waiting = {start: [start]}, deque([start])
    while waiting and goal not in chains:
        name = waiting.popleft()
        for following in sorted(leads_to[name] - chains.keys()):
            chains[following] = [*chains[name], following]
            waiting.append(following)
    return chains.get(goal, [])


def calls_among(workflows: Mapping[str, Workflow]) -> dict[str, set[str]]:
    return {
        name: workflows.keys() & workflow.called_workflows for name, workflow in workflows.items()
    }
