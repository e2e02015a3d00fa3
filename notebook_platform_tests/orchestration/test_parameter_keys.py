import json

import dagster as dg
import pytest

from notebook_platform.orchestration.context.run_config import run_config, settings_of
from notebook_platform.registry.document import Document
from notebook_platform.registry.models.workflow import Workflow
from notebook_platform.registry.references import resolve
from notebook_platform.registry.values import untyped_argument
from notebook_platform.service import Platform
from notebook_platform_tests.projects import parameters


def from_yaml(text):
    return Document("w.yaml", text).data


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("{2: a, 0.5: b, false: c, x: [{1: d}]}", {2: "a", 0.5: "b", False: "c", "x": [{1: "d"}]}),
        ("{'1': a, no: b, 2026-01-31: c}", {"1": "a", "no": "b", "2026-01-31": "c"}),
        ("{3.9: a, 3.10: b}", {"3.9": "a", "3.10": "b"}),
        ("{007: a, 100: b}", {"007": "a", "100": "b"}),
        ("{1: a, true: b}", {"1": "a", "true": "b"}),
        ("{$pairs: [[1, 2]]}", {"$pairs": [[1, 2]]}),
    ],
)
def test_keys_keep_their_yaml_types_through_stored_run_config(text, value):
    assert repr(untyped_argument(from_yaml(text)).value) == repr(value)
    workflow = Workflow.model_validate(
        from_yaml("{name: w, parameters: {a: {type: json}}, tasks: [{name: t, script: t.py}]}")
    )
    config = json.dumps(run_config(workflow, dict.fromkeys("ab", from_yaml(text))), sort_keys=True)
    found = settings_of(dg.DagsterRun("w", run_config=json.loads(config)), "w")
    assert repr([found["parameters"]["a"], found["notebook_parameters"]["b"]]) == repr([value] * 2)


def test_reference_reaches_a_number_key():
    scope = {"job": {"parameters": {"rates": untyped_argument(from_yaml("{1: 0.5}"))}}}
    assert resolve("{{job.parameters.rates.1}}", scope).value == 0.5


def test_number_keys_reach_a_notebook_from_the_registry_and_from_a_launch(sandbox):
    sandbox.workflow(
        "w",
        """
        parameters: {kept: {1: a, b: c}, given: {1: a}}
        tasks:
          - {name: t, notebook: n.ipynb, parameters: {own: {1: 0.5}, texts: {1: 2}}}
          - {name: s, sql: {query: "select :kept"}}
        """,
    )
    sandbox.notebook(
        "n.ipynb",
        parameters("loose = {1: 0}\ntexts = {'a': 0}\nfirst = loose.get(3)"),
        "dbutils.jobs.taskValues.set('seen', repr([kept, given, own, texts, first]))",
    )
    run = sandbox.json("run", "w", "-p", 'given={"2": 0}', "-p", 'loose={"3": 4}')
    expected = [{1: "a", "b": "c"}, {2: 0}, {1: 0.5}, {"1": 2}, 4]
    assert run["tasks"]["t"]["values"]["seen"] == repr(expected)


def test_a_repair_keeps_number_keys_that_no_default_shows(sandbox):
    workflow = "parameters: {rates: {type: json}}\ntasks: [{name: t, notebook: n.ipynb}]"
    sandbox.workflow("w", workflow)
    sandbox.notebook("n.ipynb", "1 / 0")
    failed = Platform(sandbox.root).runs.start("w", {"rates": {1: 0.5}})
    sandbox.notebook("n.ipynb", "dbutils.notebook.exit(repr(rates))")
    assert sandbox.json("repair", failed.run_id)["tasks"]["t"]["exit_value"] == "{1: 0.5}"
