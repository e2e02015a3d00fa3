"""Lays out a workflow's graph in columns, from left to right."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from itertools import pairwise
from statistics import fmean

BOX_WIDTH, BOX_HEIGHT = 168, 46
_COLUMN_GAP, _ROW_GAP, _LINE_HEIGHT, _MARGIN = 40, 14, 2, 4

_Slot = tuple[str, int]
"""A slot is a task's place in a column: its box or, further right, a lane for its edges."""
_Point = tuple[float, float]


@dataclass(frozen=True)
class Graph:
    width: float
    height: float
    boxes: dict[str, _Point]
    """Maps each task to the upper left corner of its box."""
    edges: dict[tuple[str, str], list[_Point]]
    """Maps each upstream and task to the points that their edge runs through."""


def lay_out(upstreams: Mapping[str, Sequence[str]]) -> Graph:
    column_of: dict[str, int] = {}
    for name in TopologicalSorter(upstreams).static_order():
        column_of[name] = max((column_of[one] + 1 for one in upstreams[name]), default=0)
    feeds: dict[_Slot, set[_Slot]] = {(name, column_of[name]): set() for name in upstreams}
    routes = {}
    for name, before in upstreams.items():
        for upstream in before:
            lane = [(upstream, column) for column in range(column_of[upstream], column_of[name])]
            routes[upstream, name] = [*lane, (name, column_of[name])]
            for left, right in pairwise(routes[upstream, name]):
                feeds.setdefault(right, set()).add(left)

    heights = {
        slot: BOX_HEIGHT if column_of[slot[0]] == slot[1] else _LINE_HEIGHT for slot in feeds
    }
    middles = _stack(feeds, heights)

    def left_of(slot: _Slot) -> float:
        return _MARGIN + slot[1] * (BOX_WIDTH + _COLUMN_GAP)

    def sides(slot: _Slot) -> list[_Point]:
        return [(left_of(slot), middles[slot]), (left_of(slot) + BOX_WIDTH, middles[slot])]

    return Graph(
        width=max(map(left_of, feeds)) + BOX_WIDTH + _MARGIN,
        height=max(middles[slot] + heights[slot] / 2 for slot in feeds) + _MARGIN,
        boxes={
            slot[0]: (left_of(slot), middles[slot] - BOX_HEIGHT / 2) for slot in column_of.items()
        },
        edges={
            ends: [point for slot in route for point in sides(slot)][1:-1]
            for ends, route in routes.items()
        },
    )


def _stack(feeds: Mapping[_Slot, set[_Slot]], heights: Mapping[_Slot, int]) -> dict[_Slot, float]:
    """Returns the vertical middle of each slot."""
    # Few edges cross if each slot is as near as it fits to the level of those that feed it.
    columns: dict[int, list[_Slot]] = defaultdict(list)
    for slot in feeds:
        columns[slot[1]].append(slot)
    middles: dict[_Slot, float] = {}
    for _, slots in sorted(columns.items()):
        wanted = {slot: fmean([middles[one] for one in feeds[slot]] or [0]) for slot in slots}
        top = float(_MARGIN)
        for slot in sorted(slots, key=wanted.__getitem__):
            middles[slot] = round(max(wanted[slot], top + heights[slot] / 2))
            top = middles[slot] + heights[slot] / 2 + _ROW_GAP
    return middles


def curve(points: Sequence[_Point]) -> str:
    """Returns an SVG path that leaves and enters each point horizontally."""
    steps = [f"M{points[0][0]:g},{points[0][1]:g}"]
    for (x1, y1), (x2, y2) in pairwise(points):
        steps.append(f"C{(x1 + x2) / 2:g},{y1:g} {(x1 + x2) / 2:g},{y2:g} {x2:g},{y2:g}")
    return " ".join(steps)
