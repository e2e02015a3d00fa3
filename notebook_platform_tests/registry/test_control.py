from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from notebook_platform.base.errors import TaskError
from notebook_platform.registry.calls import child_parameters, refuse_cycles
from notebook_platform.registry.comparisons import compare
from notebook_platform.registry.loader import load_registry, load_workflow
from notebook_platform.registry.loops import gather_values, loop_items
from notebook_platform.registry.models.control import MAX_ITERATIONS, Comparison
from notebook_platform.registry.values import Argument


def errors(sandbox):
    files = load_registry(sandbox.project).files
    return {file.file.stem: [f"{e.message} {e.hint}" for e in file.errors] for file in files}


def calling(sandbox, name, *called, extra=""):
    tasks = [f"{{name: run_{other}, workflow: {other}}}" for other in called]
    sandbox.workflow(name, f"{extra}tasks: [{', '.join(tasks) or '{name: a, script: a.py}'}]")


@pytest.mark.parametrize(
    ("left", "op", "right", "expected"),
    [
        ("eu", "EQUAL_TO", "eu", True),
        ("12.0", "EQUAL_TO", "12", False),
        ("EU", "NOT_EQUAL", "eu", True),
        ("10", "GREATER_THAN", "9", True),
        ("12.0", "GREATER_THAN_OR_EQUAL", "12", True),
        (" -1e3 ", "LESS_THAN", ".5", True),
        ("9007199254740993", "LESS_THAN_OR_EQUAL", "9007199254740992", False),
    ],
)
def test_equality_compares_text_and_order_compares_numbers(left, op, right, expected):
    assert compare(left, Comparison(op), right) is expected


@pytest.mark.parametrize("text", ["", "null", "NaN", "inf", "1,5", "1_000", "2026-01-31"])
def test_what_is_not_a_number_has_no_order(text):
    with pytest.raises(ValueError, match="is not a number"):
        compare(text, Comparison.LESS_THAN, "1")


@settings(derandomize=True, database=None, deadline=None)
@given(*[st.integers() | st.floats(allow_nan=False, allow_infinity=False)] * 2)
def test_any_number_that_a_task_can_set_is_ordered_as_it_prints(left, right):
    expected = Decimal(repr(left)) > Decimal(repr(right))
    assert compare(repr(left), Comparison.GREATER_THAN, repr(right)) is expected


def test_conditions_take_symbols_names_and_unquoted_booleans(sandbox):
    sandbox.workflow(
        "w",
        """
        tasks:
          - {name: a, condition: {left: 007, op: ">=", right: 1.10}}
          - {name: b, condition: {left: True, op: not equal, right: "True"}}
        """,
    )
    tasks = load_workflow(sandbox.project, "w").tasks
    assert [str(task.condition) for task in tasks] == ["007 >= 1.10", "true != True"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("condition: {left: 1, op: EQUALS, right: 1}", 'Did you mean "EQUAL_TO"'),
        ("condition: {left: 1, op: LESS_THAN, right: many}", '"many" is not a number'),
        ('condition: {left: "{{tasks.x.values.n}}", op: "==", right: 1}', "does not exist"),
        ('condition: {left: 1, op: "==", right: 1}, for_each: [1]', "cannot loop"),
        ("script: a.py, for_each: 'a, b'", "is not a JSON list"),
        ("script: a.py, for_each: {inputs: {a: 1}}", "not a list"),
        ("script: a.py, for_each: ['{{input}}']", "only in a loop"),
        ("script: a.py, for_each: {inputs: [], concurrency: 0}", "greater than or equal to 1"),
        ("workflow: w", "w -> w"),
        ("workflow: ww", 'runs "ww", which is missing'),
    ],
)
def test_mistakes_in_control_flow_are_found_before_a_run(sandbox, keys, message):
    sandbox.workflow("w", f"tasks: [{{name: t, {keys}}}]")
    assert message in " ".join(errors(sandbox)["w"])


def test_a_cycle_of_calls_is_an_error_in_each_workflow_on_it(sandbox):
    for name, called in {"a": "b", "b": "c", "c": "a", "outside": "a"}.items():
        calling(sandbox, name, called)
    found = errors(sandbox)
    assert "a -> b -> c -> a" in found["a"][0]
    assert "c -> a -> b -> c" in found["c"][0]
    assert found["outside"] == []
    with pytest.raises(TaskError, match="a -> b -> c -> a"):
        refuse_cycles(sandbox.project, load_workflow(sandbox.project, "outside"))


def test_two_paths_to_one_workflow_are_no_cycle_unless_it_is_a_caller(sandbox):
    calling(sandbox, "top", "left", "right")
    calling(sandbox, "left", "bottom")
    calling(sandbox, "right", "bottom")
    calling(sandbox, "bottom")
    assert not any(errors(sandbox).values())
    top = load_workflow(sandbox.project, "top")
    refuse_cycles(sandbox.project, top)
    with pytest.raises(TaskError, match="cycle"):
        refuse_cycles(sandbox.project, top, callers=["bottom"])


def test_a_call_must_give_the_parameters_that_have_no_default(sandbox):
    calling(sandbox, "child", extra="parameters: {day: {type: date}}\n")
    calling(sandbox, "careless", "child")
    calling(sandbox, "careful", "child", extra="parameters: {day: 2026-01-01}\n")
    found = errors(sandbox)
    assert "needs a value for day" in found["careless"][0]
    assert found["careful"] == []


def test_a_child_gets_only_the_workflow_parameters_that_it_declares(sandbox):
    calling(sandbox, "child", extra="parameters: {region: eu}\n")
    child = load_workflow(sandbox.project, "child")
    arguments = {
        "region": Argument("us", "us"),
        "private": Argument("1", 1),
        "version": Argument("1.10", 1.1, own=True),
        "ids": Argument("[1]", [1], own=True),
    }
    given = {"region": "us", "version": "1.10", "ids": [1]}
    assert child_parameters(child, child, arguments) == given
    imported = child.model_copy(update={"conditions": "databricks"})
    assert child_parameters(imported, child, arguments) == given | {"private": "1"}


def test_items_come_from_a_list_or_its_json():
    assert loop_items(' [1, {"a": null}] ') == loop_items([1, {"a": None}]) == [1, {"a": None}]


@pytest.mark.parametrize("inputs", ["['a']", '"ab"', {"a": 1}, None, 3, "", "[" * 100_000])
def test_text_or_a_mapping_is_never_iterated(inputs):
    with pytest.raises(ValueError, match="is not a JSON list"):
        loop_items(inputs)


def test_a_list_past_the_limit_is_refused():
    with pytest.raises(ValueError, match="the limit is 10,000"):
        loop_items([0] * (MAX_ITERATIONS + 1))


def test_gathered_values_stay_aligned_with_the_items():
    assert gather_values([{"a": 1}, {}, {"a": 3, "b": 4}]) == {
        "a": [1, None, 3],
        "b": [None, None, 4],
    }


@pytest.mark.parametrize("alias", ["b", "same"])
def test_a_loops_alias_must_name_nothing_else(sandbox, alias):
    sandbox.workflow(
        "w",
        f"""
        tasks:
          - {{name: a, for_each: {{inputs: [1], alias: {alias}}}, sql: SELECT 1}}
          - {{name: b, for_each: {{inputs: [1], alias: same}}, sql: SELECT 1}}
        """,
    )
    assert f'The alias "{alias}" also names' in errors(sandbox)["w"][0]
