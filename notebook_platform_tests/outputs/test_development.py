from datetime import UTC, datetime
from pathlib import Path

from notebook_platform.outputs.development import development_parameters
from notebook_platform.registry.loader import load_workflow
from notebook_platform.registry.system_parameters import names_for
from notebook_platform_tests.outputs.publishers import files_in, publish


def test_a_session_reads_real_inputs_and_writes_to_scratch_folders(sandbox, catalog):
    publish(catalog, [1])
    sandbox.workflow(
        "report",
        """
        window: {every: day, start: 2026-01-01, end: 2026-01-09}
        tasks: [{name: a, sql: SELECT 1, inputs: [Orders, Unborn], outputs: [Report]}]
        """,
    )
    workflow = load_workflow(sandbox.project, "report")
    values = development_parameters(sandbox.project, workflow, workflow.tasks[0])
    assert values.keys() == names_for(workflow.tasks[0])
    assert values["toDate"] == "2026-01-09"
    assert files_in(Path(values["input_orders"])) == ["data.parquet"]
    assert Path(values["location"]).parent == sandbox.project.cache / "scratch"


def test_a_notebook_of_no_task_gets_today(sandbox):
    before = datetime.now(UTC).date().isoformat()
    values = development_parameters(sandbox.project)
    assert values["fromDate"] == values["toDate"] >= before
    assert list(Path(values["location"]).iterdir()) == []


def test_a_session_takes_the_last_window_that_its_partial_inputs_hold(sandbox, catalog):
    for day in (2, 3):
        publish(catalog, {f"{day}.txt": "a"}, "replace_range", window=f"2026-01-0{day}")
    sandbox.workflow(
        "report",
        """
        window: {every: day, start: 2026-01-01, timezone: America/New_York}
        tasks: [{name: a, sql: SELECT 1, inputs: {name: Orders, windows: current}}]
        """,
    )
    workflow = load_workflow(sandbox.project, "report")
    values = development_parameters(sandbox.project, workflow, workflow.tasks[0])
    assert (values["toDate"], files_in(Path(values["input_orders"]))) == ("2026-01-03", ["3.txt"])
