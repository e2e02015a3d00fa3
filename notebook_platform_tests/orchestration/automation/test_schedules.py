from datetime import UTC, datetime, timedelta
from itertools import takewhile
from random import Random

import dagster as dg
import pytest
from dagster._core.definitions.run_request import InstigatorType
from dagster._core.scheduler.instigation import TickData, TickStatus
from dagster._utils.error import SerializableErrorInfo
from dagster._utils.schedules import schedule_execution_time_iterator

from notebook_platform.orchestration.automation.status import Status
from notebook_platform.orchestration.defs.jobs import build_definitions
from notebook_platform.orchestration.state import tags
from notebook_platform.orchestration.state.instance import open_instance
from notebook_platform.registry.calendars.ticks import tick_crons, ticks_between
from notebook_platform.registry.loader import load_workflow
from notebook_platform.registry.models.schedules import Schedule
from notebook_platform_tests.registry.calendars.expressions import quartz_expression

TASKS = "tasks: [{name: t, sql: SELECT 1}]\n"
ERROR = SerializableErrorInfo("database is locked\n", [], "OperationalError")


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def dagster_ticks(schedule, first, last):
    found = schedule_execution_time_iterator(first.timestamp(), *tick_crons(schedule))
    return set(takewhile(lambda tick: tick <= last, (tick.astimezone(UTC) for tick in found)))


CHANGES = [
    *(("America/New_York", day) for day in ("2027-03-14", "2027-11-07")),
    *(("Europe/Helsinki", day) for day in ("2027-03-28", "2027-10-31")),
    *(("America/Santiago", day) for day in ("2027-04-04", "2027-09-05")),
    *(("Europe/Dublin", day) for day in ("2027-03-28", "2027-10-31")),
    *(("Australia/Lord_Howe", day) for day in ("2027-04-04", "2027-10-03")),
]
AT_NIGHT = [
    *({"every": "day", "at": time} for time in ("00:00", "01:30", "02:15", "03:30", "23:30")),
    {"every": "day", "at": ["01:10", "01:50", "02:30", "03:20"]},
    {"every": "week", "on": "sunday", "at": "02:30"},
    {"every": "month", "on": ["3", "4", "5", "7", "14", "28", "last"], "at": "00:30"},
    {"every": "hour", "at": ":15"},
    {"every": "hour", "interval": 2},
    {"every": "hour", "interval": 5},
    {"every": "minute", "interval": 45},
    {"cron": "0 */20 0-3 ? * SUN"},
    {"cron": "30 2 1 * 0"},
]


@pytest.mark.parametrize(("zone", "day"), CHANGES)
def test_dagster_ticks_at_every_fire_time_through_a_clock_change(zone, day):
    first, last = at(day) - timedelta(days=1), at(day) + timedelta(days=2)
    for keys in AT_NIGHT:
        schedule = Schedule(**keys, timezone=zone)
        due = set(ticks_between(schedule, first, last))
        assert due and due - dagster_ticks(schedule, first, last) == set(), keys


def test_dagster_ticks_at_every_fire_time_of_any_quartz_expression():
    random, compared = Random(7), 0
    chosen = ["6 29 2 ?", "6 L 2 ?", "6 LW * ?", "6 1W * ?", "6 L-30 * ?", "6 ? * 6#5", "6 31 * ?"]
    for days in [*chosen, *("6 " + quartz_expression(random).split(" ", 3)[3] for _ in range(60))]:
        schedule = Schedule(cron=f"44 30 {days}", timezone="Asia/Kolkata")
        due = set(ticks_between(schedule, at("2027-12-01"), at("2028-07-01")))
        assert due - dagster_ticks(schedule, at("2027-12-01"), at("2028-07-01")) == set(), days
        compared += len(due)
    assert compared > 1000


@pytest.fixture(scope="module")
def shared_instance(module_sandbox):
    with open_instance(module_sandbox.project) as instance:
        yield instance


class Clock:
    """Loads one workflow as a code server would, and evaluates its schedule as the daemon would."""

    def __init__(self, sandbox, instance):
        self.sandbox, self.instance = sandbox, instance
        self.name = f"w{len(instance.all_instigator_state())}"

    def write(self, text):
        self.sandbox.workflow(self.name, TASKS + text)

    def load(self, text=None, on_since=None):
        if text:
            self.write(text)
        self.repository = build_definitions(self.sandbox.project).get_repository_def()
        if on_since:
            schedule = load_workflow(self.sandbox.project, self.name).schedules[0]
            Status(self.sandbox.project, self.instance).begin(self.name, schedule, at(on_since))

    def tick(self, time, status=TickStatus.SUCCESS):
        [schedule] = self.repository.schedule_defs
        context = dg.build_schedule_context(self.instance, at(time), repository_def=self.repository)
        requests = schedule.evaluate_tick(context).run_requests
        [state] = [s for s in self.instance.all_instigator_state() if s.name == schedule.name]
        self.instance.create_tick(
            TickData(
                state.instigator_origin_id,
                schedule.name,
                InstigatorType.SCHEDULE,
                status,
                at(time).timestamp(),
                run_ids=[],
                error=ERROR if status is TickStatus.FAILURE else None,
                selector_id=state.selector_id,
            )
        )
        return requests

    def due(self, time, status=TickStatus.SUCCESS):
        return [one.tags[tags.TRIGGER_TIME][:16] for one in self.tick(time, status)]


