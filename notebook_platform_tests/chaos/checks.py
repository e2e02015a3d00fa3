"""Compares what happened with the round's own record. These functions touch nothing."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from notebook_platform_tests.chaos.project import OUTPUTS, ROWS

_ENDINGS = {"SUCCESS": "succeeded", "FAILED": "failed", "CANCELED": "was canceled"}


@dataclass
class Run:
    id: str
    workflow: str
    state: str
    is_repair: bool = False
    events: list[str] = field(default_factory=list)
    """The files, the run, the version, the minute or the window that started it."""
    green: dict[str, list[str]] = field(default_factory=dict)
    """The tasks that succeeded, each with the keys of the rows that it had to write."""


@dataclass
class Alert:
    key: str
    title: str
    message: str


def event_violations(expected, runs, optional=()):
    """`expected` holds each workflow's events. An `optional` one may have no run."""
    started = Counter(
        (run.workflow, event) for run in runs if not run.is_repair for event in run.events
    )
    wanted = {(workflow, event) for workflow, events in expected.items() for event in events}
    for pair in sorted(wanted | started.keys()):
        allowed = {0, 1} if pair in optional else {int(pair in wanted)}
        if started[pair] not in allowed:
            yield f"The event {pair[1]} of {pair[0]} has {started[pair]} runs."


def reported_missed(minutes, alerts):
    """Gives the minutes for which an alert says that no run was made."""
    for alert in alerts:
        if due := re.search(r"^Due: (.{16}).*?(?: to (.{16}).*)?$", alert.message, re.MULTILINE):
            yield from (one for one in minutes if due[1] <= one <= (due[2] or due[1]))


def ending_violations(runs):
    for run in runs:
        if run.state not in _ENDINGS:
            yield f"The run {run.id} of {run.workflow} is still {run.state}."


def row_violations(runs, rows):
    """`rows` holds each output's rows, as pairs of a key and a number."""
    for (workflow, task), output in OUTPUTS.items():
        keys = {key for run in runs if run.workflow == workflow for key in run.green.get(task, ())}
        found = defaultdict(list)
        for key, number in rows.get(output, ()):
            found[key].append(number)
        for key in sorted(keys | found.keys()):
            wanted = list(range(ROWS)) if key in keys else []
            if sorted(found[key]) != wanted:
                yield f"{output} has {len(found[key])} rows of {key}, and not {len(wanted)}."


def alert_violations(runs, alerts):
    """Each run has one alert of its true ending. Repeats of it must share one key."""
    for run in runs:
        if run.state in _ENDINGS:
            titles = {f"{run.workflow} {ending}" for ending in _ENDINGS.values()}
            own = [one for one in alerts if one.title in titles and f"Run: {run.id}" in one.message]
            told = sorted(title for _, title in {(one.key, one.title) for one in own})
            if told != [f"{run.workflow} {_ENDINGS[run.state]}"]:
                yield f"The run {run.id} of {run.workflow} is {run.state}, with the alerts {told}."
