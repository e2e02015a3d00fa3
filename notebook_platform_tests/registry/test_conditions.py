from itertools import product

import pytest

from notebook_platform.base.errors import ErrorCode, NbpError
from notebook_platform.registry.conditions import decide, rules_of
from notebook_platform.registry.models.conditions import RunIf
from notebook_platform.registry.models.workflow import Workflow
from notebook_platform.registry.simulation import explain
from notebook_platform.registry.states import TaskState

# One letter for each upstream: Success, Failed, Upstream failed, eXcluded, Canceled, Pending, Running.
STATES = {
    "S": TaskState.SUCCESS,
    "F": TaskState.FAILED,
    "U": TaskState.UPSTREAM_FAILED,
    "X": TaskState.EXCLUDED,
    "C": TaskState.CANCELED,
    "P": TaskState.PENDING,
    "R": TaskState.RUNNING,
}
RUN, WAIT = TaskState.RUNNING, TaskState.PENDING
EX, UF = TaskState.EXCLUDED, TaskState.UPSTREAM_FAILED

# Each rule's verdict for every set of outcomes that can be present among finished upstreams.
MIXES = ("S", "F", "X", "FS", "SX", "FX", "FSX")
NATIVE = {
    "ALL_SUCCESS": (RUN, UF, EX, UF, EX, EX, EX),
    "ALL_FAILED": (EX, RUN, EX, EX, EX, EX, EX),
    "ALL_DONE": (RUN, RUN, RUN, RUN, RUN, RUN, RUN),
    "ALL_DONE_AT_LEAST_ONE_SUCCESS": (RUN, EX, EX, RUN, RUN, EX, RUN),
    "ALL_DONE_AT_LEAST_ONE_FAILED": (EX, RUN, EX, RUN, EX, RUN, RUN),
    "ALL_SKIPPED": (EX, EX, RUN, EX, EX, EX, EX),
    "NONE_FAILED": (RUN, UF, RUN, UF, RUN, UF, UF),
    "ALL_DONE_NONE_FAILED_AT_LEAST_ONE_SUCCESS": (RUN, EX, EX, EX, RUN, EX, EX),
    "NONE_SKIPPED": (RUN, RUN, EX, RUN, EX, EX, EX),
    "ONE_FAILED": (EX, RUN, EX, RUN, EX, RUN, RUN),
    "ONE_SUCCESS": (RUN, EX, EX, RUN, RUN, EX, RUN),
    "ONE_DONE": (RUN, RUN, RUN, RUN, RUN, RUN, RUN),
}
STARTS_EARLY_ON = {"ONE_FAILED": "F", "ONE_SUCCESS": "S", "ONE_DONE": "SFX"}
DATABRICKS = {
    "ALL_SUCCESS": (RUN, UF, EX, UF, RUN, UF, UF),
    "AT_LEAST_ONE_SUCCESS": (RUN, UF, EX, RUN, RUN, RUN, RUN),
    "NONE_FAILED": (RUN, UF, EX, UF, RUN, UF, UF),
    "ALL_DONE": (RUN, RUN, EX, RUN, RUN, RUN, RUN),
    "AT_LEAST_ONE_FAILED": (EX, RUN, EX, RUN, EX, RUN, RUN),
    "ALL_FAILED": (EX, RUN, EX, EX, EX, EX, EX),
}
TABLES = {"native": NATIVE, "databricks": DATABRICKS}


def upstreams(letters):
    return {name: STATES[letter] for name, letter in zip("abc", letters, strict=True)}


@pytest.mark.parametrize("dialect", TABLES)
def test_the_tables_here_cover_every_rule(dialect):
    assert set(TABLES[dialect]) == set(rules_of(dialect))


