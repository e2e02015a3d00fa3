"""Previews through Dagster's GraphQL, beside the ticks of its real sensor daemon."""

import logging
from datetime import timedelta

import dagster as dg
import pytest
from dagster._core.remote_origin import InProcessCodeLocationOrigin
from dagster._core.test_utils import InProcessTestWorkspaceLoadTarget
from dagster._core.types.loadable_target_origin import LoadableTargetOrigin
from dagster._core.workspace.context import WorkspaceProcessContext
from dagster._daemon import sensor as daemon
from dagster_graphql.test.utils import execute_dagster_graphql

from notebook_platform.orchestration.automation import alert_watch, upkeep
from notebook_platform.orchestration.runs import dead_workers
from notebook_platform.orchestration.runs.start import start_run
from notebook_platform.orchestration.state import tags
from notebook_platform.orchestration.state.instance import open_instance
from notebook_platform.registry.loader import load_workflow
from notebook_platform_tests.outputs.publishers import catalog_of, draft, finish

NOTHING = "tasks: [{name: t, condition: {left: 1, op: '==', right: 1}}]\n"
WORKFLOWS = {
    "up": NOTHING + "schedules: {every: day}",
    "sales": "tasks: [{name: extract, notebook: n.ipynb, outputs: [Orders]}]",
    "files": NOTHING + "triggers: {file_arrival: {path: in, settle: 0}}",
    "follower": NOTHING + "triggers: {after: up}",
    "excluded": NOTHING + "triggers: {after: up, run_if: ALL_FAILED}",
    "reader": NOTHING + "triggers: {output_update: Orders}",
}
PLACE = 'repositoryLocationName: "team", repositoryName: "__repository__"'
RESULT = "... on DryRunInstigationTick {evaluationResult {%s}}" % (  # noqa: UP031
    "skipReason cursor runRequests {runKey} error {message}"
)


class Server:
    def __init__(self, workspace):
        self.workspace, self.instance = workspace, workspace.instance

    def tick(self):
        logger = logging.getLogger(__name__)
        return list(
            filter(None, daemon.execute_sensor_iteration(self.workspace, logger, None, None))
        )

    def ask(self, call):
        context = self.workspace.create_request_context()
        [answer] = execute_dagster_graphql(context, f"mutation {{{call}}}").data.values()
        assert "message" not in answer, answer
        return answer

    def preview(self, call):
        result = self.ask(f"{call} {{__typename ... on Error {{message}} {RESULT}}}")[
            "evaluationResult"
        ]
        # The web UI's commit launches the requests and sets the cursor, if there is one.
        assert not (result["error"] or result["runRequests"] or result["cursor"]), result
        return result["skipReason"]

    def preview_sensor(self, name):
        selector = f'{{{PLACE}, sensorName: "{name}"}}'
        return self.preview(f"sensorDryRun(selectorData: {selector}, cursor: null)")

    def stored(self):
        with self.instance.run_storage.connect() as connection:
            values = connection.exec_driver_sql("SELECT * FROM kvs").fetchall()
        return values, self.instance.all_instigator_state(), self.instance.get_run_ids()

    def runs(self, job):
        return self.instance.get_runs(dg.RunsFilter(job_name=job), ascending=True)


@pytest.fixture
def server(sandbox, monkeypatch):
    for name, text in WORKFLOWS.items():
        sandbox.workflow(name, text)
    code = "from notebook_platform.definitions import load_definitions\n"
    file = sandbox.write("team.py", f"{code}defs = load_definitions({str(sandbox.root)!r})")
    origin = InProcessCodeLocationOrigin(
        LoadableTargetOrigin(python_file=str(file), attribute="defs"), location_name="team"
    )
    monkeypatch.setattr(daemon, "is_under_min_interval", lambda state, sensor: False)
    target = InProcessTestWorkspaceLoadTarget(origin)
    with (
        open_instance(sandbox.project) as instance,
        WorkspaceProcessContext(instance, target) as workspace,
    ):
        yield Server(workspace)


def test_a_preview_tells_what_is_due_and_changes_nothing(sandbox, server):
    project = sandbox.project
    assert server.tick() == []
    sandbox.write("in/a.csv", "1")
    run = start_run(project, server.instance, load_workflow(project, "up")).run_id
    finish(draft(catalog_of(sandbox), {"a.parquet": {"n": [1]}}, name="Orders"))
    (project.state / "alert-watch.json").unlink()
    before = server.stored()

    assert "in/a.csv" in server.preview_sensor("files__default")
    assert run[:8] in server.preview_sensor("follower__default")
    assert "Excluded" in server.preview_sensor("excluded__default")
    assert "version 1 of Orders" in server.preview_sensor("reader__default")
    assert "does none of its work" in server.preview_sensor("nbp_upkeep")
    schedule = f'selectorData: {{{PLACE}, scheduleName: "up__default"}}, timestamp: 86400'
    assert "One for 1970-01-02" in server.preview(f"scheduleDryRun({schedule})")

    assert server.stored() == before
    assert not (project.state / "alert-watch.json").exists()
    assert server.tick() == server.tick() == []
    assert [len(server.runs(job)) for job in ("files", "follower", "reader")] == [1, 1, 1]


def test_each_file_has_one_queued_run_whichever_write_of_a_tick_fails(sandbox, server, monkeypatch):
    def fail(*arguments):
        raise OSError("No space left on device")

    def failing_write(context, stock=daemon.SensorLaunchContext._write):
        (fail if context.run_count else stock)(context)

    monkeypatch.setattr(upkeep, "_SUBMISSION", timedelta(seconds=-5))
    assert server.tick() == []
    faults = [
        (daemon.SensorLaunchContext, "_write", failing_write),
        (daemon, "_create_sensor_run", fail),
        (dg.DagsterInstance, "submit_run", fail),
    ]
    for number, fault in enumerate(faults):
        with monkeypatch.context() as patch:
            patch.setattr(*fault)
            errors = []
            for again in "abc":
                sandbox.write(f"in/{number}{again}", "1")
                errors += server.tick()
        assert errors
        assert server.tick() == server.tick() == []

    runs = server.runs("files")
    batches = [tags.gathered(run.tags, tags.TRIGGER_DETAILS)["file_arrival"] for run in runs]
    files = sorted(file for batch in batches for file in batch["files"])
    assert files == sorted(map(str, (sandbox.root / "in").iterdir()))
    assert {run.status for run in runs} == {dg.DagsterRunStatus.QUEUED}


def test_a_chore_that_fails_fails_the_tick_after_the_others(sandbox, monkeypatch):
    done = []
    monkeypatch.setattr(dead_workers, "close_abandoned_runs", lambda *_, **__: 1 / 0)
    monkeypatch.setattr(alert_watch, "watch_alerts", lambda *arguments: done.append("alerts"))
    [sensor] = upkeep.project_sensors(sandbox.project)
    with open_instance(sandbox.project) as instance, pytest.raises(ZeroDivisionError):
        sensor(dg.build_sensor_context(instance, definitions=dg.Definitions()))
    assert done == ["alerts"]
