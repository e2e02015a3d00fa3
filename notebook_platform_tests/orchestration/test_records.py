"""Users' data comes back from Dagster's storage as it went in."""

import json
import re

import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st

from notebook_platform.definitions import load_definitions
from notebook_platform.orchestration.state.records import survives_launchpad
from notebook_platform.registry.scalars import Plain

ODD = {"zed": 9, "amy": {"__class__": "Model"}, "bob": {"__set__": [1, 1]}, "$json": "1"}
SECRET = "hunter2-" * 20


@pytest.fixture(scope="module")
def run(module_sandbox):
    box = module_sandbox
    box.write("platform.yaml", f"secrets: {{s: {{long: {SECRET}, pin: '4711'}}}}")
    box.notebook("set.ipynb", "dbutils.jobs.taskValues.set('odd', odd)")
    box.notebook("get.ipynb", "import json; dbutils.notebook.exit(json.dumps(seen))")
    box.notebook(
        "spill.ipynb",
        """
        long, pin = (dbutils.secrets.get("s", key) for key in ("long", "pin"))
        open(f"{location}/a.csv", "w").write(f"a,b\\n{long},{pin}\\n")
        """,
    )
    box.workflow(
        "w",
        """
        parameters: {odd: {type: json}}
        tasks:
          - {name: set, notebook: set.ipynb}
          - {name: loop, notebook: set.ipynb, for_each: [1]}
          - {name: rows, sql: "SELECT 1 AS zip, 2 AS __class__", outputs: Rows}
          - {name: spill, notebook: spill.ipynb, outputs: Spilled}
          - name: get
            notebook: get.ipynb
            depends_on: [set, loop, rows]
            parameters:
              seen: ["{{tasks.set.values.odd}}", "{{tasks.loop.values.odd.0}}", "{{tasks.rows.output.first_row}}"]
        """,
    )
    return box.json("run", "w", "-p", f"odd={json.dumps(ODD)}")


def test_values_keep_their_keys_and_their_order(run, module_sandbox):
    assert run["tasks"]["get"]["exit_value"] == json.dumps([ODD, ODD, {"zip": 1, "__class__": 2}])
    assert module_sandbox.json("runs", "show", run["run_id"])["tasks"] == run["tasks"]


def test_a_refusal_that_quotes_a_value_shows_no_secret(sandbox):
    sandbox.write("platform.yaml", f"secrets: {{s: {{long: {SECRET}}}}}")
    code = 'open(f"{location}/a.csv", "w").write("id\\n" + 2 * (dbutils.secrets.get("s", "long") + "\\n"))'
    sandbox.notebook("twice.ipynb", code)
    output = "{name: Users, mode: merge, key: id}"
    sandbox.workflow("w", f"tasks: [{{name: t, notebook: twice.ipynb, outputs: {output}}}]")
    message = sandbox.json("run", "w", code=1)["tasks"]["t"]["message"]
    assert "2 rows share" in message
    assert "[REDACTED]" in message
    assert "hunter2" not in message


def test_an_outputs_preview_shows_no_secret(run, module_sandbox):
    files = (module_sandbox.project.state / "dagster").rglob("*.db*")
    stored = b"".join(file.read_bytes() for file in files)
    assert b'{"a": "[REDACTED]", "b": "[REDACTED]"}' in stored
    assert SECRET[:16].encode() not in stored


def test_no_task_computes_with_a_value_that_was_redacted(sandbox):
    sandbox.write("platform.yaml", "secrets: {s: {user: sales}}")
    sandbox.notebook(
        "set.ipynb",
        "dbutils.secrets.get('s', 'user')",
        "for key in ('sales.orders', 'sales_2026'): dbutils.jobs.taskValues.set(key[-4:], key)",
    )
    sandbox.notebook("get.ipynb", "dbutils.jobs.taskValues.get('set', 'ders', 'a default')")
    sandbox.workflow(
        "w",
        """
        tasks:
          - {name: set, notebook: set.ipynb}
          - {name: get, notebook: get.ipynb, depends_on: set}
          - {name: refer, sql: "SELECT {{tasks.set.values.ders}}", depends_on: set}
          - {name: whole, sql: "SELECT {{tasks.set.values.2026}} AS t", depends_on: set}
        """,
    )
    tasks = sandbox.json("run", "w", code=1)["tasks"]
    assert all("held a secret" in tasks[name]["message"] for name in ("get", "refer"))
    assert tasks["whole"]["output"]["rows"] == [{"t": "sales_2026"}]


def test_the_launchpad_is_not_filled_with_defaults_that_it_would_alter(sandbox):
    sandbox.workflow(
        "w",
        """
        parameters: {country: "NO", at: "12:30", big: 9007199254740993, zip: "00123", rank: {b: 1, a: 2}}
        tasks: [{name: t, sql: SELECT $country AS country}]
        """,
    )
    job = load_definitions(sandbox.root).resolve_job_def("w")
    resources = job.run_config_schema.config_type.fields["resources"].config_type.fields
    assert resources["w_settings"].default_value["config"]["parameters"] == {"zip": "00123"}
    assert sandbox.json("run", "w")["tasks"]["t"]["output"]["rows"] == [{"country": "NO"}]


@settings(derandomize=True, max_examples=300, deadline=None)
@given(st.text("0189._:e", min_size=1, max_size=5))
@example("1e3")
@example("1_000")
def test_text_that_the_two_versions_of_yaml_read_differently_is_known(text):
    is_text_to_the_server = yaml.resolver.Resolver().resolve(yaml.ScalarNode, text, (True, False))
    is_text_to_the_browser = isinstance(Plain(re.sub(r"^0+(?=\d)", "", text)).guess(), str)
    if is_text_to_the_browser and not is_text_to_the_server.endswith(":str"):
        assert not survives_launchpad(text)
    if not isinstance(Plain(text).guess(), str) and is_text_to_the_server.endswith(":str"):
        assert not survives_launchpad(text)
