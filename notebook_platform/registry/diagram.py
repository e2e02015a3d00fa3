"""Draws a workflow's graph as text."""

from collections import Counter

from notebook_platform.registry.models.conditions import Rule
from notebook_platform.registry.models.workflow import Task, Workflow

# By whether a line leaves the cell upward, downward, to the left and to the right.
_LINES = dict(zip(range(16), " ───│┌┐┬│└┘┴│├┤┼", strict=True))


def lanes(workflow: Workflow) -> list[tuple[str, Task]]:
    """Returns the tasks in order, each with its row of a graph that flows downward.

    A task is a dot in a lane of its own, which runs down to its last dependant. A line that only
    crosses another task's lane passes behind it. A hollow dot depends on nothing above it.
    """
    remaining = Counter(name for task in workflow.tasks for name in task.upstreams)
    holders: list[str | None] = []
    rows = []
    for task in _depth_first(workflow):
        joined = [holders.index(name) for name in task.upstreams]
        above = list(holders)
        for lane in joined:
            remaining[str(holders[lane])] -= 1
            if not remaining[str(holders[lane])]:
                holders[lane] = None
        ending = [lane for lane in sorted(joined) if holders[lane] is None]
        if None not in holders:
            holders.append(None)
            above.append(None)
        own = ending[0] if ending else holders.index(None)
        holders[own] = task.name if remaining[task.name] else None
        first, last = min([own, *joined]), max([own, *joined])
        row = ""
        for lane, (before, after) in enumerate(zip(above, holders, strict=True)):
            sideways = lane in joined or not before
            ends = (
                before,
                after,
                sideways and first < lane <= last,
                sideways and first <= lane < last,
            )
            shape = sum(weight for weight, end in zip((8, 4, 2, 1), ends, strict=True) if end)
            dot = "●" if task.upstreams else "○"
            row += (dot if lane == own else _LINES[shape]) + ("─" if first <= lane < last else " ")
        rows.append((row.rstrip(), task))
    return rows


def _depth_first(workflow: Workflow) -> list[Task]:
    """Returns the tasks in the file's order, except that none comes before its upstreams."""
    placed: dict[str, Task] = {}
    waiting = list(reversed(workflow.tasks))
    while waiting:
        missing = [name for name in waiting[-1].upstreams if name not in placed]
        if missing:
            waiting.extend(workflow.task_by_name[name] for name in reversed(missing))
        else:
            placed.setdefault(waiting[-1].name, waiting.pop())
    return list(placed.values())


def mermaid(workflow: Workflow) -> str:
    ids = {task.name: f"t{index}" for index, task in enumerate(workflow.tasks)}
    lines = ["flowchart LR"]
    for task in workflow.tasks:
        opening, closing = "{}" if task.spec.has_outcome else "[]"
        lines.append(f'    {ids[task.name]}{opening}"{_escaped(task.name)}"{closing}')
    for task in workflow.tasks:
        for edge in task.depends_on:
            words = [] if edge.outcome is None else [str(edge.outcome).lower()]
            if task.run_if.rule is not Rule.ALL_SUCCESS:
                words.append(task.run_if.rule or " or ".join(task.run_if.states.get(edge.task, ())))
            label = f'|"{", ".join(words)}"|' if any(words) else ""
            lines.append(f"    {ids[edge.task]} -->{label} {ids[task.name]}")
    return "\n".join(lines)


def _escaped(text: str) -> str:
    return "".join(one if one.isalnum() or one in " _-." else f"#{ord(one)};" for one in text)
