"""No task of any type leaves a secret in anything that the platform keeps or prints."""

import json
import traceback
from pathlib import Path

import dagster as dg
import pytest

from notebook_platform.dagster_compat.runs import report_for_step
from notebook_platform.execution.redaction import Redactor
from notebook_platform.orchestration.automation import triggers
from notebook_platform.orchestration.state.records import as_record
from notebook_platform.orchestration.state.redacted_events import redact_stored_events
from notebook_platform.registry.loader import load_workflow
from notebook_platform.registry.task_types import TASK_TYPES

KEY, PASSWORD, STORAGE_KEY = "Zq7/k3y+Wv9xTail", "Pw4rd-in-the-url", "St0rage-key-value"
ENV = {"KEY": KEY, "URL": f"postgresql://etl:{PASSWORD}@db.example/sales", "STORAGE": STORAGE_KEY}
TASKS = """
tasks:
  - name: write
    script: write.py
    outputs: [{name: Audit, checks: [{expect: "n > 1", severity: warn}]}]
  - {name: notebook, notebook: read.ipynb, inputs: [Audit], depends_on: [write]}
  - {name: ingest, ingest: {files: landing}, outputs: [Requests]}
  - {name: ingest_error, ingest: {files: ragged.csv}, outputs: [Never]}
  - {name: ray, ray: tool.py}
  - {name: wheel, wheel: {package: ./tool, entry_point: main}, env: {PIP_NO_INDEX: "1"}}
  - {name: exit, notebook: exit.ipynb}
  - {name: sql, sql: FROM audit, depends_on: [write]}
  - {name: sql_error, sql: "SELECT request::INT FROM audit", depends_on: [write]}
  - {name: user, sql: "SELECT 'analytics_daily' AS name"}
  - {name: loop, sql: FROM audit, for_each: [1], depends_on: [write]}
  - {name: child, workflow: child, depends_on: [write]}
  - {name: cell, sql: "SELECT {{tasks.sql.output.first_row.request}}", depends_on: [sql]}
  - {name: rows, sql: SELECT 1, for_each: "{{tasks.sql.output.rows}}", depends_on: [sql]}
  - name: other_cell
    condition: {left: "{{tasks.sql.output.first_row.n}}", op: EQUAL_TO, right: "1"}
    depends_on: [sql]
  - name: looped_cell
    sql: "SELECT {{tasks.loop.output.iterations.0.output.first_row.request}}"
    depends_on: [loop]
"""


@pytest.fixture(scope="module")
def ran(module_sandbox):
    box = module_sandbox
    box.write(
        "platform.yaml",
        """
        secrets:
          db: {key: {env: KEY}, url: {env: URL}, word: notebook, pin: '4711', user: analytics}
        environments:
          default: {default: true}
          cloud: {storage: "s3://bucket/x", storage_options: {secret: {env: STORAGE}}}
        """,
    )
    box.write("request.txt", request := " ".join((KEY, PASSWORD, STORAGE_KEY)))
    box.write("landing/a.csv", f"n,request\n1,{request}\n")
    box.write("ragged.csv", f"n,request\n1,a\n2,{request},b\n")
    leak = "def main():\n    raise KeyError(open('request.txt').read())\n"
    box.write("tool.py", f"{leak}main()")
    box.write("tool/src/tool/__init__.py", leak)
    box.write(
        "tool/pyproject.toml",
        """
        project = {name = "tool", version = "1"}
        build-system = {requires = ["uv_build"], build-backend = "uv_build"}
        """,
    )
    box.write(
        "write.py",
        """
        import os
        request = open("request.txt").read()
        print(request)
        open(os.environ["NBP_location"] + "/a.csv", "w").write(f"n,request\\n1,{request}\\n")
        """,
    )
    box.notebook(
        "read.ipynb",
        "text = open(f'{input_audit}/a.csv').read()\ndbutils.jobs.taskValues.set('text', text)",
        "dbutils.jobs.taskValues.set('pin', {dbutils.secrets.get('db', 'pin'): 1})",
        "print(text)\nraise KeyError(text)",
    )
    box.notebook("exit.ipynb", "dbutils.notebook.exit(dbutils.secrets.get('db', 'key'))")
    box.workflow("child", 'tasks: [{name: t, sql: "SELECT error(request) FROM audit"}]')
    box.workflow("w", TASKS)
    return box.nbp("run", "w", "--json", code=1, env=ENV)


@pytest.fixture(scope="module")
def tasks(ran):
    return json.loads(ran.stdout)["tasks"]


