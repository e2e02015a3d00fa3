"""What `dagster_compat.launches` and `outages` assume of Dagster's queue and storage."""

import logging
import sqlite3
from importlib import import_module
from types import SimpleNamespace

import dagster as dg
import pytest
import sqlalchemy
from dagster._core.test_utils import create_run_for_test
from dagster._daemon.run_coordinator import QueuedRunCoordinatorDaemon

from notebook_platform.dagster_compat import launches, outages
from notebook_platform.dagster_compat.notebooks import relocate_notebooks
from notebook_platform.dagster_compat.runs import RemoteJobOrigin, repository_origin

Status = dg.DagsterRunStatus


@pytest.fixture
def instance():
    with dg.instance_for_test({"run_queue": {"max_user_code_failure_retries": 1}}) as made:
        yield made


def create(instance, status=Status.NOT_STARTED):
    origin = RemoteJobOrigin(repository_origin("here"), "job")
    return create_run_for_test(instance, "job", status=status, remote_job_origin=origin)


def test_a_run_is_queued_only_if_its_status_is_still_as_it_was_read(instance):
    started, canceled = (create(instance, Status.STARTED) for _ in range(2))
    instance.report_run_canceled(canceled)
    statuses = []
    for run in (started, canceled):
        launches.enqueue(instance, run)
        statuses.append(instance.get_run_by_id(run.run_id).status)
    assert statuses == [Status.QUEUED, Status.CANCELED]


def test_the_queue_tries_a_launch_again_that_was_put_off(instance, monkeypatch):
    def launch_run(self, context):
        assert isinstance(context, launches.LaunchRunContext)
        raise launches.launch_later("Not now.")

    monkeypatch.setattr(type(instance.run_launcher), "launch_run", launch_run)
    run = create(instance)
    launches.enqueue(instance, run)
    daemon, statuses = QueuedRunCoordinatorDaemon(interval_seconds=1), []
    for now in (1000, 2000):
        daemon._dequeue_run(instance, None, run, instance.get_concurrency_config(), now)
        statuses.append(instance.get_run_by_id(run.run_id).status)
    assert statuses == [Status.QUEUED, Status.FAILURE]


def test_a_connection_to_postgresql_is_tried_for_minutes_and_then_is_an_outage(monkeypatch):
    def connect():
        raise sqlite3.OperationalError("Connection refused")

    utils, pauses = import_module("dagster_postgres.utils"), []
    monkeypatch.setattr(utils, "retry_pg_connection_fn", utils.retry_pg_connection_fn)
    monkeypatch.setattr(utils, "time", SimpleNamespace(sleep=pauses.append))
    monkeypatch.setattr(utils, "logging", logging.getLogger(__name__))
    outages.wait_for_postgres.__wrapped__()
    with (
        pytest.raises(utils.DagsterPostgresException) as raised,
        utils.create_pg_connection(sqlalchemy.create_engine("sqlite://", creator=connect)),
    ):
        pass
    assert round(sum(pauses) / 60) == 7
    assert outages.is_outage(raised.value)


def test_a_code_server_looks_for_a_notebook_where_it_is_now(tmp_path, monkeypatch):
    server = import_module("dagster._grpc.server")
    monkeypatch.setattr(server, "get_notebook_data", lambda notebook_path: notebook_path)
    relocate_notebooks(lambda recorded: tmp_path / recorded)
    assert server.get_notebook_data("a.ipynb") == str(tmp_path / "a.ipynb")
