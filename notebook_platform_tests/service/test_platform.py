import json
import re
import sys
from datetime import date

import pytest

from notebook_platform.registry.findings import RegistryError
from notebook_platform.service import NbpError, Platform
from notebook_platform.service.schedules import ScheduleChanges
from notebook_platform_tests.projects import REPOSITORY, parameters

SALES = """
parameters:
  start: 2026-01-31
  until: {type: date, formula: "plusMonths(start, 1)"}
tasks:
  - {name: load, notebook: load.ipynb, retries: 2}
  - {name: total, sql: SELECT 1, depends_on: [load]}
schedules: [{name: nightly, cron: "0 2 * * *", timezone: Europe/Helsinki}]
"""


@pytest.fixture(autouse=True)
def sales(sandbox):
    sandbox.notebook("load.ipynb", parameters("start = until = None\nlimit = 1"))
    return sandbox.workflow("sales", SALES)


def test_the_documented_example_runs_and_prints_nothing(sandbox):
    page = (REPOSITORY / "docs/python-api.md").read_text()
    [example] = re.findall(r"^```python\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    done = sandbox.call("python", "-c", example)
    assert (done.stdout, done.stderr) == ("", "")
    assert [run.state for run in Platform(sandbox.root / "demo").runs.list()] == ["SUCCESS"]


def test_the_project_is_found_as_the_command_finds_it(sandbox, monkeypatch):
    monkeypatch.chdir(sandbox.root / "workflows")
    assert Platform().root == sandbox.root
    with pytest.raises(NbpError, match="does not exist"):
        Platform("missing")


def test_workflows_are_listed_shown_validated_and_explained(platform, sandbox):
    sandbox.workflow("broken", "tasks: [}")
    workflows = platform.workflows
    assert [(one.name, one.tasks) for one in workflows.list()] == [("broken", None), ("sales", 2)]
    shown = workflows.show("sales")
    assert shown.parameters["until"].value == date(2026, 2, 28)
    assert [(one.kind, one.retries) for one in shown.tasks] == [("notebook", 2), ("sql", 0)]
    checked = workflows.validate()
    assert not checked.valid
    assert [(one.file, one.line) for one in checked.diagnostics] == [("workflows/broken.yaml", 1)]
    assert workflows.explain("sales", {"load": "FAILED"}).tasks["total"].state == "UPSTREAM_FAILED"
    with pytest.raises(RegistryError, match=r"broken\.yaml:1"):
        workflows.show("broken")


def test_a_dump_is_what_the_command_prints(platform, sandbox):
    dump = platform.workflows.show("sales").model_dump_json()
    assert json.loads(dump) == sandbox.json("show", "sales")


def test_published_versions_are_numbered(platform):
    platform.workflows.publish("sales", "first")
    second = platform.workflows.publish("sales")
    assert (second.folder / "load.ipynb").is_file()
    versions = platform.workflows.versions("sales")
    assert [(one.version, one.message) for one in versions] == [(1, "first"), (2, None)]


def test_an_import_reads_a_path_from_the_projects_root(platform, sandbox):
    task = {"task_key": "load", "notebook_task": {"notebook_path": "load.ipynb"}}
    sandbox.write("job.json", json.dumps({"name": "moved", "tasks": [task]}))
    assert platform.workflows.import_databricks("job.json").imported == ["moved"]
    assert platform.workflows.definition("moved").tasks[0].name == "load"


def test_each_call_reads_the_latest_settings(platform, sandbox):
    assert platform.compute.usage() == []
    sandbox.write("platform.yaml", "compute: {shared: {cu: 4}}")
    [shared] = platform.compute.usage()
    assert (shared.name, shared.cu.quota, shared.cu.free, shared.running) == ("shared", 4, 4, [])
    sizes = platform.compute.show("sales", "load", compute={"size": "xlarge"})["load"]
    assert (sizes.resource, sizes.cu) == ("shared", 8)
    assert "4 CU" in sizes.over_quota


def test_a_schedule_is_added_changed_paused_cloned_and_deleted(platform, sandbox):
    schedules = platform.schedules
    changes = ScheduleChanges(every="month", on=[1, 15], at="06:00", parameters={"limit": 5})
    assert schedules.add("load.ipynb", changes).file == sandbox.root / "workflows/load.yaml"
    assert platform.workflows.show("load").parameters["limit"].value == 5
    schedules.edit("load", ScheduleChanges(at="07:30"))
    upcoming = schedules.next("load", after="2030-01-02", count=2)
    assert [f"{due:%m-%d %H:%M}" for due, _ in upcoming.times] == ["01-15 07:30", "02-01 07:30"]
    assert [(one.paused, one.next_run) for one in schedules.pause("load")] == [(True, None)]
    assert schedules.next("load").paused
    assert schedules.resume("load")[0].next_run.minute == 30
    assert schedules.history("load") == []
    assert schedules.clone("sales", "copy").paused
    assert schedules.delete("load").name == "load"
    listed = [(one.workflow, one.paused) for one in schedules.list()]
    assert listed == [("copy", True), ("sales", False)]


def test_a_refused_schedule_changes_nothing(platform, sales):
    before = sales.read_text()
    with pytest.raises(NbpError, match="Nothing was changed"):
        platform.schedules.edit("sales", ScheduleChanges(cron="61 * * * *"))
    assert sales.read_text() == before


def test_a_count_below_one_is_refused(platform):
    with pytest.raises(NbpError, match="count is -1"):
        platform.schedules.next("sales", count=-1)
    with pytest.raises(NbpError, match="keep is 0"):
        platform.outputs.clean(keep=0)


@pytest.mark.parametrize("command", ["--help", "validate", "list", "outputs", "compute"])
def test_quick_commands_import_no_dagster(sandbox, command):
    done = sandbox.call(sys.executable, "-X", "importtime", "-m", "notebook_platform", command)
    assert "notebook_platform.cli.main" in done.stderr
    assert not re.search(r"\| +dagster$", done.stderr, re.MULTILINE)