@pytest.mark.parametrize(
    ("dialect", "rule"), [(dialect, rule) for dialect in TABLES for rule in TABLES[dialect]]
)
def test_every_combination_of_three_upstreams(dialect, rule):
    for letters in product(STATES, repeat=3):
        present = set("".join(letters).translate(str.maketrans("UCR", "FFP")))
        if "P" in present:
            expected = RUN if present & set(STARTS_EARLY_ON.get(rule, "")) else WAIT
        else:
            expected = TABLES[dialect][rule][MIXES.index("".join(sorted(present)))]
        decision = decide(RunIf(rule=rule), upstreams(letters), dialect)
        assert decision.state is expected, letters
        assert (decision.error_code is ErrorCode.CONDITIONS_NOT_MET) == (expected is EX)


@pytest.mark.parametrize(("mode", "combine"), [("any", any), ("all", all)])
def test_the_advanced_mode_on_every_combination(mode, combine):
    run_if = RunIf(**{mode: {"a": ["FAILED"], "b": ["success", "EXCLUDED"]}})
    for letters in product(STATES, repeat=3):
        is_met = combine([letters[0] in "FC", letters[1] in "SX"])
        expected = WAIT if set(letters) & set("PR") else RUN if is_met else EX
        assert decide(run_if, upstreams(letters)).state is expected, letters


def test_the_reason_names_the_rule_and_the_upstreams():
    decision = decide(RunIf(rule="ALL_SUCCESS"), upstreams("SFS"))
    assert decision.reason == (
        "ALL_SUCCESS needs every upstream to succeed: b is FAILED, a is SUCCESS, c is SUCCESS"
    )


def workflow(*tasks, **keys):
    listed = [task if "condition" in task else {"notebook": "n", **task} for task in tasks]
    return Workflow.model_validate({"name": "w", "tasks": listed, **keys})


def ends(flow, **assumed):
    return {name: decision.state for name, decision in explain(flow, assumed).items()}


BRANCH = {"name": "big", "condition": {"left": "1", "op": "==", "right": "1"}}


def test_explain_follows_an_assumed_failure():
    flow = workflow(
        {"name": "a"},
        {"name": "b", "depends_on": "a"},
        {"name": "page", "depends_on": "b", "run_if": "one_failed"},
    )
    assert ends(flow) == {"a": "SUCCESS", "b": "SUCCESS", "page": EX}
    assert ends(flow, a="failed") == {"a": "FAILED", "b": UF, "page": "SUCCESS"}


@pytest.mark.parametrize("dialect", TABLES)
def test_the_untaken_side_is_excluded_even_beside_a_success(dialect):
    flow = workflow(
        BRANCH,
        {"name": "other"},
        {"name": "yes", "depends_on": [{"task": "big", "outcome": True}, "other"]},
        {"name": "no", "depends_on": [{"task": "big", "outcome": False}, "other"]},
        conditions=dialect,
    )
    assert (ends(flow)["yes"], ends(flow)["no"]) == ("SUCCESS", EX)
    assert (ends(flow, big="false")["yes"], ends(flow, big="false")["no"]) == (EX, "SUCCESS")
    assert ends(flow, big="FAILED")["no"] is UF


@pytest.mark.parametrize(
    ("rule", "alone", "beside_a_success"),
    [
        ("ALL_SUCCESS", EX, EX),
        ("AT_LEAST_ONE_SUCCESS", EX, "SUCCESS"),
        ("NONE_FAILED", EX, "SUCCESS"),
        ("ALL_DONE", "SUCCESS", "SUCCESS"),
        ("ALL_FAILED", EX, EX),
    ],
)
def test_a_disabled_upstream_under_databricks_rules(rule, alone, beside_a_success):
    flow = workflow(
        {"name": "off", "disabled": True},
        {"name": "on"},
        {"name": "alone", "depends_on": "off", "run_if": rule},
        {"name": "beside", "depends_on": ["off", "on"], "run_if": rule},
        conditions="databricks",
    )
    assert ends(flow) == {"off": EX, "on": "SUCCESS", "alone": alone, "beside": beside_a_success}


def test_explain_refuses_an_unknown_task_or_state():
    flow = workflow({"name": "load"})
    with pytest.raises(NbpError, match='Did you mean "load"'):
        explain(flow, {"laod": "FAILED"})
    with pytest.raises(NbpError, match='Did you mean "FAILED"'):
        explain(flow, {"load": "FAIL"})
