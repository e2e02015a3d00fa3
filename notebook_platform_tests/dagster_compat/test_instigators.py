"""What `dagster_compat.instigators` assumes of Dagster's records of schedules and sensors."""

from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import dagster as dg
import pytest
from dagster._core.remote_origin import GrpcServerCodeLocationOrigin, RegisteredCodeLocationOrigin
from dagster._core.remote_representation.external import RemoteRepository
from dagster._core.remote_representation.external_data import RepositorySnap
from dagster._core.remote_representation.handle import RepositoryHandle
from dagster._core.scheduler.instigation import SensorInstigatorData, TickData, TickStatus
from dagster._grpc.client import DagsterGrpcClient
from dagster_shared.error import SerializableErrorInfo

from notebook_platform.dagster_compat.instigators import Instigators, reloader
from notebook_platform.dagster_compat.runs import REPOSITORY_NAME

CRON = "0 3 * * *"
DAY = datetime(2026, 1, 1, tzinfo=UTC)


@pytest.fixture
def instance():
    with dg.instance_for_test() as made:
        yield made


@pytest.fixture
def repository():
    """Returns a schedule and a sensor as the daemon and the web UI see them."""
    job = dg.job(name="job")(lambda: None)
    definitions = dg.Definitions(
        schedules=[dg.ScheduleDefinition(name="nightly", cron_schedule=CRON, job=job)],
        sensors=[dg.sensor(name="arrival", job=job)(lambda: None)],
    )
    snapshot = RepositorySnap.from_def(definitions.get_repository_def())
    handle = RepositoryHandle.for_test(location_name="here", repository_name=REPOSITORY_NAME)
    return RemoteRepository(snapshot, handle, auto_materialize_use_sensors=False)


def stored(instance, remote):
    return instance.get_instigator_state(remote.get_remote_origin_id(), remote.selector_id)


def test_dagster_and_we_see_each_others_switch_of_a_schedule(instance, repository):
    schedule = repository.get_schedule("nightly")
    assert Instigators(instance, "here").switch("nightly") is None
    Instigators(instance, "here").set_switch("nightly", CRON, on=True, was_on=False)
    assert schedule.get_current_instigator_state(stored(instance, schedule)).is_running
    instance.stop_schedule(schedule.get_remote_origin_id(), schedule.selector_id, schedule)
    assert Instigators(instance, "here", only="nightly").switch("nightly") is False
    Instigators(instance, "here").forget("nightly")
    assert stored(instance, schedule) is None


def test_a_sensor_keeps_its_cursor_through_a_pause(instance, repository):
    sensor = repository.get_sensor("arrival")
    state = instance.start_sensor(sensor)
    instance.update_instigator_state(state.with_data(SensorInstigatorData(cursor="seen")))
    for on in (False, True):
        Instigators(instance, "here").set_switch("arrival", None, on=on, was_on=not on)
        state = stored(instance, sensor)
        assert (state.is_running, state.instigator_data.cursor) == (on, "seen")


def test_a_noted_schedule_follows_its_definition_from_the_given_time(instance, repository):
    later = DAY + timedelta(days=1)
    Instigators(instance, "here").note_schedule("nightly", CRON, since=DAY, changed=DAY)
    Instigators(instance, "here").note_schedule("nightly", "0 4 * * *", since=later, changed=later)
    assert stored(instance, repository.get_schedule("nightly")).status.name == "DECLARED_IN_CODE"
    progress = Instigators(instance, "here").progress("nightly")
    assert (progress.turned_on, progress.last_checked, progress.crons) == (DAY, later, "0 4 * * *")


def test_ticks_give_the_progress_and_the_first_cause_of_each_failure(instance, repository):
    state = instance.start_schedule(repository.get_schedule("nightly"))
    cause = SerializableErrorInfo("the database is busy\n", [], None)
    error = SerializableErrorInfo("the tick failed", [], None, cause=cause)
    later = DAY + timedelta(days=1)
    for status, time, given in (
        (TickStatus.SKIPPED, DAY, None),
        (TickStatus.FAILURE, later, error),
    ):
        names = (state.instigator_origin_id, "nightly", state.instigator_type)
        tick = TickData(
            *names, status, time.timestamp(), error=given, selector_id=state.selector_id
        )
        instance.create_tick(tick)
    instigators = Instigators(instance, "here")
    assert instigators.progress("nightly").last_tick == DAY
    assert instigators.failures("nightly", 5) == [(later, "the database is busy")]


def test_only_a_code_server_of_its_own_is_reloaded(instance, monkeypatch, tmp_path):
    assert dg.build_sensor_context(instance=instance).code_location_origin is None
    context = SimpleNamespace(
        instance=instance, code_location_origin=RegisteredCodeLocationOrigin("here")
    )
    assert reloader(context) is None
    monkeypatch.setattr(DagsterGrpcClient, "reload_code", lambda client, timeout: client.socket)
    socket = str(tmp_path / "code")
    context.code_location_origin = GrpcServerCodeLocationOrigin("localhost", socket=socket)
    assert reloader(context)() == socket
