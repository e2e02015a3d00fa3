"""A notebook task's asset has its executed notebook as its value, as dagstermill's assets do."""

import json
import shutil
from pathlib import Path

import dagster as dg
import pytest

from notebook_platform.orchestration.defs.jobs import build_job
from notebook_platform.orchestration.state.instance import open_instance

TEAM = """
import json, pathlib
import dagster as dg
from notebook_platform.definitions import load_definitions

def printed(notebook):
    return json.loads(notebook)["cells"][-1]["outputs"][0]["text"].strip()

@dg.asset(ins={"notebook": dg.AssetIn(["w", "a"])})
def reader(notebook: bytes):
    pathlib.Path("read.json").write_text(json.dumps(printed(notebook)))

@dg.asset(ins={"notebooks": dg.AssetIn(["daily", "a"])})
def all_days(notebooks):
    days = {day: printed(notebook) for day, notebook in notebooks.items()}
    pathlib.Path("read.json").write_text(json.dumps(days))

defs = dg.Definitions.merge(dg.Definitions([reader, all_days]), load_definitions("."))
"""


@pytest.fixture
def box(sandbox):
    sandbox.write("platform.yaml", "secrets: {db: {key: s3cr3t-value}}")
    sandbox.write("team.py", TEAM)
    sandbox.write("word", "first")
    sandbox.notebook("a.ipynb", "print(open('word').read(), dbutils.secrets.get('db', 'key'))")
    sandbox.workflow("w", "tasks: [{name: a, notebook: a.ipynb}]")
    sandbox.notebook("day.ipynb", "print(dbutils.widgets.get('day'))")
    sandbox.workflow(
        "daily",
        """
        window: {every: day, start: 2026-01-01, end: 2026-01-02}
        tasks: [{name: a, notebook: day.ipynb, parameters: {day: "{{backfill.iso_date}}"}}]
        """,
    )
    return sandbox


def materialize(box, selection, code=0):
    arguments = ("asset", "materialize", "-f", "team.py", "--select", selection)
    env = {"DAGSTER_HOME": str(box.project.state / "dagster")}
    done = box.call("dagster", *arguments, env=env, code=code)
    return done.stderr if code else json.loads((box.root / "read.json").read_text())


def test_each_run_keeps_its_notebook_and_a_teams_asset_loads_the_right_one(box):
    first = box.json("run", "w")
    file = Path(first["tasks"]["a"]["notebook"])
    content = file.read_bytes()
    with open_instance(box.project) as instance:
        entries = instance.all_logs(first["run_id"], dg.DagsterEventType.HANDLED_OUTPUT)
        event = instance.get_latest_materialization_event(dg.AssetKey(["w", "a"]))
    preview = dg.MetadataValue.notebook(str(file))
    assert [entry.dagster_event.event_specific_data.metadata for entry in entries] == [
        {"Notebook file": preview}
    ]
    assert event.asset_materialization.metadata["Notebook file"] == preview
    assert event.asset_materialization.metadata["Executed notebook"].url.startswith("/notebook?")

    box.write("word", "second")
    assert materialize(box, "reader") == "first [REDACTED]"
    assert materialize(box, "w/a,reader") == "second [REDACTED]"
    assert file.read_bytes() == content

    # The first run's notebook must not stand in for a later one that is gone.
    (later,) = set(box.project.runs.iterdir()) - {box.project.run_folder(first["run_id"])}
    shutil.rmtree(later)
    assert "w/a has no executed notebook" in materialize(box, "reader", code=1)


def test_several_windows_load_as_a_dictionary(box):
    days = ("2026-01-01", "2026-01-02")
    for day in days:
        box.nbp("run", "daily", "--date", day)
    assert materialize(box, "all_days") == {day: day for day in days}


def test_the_launchpad_has_no_key_for_it(box):
    schema = build_job(box.project, "w").run_config_schema.config_type
    assert set(schema.fields["resources"].config_type.fields) == {"io_manager", "w_settings"}


def test_loading_the_definitions_does_not_import_dagstermill(box):
    program = (
        "import sys, team; team.defs.get_repository_def().load_all_definitions()\n"
        "assert not {'dagstermill', 'papermill'} & sys.modules.keys()"
    )
    box.call("python", "-c", program)
