"""Each kind of stored record is refused by name, and left as it is, if a newer release wrote it.

An output's versions and Spark's definitions are tested with their stores.
"""

import json
import re
from types import SimpleNamespace

import dagster as dg
import pytest
from dagster._core.events import EngineEventData

from notebook_platform.alerts.delivery import deliver
from notebook_platform.alerts.messages import Message
from notebook_platform.alerts.outbox import Outbox, PendingAlert
from notebook_platform.base.errors import ErrorCode, NbpError, TaskError
from notebook_platform.compute.grants import load_grant, save_grant
from notebook_platform.compute.shares import Shares
from notebook_platform.compute.stores import FileStore
from notebook_platform.orchestration.automation import build_sensors
from notebook_platform.orchestration.automation.alert_watch import watch_alerts
from notebook_platform.orchestration.automation.trigger_store import TriggerStore
from notebook_platform.orchestration.state.history import run_result
from notebook_platform.orchestration.tasks import iterations
from notebook_platform.outputs.manifest import new_write_id
from notebook_platform.registry.loader import load_workflow
from notebook_platform.registry.names import step_key
from notebook_platform.sources.git_fetch import Checkout
from notebook_platform.sources.publisher import publish
from notebook_platform_tests.compute.specs import spec
from notebook_platform_tests.outputs import publishers
from notebook_platform_tests.sources.pins import daily, pinned, source, workflow_of

NEWER = '{"format": 2, "shape": "unknown"}'


def refused(name, number=2):
    return pytest.raises(NbpError, match=re.escape(f"{name} is in format {number}, from a newer"))


def make_newer(folder, pattern):
    [file] = folder.glob(pattern)
    file.write_text(NEWER)
    return file


@pytest.fixture
def instance(tmp_path):
    with dg.DagsterInstance.local_temp(str(tmp_path)) as instance:
        yield instance


def run_with_newer_event(instance, label, step=None):
    run = instance.add_run(dg.DagsterRun("w"))
    data = EngineEventData({label: dg.MetadataValue.json(json.loads(NEWER))})
    instance.report_engine_event("Recorded.", run, data, step_key=step)
    return run.run_id


@pytest.mark.parametrize(("label", "step"), [("nbp workflow", None), ("nbp result", "w__t")])
def test_a_workflows_and_a_tasks_event(instance, label, step):
    run_id = run_with_newer_event(instance, label, step)
    with refused(f"An event of the run {run_id}"):
        run_result(instance, run_id)


def test_an_iterations_event(instance, monkeypatch):
    workflow = workflow_of("a.ipynb")
    [task] = workflow.tasks
    run_id = run_with_newer_event(instance, "nbp iteration", step_key(workflow.name, task.name))
    run = SimpleNamespace(instance=instance, workflow=workflow, run_id=run_id, earlier_run_ids=())
    monkeypatch.setattr(iterations, "may_resume", lambda context: True)
    monkeypatch.setattr(iterations, "upstream_fingerprint", lambda context: "")
    with refused(f"An event of the run {run_id}"):
        iterations.earlier_results(SimpleNamespace(run=run, task=task))


@pytest.fixture
def evaluate(sandbox, instance):
    """Evaluates a file trigger from a cursor, and returns the next cursor."""
    sandbox.workflow("w", "triggers: {file_arrival: in}\ntasks: [{name: t, sql: SELECT 1}]")
    [sensor] = build_sensors(sandbox.project, load_workflow(sandbox.project, "w"))
    return lambda cursor: sensor(dg.build_sensor_context(instance, cursor)).cursor


def test_a_sensors_cursor(evaluate):
    with refused("The cursor of default"):
        evaluate(NEWER)


def test_a_sensors_files_and_exclusions(evaluate, instance):
    cursor, storage = evaluate(None), instance.daemon_cursor_storage
    newer = dict.fromkeys(["nbp/w__default/files", "nbp/w__default/exclusions"], NEWER)
    for key in newer:
        storage.set_cursor_values({key: NEWER})
    with refused("The state of w__default"):
        evaluate(cursor)
    with refused("The state of w__default"):
        TriggerStore(instance, "nbp/", "w__default").exclusions()
    assert storage.get_cursor_values(set(newer)) == newer


def test_an_alert(sandbox, instance, caplog):
    outbox = Outbox.of(sandbox.project, "run-1", "oncall")
    alert = PendingAlert(event="failed", recipient="oncall", message=Message("t", "b", "info"))
    outbox.post(alert)
    file = make_newer(sandbox.project.state, "alerts/*.json")
    assert not outbox.post(alert)
    with refused(file):
        deliver(outbox, print)
    # The scheduler goes on with other runs' alerts.
    watch_alerts(sandbox.project, instance)
    assert f"{file} is in format 2" in caplog.text
    assert file.read_text() == NEWER


def test_the_alert_watchs_file(sandbox, instance):
    watch_alerts(sandbox.project, instance)
    file = make_newer(sandbox.project.state, "alert-watch.json")
    with refused(file):
        watch_alerts(sandbox.project, instance)
    assert file.read_text() == NEWER


def test_a_git_checkouts_record(tmp_path):
    checkout = Checkout("main", tmp_path / "files", tmp_path / "record.json")
    checkout.write(commit="abc")
    file = make_newer(tmp_path, "*.json")
    with refused(file):
        checkout.commit()
    with refused(file):
        checkout.fail(TaskError(ErrorCode.GIT_ERROR, "It took too long."))
    assert file.read_text() == NEWER


def test_a_grant(tmp_path):
    save_grant(tmp_path, "w__t", spec(), None)
    file = make_newer(tmp_path, "compute/*.json")
    with refused(file):
        load_grant(tmp_path, "w__t")


def test_a_published_snapshot(sandbox):
    sandbox.notebook("a.ipynb", "1")
    snapshot = publish(sandbox.project, daily(sandbox, "a.ipynb"))
    with refused(make_newer(snapshot.folder, "manifest.json")):
        source(pinned(sandbox, "a.ipynb", version="1"))


def test_the_quota_ledger(tmp_path):
    file = tmp_path / "ledger.json"
    file.write_text(NEWER)
    with refused("The quota ledger"):
        Shares(FileStore(tmp_path), "run-1", "w").request("t", spec())
    assert file.read_text() == NEWER


def test_a_batch_of_outputs(sandbox):
    catalog = publishers.catalog_of(sandbox)
    publishers.publish(catalog, {"a.txt": "1"})
    path = f"_batches/{new_write_id('batch')}"
    newer = json.dumps(json.loads(NEWER) | {"format": 3}).encode()
    catalog.storage.create(path, newer)
    with refused(catalog.storage.address(path), 3):
        catalog.latest("Orders")
    with refused(catalog.storage.address(path), 3):
        publishers.publish(catalog, {"a.txt": "2"})
    assert catalog.storage.read([path]) == [newer]
