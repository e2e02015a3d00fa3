from itertools import count

import pytest

from notebook_platform.registry.models.schedules import Trigger
from notebook_platform.registry.trigger_rounds import Rounds, UpstreamResult

STATES = {"+": "SUCCESS", "-": "FAILED", "x": "EXCLUDED"}
LETTERS = {"RUNNING": "R", "PENDING": ".", "EXCLUDED": "X", "UPSTREAM_FAILED": "X"}


def decisions(run_if, events, after=("a", "b")):
    """An event is an upstream, how it ended, and optionally /group or !the event it repairs."""
    trigger, rounds, letters = Trigger(after=after, run_if=run_if), Rounds(), ""
    for number, event in zip(count(), events.split(), strict=False):
        source = event.partition("!")[2] or str(number)
        result = {event[0]: UpstreamResult(state=STATES[event[1]], source=source)}
        decision, _ = rounds.add(trigger.run_if, after, event.partition("/")[2], result)
        letters += LETTERS[decision.state]
        rounds = Rounds.model_validate_json(rounds.model_dump_json())
    return letters


@pytest.mark.parametrize(
    ("run_if", "events", "expected"),
    [
        ("ALL_SUCCESS", "a+ b+ b+ a+", ".R.R"),
        ("ALL_SUCCESS", "a- a+ a+ b+", "...R"),
        ("ALL_SUCCESS", "a+ a- b+", "..X"),
        ("ALL_SUCCESS", "a- b+ a+ b+", ".X.R"),
        ("ALL_SUCCESS", "a- b+ a+!0 b+ a+", ".XR.R"),
        ("ALL_SUCCESS", "a- b- a+!0 b+!1", ".XXR"),
        ("ALL_SUCCESS", "a+/1 a+/2 b+/2 b+/1", "..RR"),
        ("ALL_FAILED", "a- b- a- b+", ".R.X"),
        ("ALL_DONE", "a- bx", ".R"),
        ("ALL_DONE_AT_LEAST_ONE_SUCCESS", "a- b+ a- b-", ".R.X"),
        ("ALL_DONE_AT_LEAST_ONE_FAILED", "a- b+ a+ b+", ".R.X"),
        ("ALL_SKIPPED", "ax bx ax b+", ".R.X"),
        ("NONE_FAILED", "ax b+ a- b+", ".R.X"),
        ("ALL_DONE_NONE_FAILED_AT_LEAST_ONE_SUCCESS", "ax b+ ax bx", ".R.X"),
        ("NONE_SKIPPED", "a- b+ ax b+", ".R.X"),
        ("ONE_FAILED", "a- b- a+ b+ a+ b-", "RR.X.R"),
        ("ONE_SUCCESS", "a+ a+ b- a-", "RR.X"),
        ("ONE_DONE", "a- bx", "RR"),
        ({"any": {"a": ["FAILED"], "b": ["EXCLUDED"]}}, "a+ bx a+ b+", ".R.X"),
        ({"all": {"a": ["FAILED"]}}, "a- a+", "RX"),
    ],
)
def test_each_round_is_decided_once(run_if, events, expected):
    assert decisions(run_if, events) == expected
