"""A re-execution never mixes what it keeps with results for other data."""

import uuid

import pytest

from notebook_platform.orchestration.context.run_config import run_config
from notebook_platform.orchestration.runs.start import RunPlan, execute
from notebook_platform.orchestration.state import tags
from notebook_platform.orchestration.state.instance import open_instance
from notebook_platform.registry.loader import load_workflow
from notebook_platform_tests.outputs.publishers import catalog_of

TASKS = """
parameters: {n: x}
tasks:
  - {name: a, sql: SELECT 1}
  - {name: b, depends_on: a, sql: "SELECT $n::INT, $fromDate", outputs: B}
  - {name: tidy, depends_on: b, run_if: ALL_DONE, sql: SELECT 1}
"""


@pytest.fixture
def failed(sandbox):
    sandbox.workflow("w", "window: {every: day, start: 2026-01-01}" + TASKS)
    return sandbox.json("run", "w", "--date", "2026-03-01", code=1)["run_id"]


def test_a_repair_keeps_its_window_and_its_environment_whatever_is_edited(sandbox, failed):
    sandbox.workflow("w", "window: {every: month, start: 2026-01-01}" + TASKS)
    refused = sandbox.json("repair", failed, "-p", "n=1", code=1)
    assert "The run's window was 2026-03-01" in refused["tasks"]["b"]["message"]
    sandbox.workflow("w", "window: {every: day, start: 2026-01-01}" + TASKS)
    sandbox.write("platform.yaml", "environments: {default: {}, prod: {default: true}}")
    sandbox.nbp("repair", failed)
    assert catalog_of(sandbox, "default").latest("b").window == "2026-03-01"
    assert catalog_of(sandbox, "prod").latest("b") is None


def test_from_asset_failure_does_not_keep_a_task_that_saw_the_failure(sandbox, failed):
    workflow = load_workflow(sandbox.project, "w")
    run_tags = {tags.FROM_ASSET_FAILURE: "true", tags.PARTITION: "2026-03-01"}
    with open_instance(sandbox.project) as instance:
        config, parent = run_config(workflow, {"n": "1"}), instance.get_run_by_id(failed)
        result = execute(
            instance,
            RunPlan(sandbox.project, workflow, str(uuid.uuid4()), config, run_tags, ["b"], parent),
        )
    assert result.state == "FAILED"
    assert 'would keep "tidy"' in result.tasks["b"].message
