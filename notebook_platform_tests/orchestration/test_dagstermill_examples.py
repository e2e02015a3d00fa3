"""Runs dagstermill's example notebooks as installed, wired as its examples/repository.py does."""

import json
from importlib.util import find_spec
from pathlib import Path

import nbformat
import pytest

from notebook_platform.orchestration.state.instance import open_instance

EXAMPLES = Path(find_spec("dagstermill").origin).parent / "examples" / "notebooks"
DOWNLOAD_DATA = {"clean_data", "tutorial_LR", "tutorial_RF"}
NAMES = sorted({file.stem for file in EXAMPLES.glob("*.ipynb")} - DOWNLOAD_DATA)
WIRING = {
    "add_two_numbers": {"parameters": {"a": 1, "b": 2}},
    "add_two_numbers_no_yield": {"parameters": {"a": 1, "b": 2}},
    "mult_two_numbers": {
        "depends_on": ["add_two_numbers"],
        "parameters": {"a": "{{tasks.add_two_numbers.values.result}}", "b": 2},
    },
    "hello_world_config": {"config": {"greeting": "hello"}},
    "hello_world_config_struct": {"config": {"greeting": "hello"}},
    "print_dagstermill_context_op_config": {"config": {"farewell": "goodbye"}},
    "reimport": {"parameters": {"l": [1, 2, 3]}},
    "yield_something": {"parameters": {"obj": "hello"}},
}
RESULTS = {
    "add_two_numbers": 3,
    "mult_two_numbers": 6,
    "hello_world_config": "hello",
    "hello_world_config_struct": "hello",
    "hello_world_explicit_yield": "A result",
    "hello_world_output": "hello, world",
    "reimport": 6,
    "yield_3": 3,
    "yield_something": "hello",
}
FAILURES = {
    "error_notebook": ("cell 2: Exception: Someone set up us the bomb", 1),
    "hello_world_resource_with_exception": ("cell 5: Exception", 1),
    "raise_failure": ("bad bad notebook", 1),
    "raise_retry": ("pass it to dagstermill.yield_event", 1),
    "yield_failure": ("bad bad notebook", 1),
    "yield_retry": ("asked for a retry", 2),
}


@pytest.fixture(scope="module")
def run(module_sandbox):
    tasks = [
        {"name": name, "notebook": str(EXAMPLES / f"{name}.ipynb"), **WIRING.get(name, {})}
        for name in NAMES
    ]
    module_sandbox.workflow("w", json.dumps({"tasks": tasks}))
    for name in NAMES:
        assert not any("://" in cell.source for cell in _read(EXAMPLES / f"{name}.ipynb").cells)
    installed = sorted(EXAMPLES.iterdir())
    yield module_sandbox.json("run", "w", code=1)
    assert sorted(EXAMPLES.iterdir()) == installed


@pytest.fixture(scope="module")
def entries(run, module_sandbox):
    with open_instance(module_sandbox.project) as instance:
        return instance.all_logs(run["run_id"])


def _read(path):
    return nbformat.read(path, as_version=4)


def _last_output(run, name):
    return _read(run["tasks"][name]["notebook"]).cells[-1].outputs[-1]


@pytest.mark.parametrize("name", NAMES)
def test_an_example_ends_as_it_is_meant_to(run, name):
    task = run["tasks"][name]
    message, attempts = FAILURES.get(name, ("", 1))
    assert task["error_code"] == ("NotebookError" if message else None), task["message"]
    assert message in (task["message"] or "")
    assert task["attempts"] == attempts
    if name != "yield_obj":
        assert task["values"] == ({"result": RESULTS[name]} if name in RESULTS else {})
    executed = _read(task["notebook"])
    nbformat.validate(executed)
    assert "__dm_" not in json.dumps(executed)


def test_an_object_comes_back_whole(run, module_sandbox):
    # Loading it imports dagstermill, which would change papermill for the other tests.
    program = "import pickle, sys; print(pickle.load(open(sys.argv[1], 'rb')))"
    file = run["tasks"]["yield_obj"]["values"]["result"]
    assert module_sandbox.call("python", "-c", program, file).stdout == "BasicTest: 3\n"


def test_what_they_show_is_in_the_executed_notebook(run):
    assert _last_output(run, "hello_world").text == "hello\n"
    config = _last_output(run, "print_dagstermill_context_op_config")
    assert config.text == "{'farewell': 'goodbye'}\n"
    assert _last_output(run, "hello_world_resource").data["text/plain"] == "['Hello, notebook!']"


def test_their_logs_reach_the_run(entries):
    logged = {(entry.step_key, entry.user_message) for entry in entries}
    assert ("w__hello_logging", "Hello, there!") in logged
    assert ("w__hello_world_resource", "Test logging information") in logged
    assert ("w__hello_world_resource_with_exception", "Test logging information") in logged


def test_a_missing_kernel_is_replaced_and_the_run_says_so(entries):
    said = [entry.user_message for entry in entries if entry.step_key == "w__bad_kernel"]
    assert any('names the kernel "bad_kernel"' in message for message in said)


def test_their_events_reach_the_run(entries):
    events = [entry.dagster_event for entry in entries if entry.dagster_event]
    yielded = {
        (event.step_key, event.asset_key.to_user_string())
        for event in events
        if event.is_step_materialization and event.asset_key.path[0] != "w"
    }
    assert yielded == {
        ("w__hello_world_explicit_yield", "path/to/file"),
        ("w__yield_event", "my_asset"),
        ("w__yield_materialization", "notebook_yielded_asset"),
    }
    expectations = [event.step_key for event in events if event.is_expectation_result]
    assert expectations == ["w__hello_world_explicit_yield"]