def test_no_secret_is_kept_or_printed(ran, module_sandbox):
    box, run_id = module_sandbox, json.loads(ran.stdout)["run_id"]
    said = {"run": ran.stdout + ran.stderr, "logs": box.nbp("logs", run_id).stdout}
    box.nbp("report", run_id, "-o", "page.html")
    said["report"] = (box.root / "page.html").read_text()
    assert all("[REDACTED] [REDACTED] [REDACTED]" in text for text in said.values())
    for file in filter(Path.is_file, box.project.state.rglob("*")):
        place = file.relative_to(box.project.state)
        if place.parts[:3:2] != ("outputs", "data") and "inputs" not in place.parts:
            said[str(place)] = file.read_bytes().decode("latin-1")
    assert any(place.endswith(".db") for place in said)
    parts = ("Zq7", "Wv9xTail", PASSWORD[:8], STORAGE_KEY[:8])
    assert [place for place, text in said.items() if any(part in text for part in parts)] == []


def test_the_run_has_every_type_of_task(tasks, module_sandbox):
    assert all("[REDACTED]" in tasks[name]["message"] for name in ("ingest_error", "ray", "wheel"))
    workflow = load_workflow(module_sandbox.project, "w")
    assert {type(task.spec) for task in workflow.tasks} == set(TASK_TYPES)


def test_what_was_redacted_is_not_handed_on_as_a_value(tasks):
    for name in ("cell", "rows", "looped_cell"):
        assert tasks[name]["error_code"] == "InvalidReference"
        assert "held a secret" in tasks[name]["message"]
    assert tasks["other_cell"]["output"] == {"outcome": True}
    assert sorted(tasks["notebook"]["redacted_values"]) == ["pin", "text"]
    assert tasks["notebook"]["values"]["pin"] == {"[REDACTED]": 1}
    assert tasks["exit"]["exit_value"] == "[REDACTED]"


def test_a_secret_that_is_a_plain_word_leaves_names_and_paths_alone(tasks):
    assert Path(tasks["notebook"]["notebook"]).is_file()
    assert Path(tasks["loop"]["output"]["iterations"][0]["notebook"]).is_file()


def test_a_users_name_that_the_task_was_not_given_stays_in_its_result(tasks):
    assert tasks["user"]["output"]["first_row"] == {"name": "analytics_daily"}


def test_the_address_of_an_output_stays_whatever_its_name():
    record = as_record({"outputs": {"data": "/srv/warehouse/.nbp/outputs/data"}})
    with dg.instance_for_test() as instance:
        redact_stored_events(instance, Redactor(["warehouse"]))
        run = instance.add_run(dg.DagsterRun("job"))
        report_for_step(instance, run, "step", "Done.", {"record": record})
        [entry] = instance.all_logs(run.run_id)
    assert entry.dagster_event.engine_event_data.metadata["record"] == record


def test_whatever_is_stored_through_the_instance_is_redacted():
    with dg.instance_for_test() as instance:
        redact_stored_events(instance, Redactor([KEY]))
        run = instance.add_run(dg.DagsterRun("job"))
        table = dg.MetadataValue.table(
            [dg.TableRecord({KEY: KEY})], dg.TableSchema([dg.TableColumn(KEY)])
        )
        metadata = {
            "text": KEY,
            "url": dg.MetadataValue.url(f"https://example.com/?key={KEY}"),
            "markdown": dg.MetadataValue.md(KEY),
            "json": {"a": [KEY]},
            "table": table,
            "record": as_record({"result": {"message": KEY, "traceback": KEY}}),
        }
        report_for_step(instance, run, "step", f"It was {KEY}.", metadata)
        [entry] = instance.all_logs(run.run_id)
    assert entry.message == "It was [REDACTED]."
    assert "Wv9xTail" not in dg.serialize_value(entry)


def test_a_triggers_error_holds_no_secret(sandbox, monkeypatch):
    def refuse(evaluation):
        raise PermissionError(f"403 for https://store.example/landing?sig={KEY}")

    monkeypatch.setattr(triggers, "_watch", refuse)
    sandbox.write("platform.yaml", f"secrets: {{store: {{signature: '{KEY}'}}}}")
    sandbox.workflow("w", "triggers: {file_arrival: landing}\ntasks: [{name: a, sql: SELECT 1}]")
    [sensor] = triggers.build_sensors(sandbox.project, load_workflow(sandbox.project, "w"))
    with dg.instance_for_test() as instance, pytest.raises(Exception, match="403 for") as raised:
        sensor(dg.build_sensor_context(instance=instance))
    assert "Wv9xTail" not in "".join(traceback.format_exception(raised.value))