@pytest.fixture
def clock(sandbox, shared_instance):
    return Clock(sandbox, shared_instance)


def test_a_fire_time_that_an_outage_hid_behind_a_later_tick_runs_exactly_once(clock):
    clock.load("schedules: {cron: '0 0 6 LW * ?'}", on_since="2025-03-01")
    assert clock.due("2025-05-27T06:00") == ["2025-04-30T06:00"]
    assert clock.due("2025-05-29T06:00") == []
    assert clock.due("2025-05-30T06:00") == ["2025-05-30T06:00"]
    assert clock.due("2025-05-31T06:00") == []


def test_an_interrupted_tick_asks_for_the_same_run_again(clock):
    clock.load("schedules: {once: '2025-05-01T05:59:30'}", on_since="2025-03-01")
    [first], [second] = (
        clock.tick("2025-05-01T06:00", TickStatus.STARTED),
        clock.tick("2025-05-01T06:00"),
    )
    assert first.run_key == second.run_key
    assert clock.due("2026-05-01T06:00") == []


def test_a_run_that_an_interrupted_tick_started_is_not_made_up_by_a_later_one(clock):
    clock.load("schedules: {cron: '0 0 6 LW * ?'}", on_since="2025-05-01")
    [request] = clock.tick("2025-05-30T06:00", TickStatus.STARTED)
    run = dg.DagsterRun(clock.name, tags=request.tags, status=dg.DagsterRunStatus.STARTED)
    clock.instance.add_run(run)
    assert clock.due("2025-05-31T06:00") == []


def test_a_tick_that_failed_is_in_the_history_and_is_made_up(clock):
    clock.load("schedules: {cron: '0 0 6 LW * ?'}", on_since="2025-05-01")
    clock.tick("2025-05-30T06:00", TickStatus.FAILURE)
    schedule = load_workflow(clock.sandbox.project, clock.name).schedules[0]
    [past] = Status(clock.sandbox.project, clock.instance).history(clock.name, schedule, 9)
    assert (past.state, past.message) == ("ERROR", "database is locked")
    assert clock.due("2025-05-31T06:00") == ["2025-05-30T06:00"]


def test_each_missed_window_runs_as_of_its_own_time_within_the_windows_range(clock):
    clock.load(
        "window: {every: day, start: 2025-03-02, end: 2025-03-04}\n"
        "schedules: {every: day, at: '00:30', timezone: Asia/Tokyo}",
        on_since="2025-02-20",
    )
    requests = clock.tick("2025-03-07T15:30")
    assert [(one.partition_key, one.tags[tags.TRIGGER_TIME]) for one in requests] == [
        (f"2025-03-0{day}", f"2025-03-0{day + 1}T00:30:00+09:00") for day in (2, 3, 4)
    ]


def test_a_time_that_had_passed_when_it_was_written_does_not_fire(clock):
    clock.load("schedules: {every: day, at: '06:00'}", on_since="2025-03-01")
    clock.load("schedules: {every: day, at: '05:00'}")
    assert clock.due("2025-03-02T05:00") == []


def test_a_tick_reads_the_file_as_it_is_now(clock):
    head = "parameters: {size: 1}\nschedules: "
    clock.sandbox.write("platform.yaml", "environments: {dev: {default: true}, prod: {}}")
    clock.load(head + "{every: day, environment: dev}", on_since="2025-03-01")

    clock.write(head + "{every: day, environment: prod, version: v2, parameters: {size: 007}}")
    [request] = clock.tick("2025-03-02")
    config = request.run_config["resources"][f"{clock.name}_settings"]["config"]
    assert config == {"parameters": {"size": 7}, "environment": "prod"}
    assert request.tags[tags.VERSION] == "v2"

    clock.write(head + "{every: day, environment: dev, paused: true}")
    assert clock.due("2025-03-03") == []
    clock.write("")
    assert clock.due("2025-03-04") == []


def test_a_file_that_became_unreadable_still_starts_the_run_that_reports_it(clock):
    clock.load("schedules: {every: day}", on_since="2025-03-01")
    clock.write("schedules: {every: day")
    assert clock.due("2025-03-02") == ["2025-03-02T00:00"]
    clock.load()
    assert clock.due("2025-03-03") == ["2025-03-03T00:00"]


def test_a_file_that_became_unreadable_keeps_its_schedules_identity(clock):
    clock.load("name: Sales\nschedules: {every: day}")
    clock.load("name: Sales\nschedules: {every: day")
    assert [(one.name, one.job_name) for one in clock.repository.schedule_defs] == [
        ("Sales__default", "Sales")
    ]
