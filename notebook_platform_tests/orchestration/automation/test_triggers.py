import json
import os
import shutil
import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import dagster as dg
import pytest

from notebook_platform.ingest import file_listing
from notebook_platform.orchestration.automation import file_watcher, triggers
from notebook_platform.orchestration.automation.seen_files import digest
from notebook_platform.orchestration.automation.status import Status
from notebook_platform.orchestration.automation.trigger_store import TriggerStore
from notebook_platform.orchestration.defs.jobs import build_definitions
from notebook_platform.orchestration.runs.start import start_repair, start_run
from notebook_platform.orchestration.state import tags
from notebook_platform.orchestration.state.instance import open_instance
from notebook_platform.registry.loader import load_workflow
from notebook_platform_tests.outputs.publishers import catalog_of, draft, finish
from notebook_platform_tests.projects import Sandbox, wait_for
from notebook_platform_tests.servers.s3_server import BUCKET, KEY, SECRET, client, s3_server

NOTHING = "tasks: [{name: t, condition: {left: 1, op: '==', right: 1}}]\n"
WINDOW = "window: {every: day, start: 2026-01-01}\n"
# `b` fails unless its parameter is a number.
UPSTREAM = """
parameters: {value: '1'}
tasks:
  - {name: a, condition: {left: 1, op: '==', right: 1}}
  - {name: b, condition: {left: '{{job.parameters.value}}', op: '>', right: 0}}
"""


@pytest.fixture(scope="module")
def instance(module_sandbox):
    with open_instance(module_sandbox.project) as instance:
        yield instance


class Sensors:
    """Evaluates sensors as the daemon would, keeping their cursors."""

    def __init__(self, sandbox, instance, monkeypatch):
        self.sandbox, self.instance, self.cursors = sandbox, instance, {}
        self.later, self.turned_on, outer = timedelta(), 1.0, self

        class Clock(datetime):
            @classmethod
            def now(cls, zone=None):
                return datetime.now(zone) + outer.later

        monkeypatch.setattr(triggers, "datetime", Clock)

    def load(self, **workflows):
        for name, text in workflows.items():
            self.sandbox.workflow(name, text if "tasks:" in text else NOTHING + text)
        self.repository = build_definitions(self.sandbox.project).get_repository_def()

    def evaluate(self, workflow, *, after=0, is_lost=False):
        self.later += timedelta(seconds=after)
        name = f"{workflow}__default"
        context = dg.SensorEvaluationContext(
            instance_ref=None,
            instance=self.instance,
            cursor=self.cursors.get(name),
            repository_def=self.repository,
            last_sensor_start_time=self.turned_on,
        )
        found = self.repository.get_sensor_def(name).evaluate_tick(context)
        if not is_lost:
            self.cursors[name] = found.cursor
        self.message = found.skip_message
        return found.run_requests

    def files(self, **options):
        batches = [details(one)["file_arrival"] for one in self.evaluate("w", **options)]
        return [[file.removeprefix(one["location"]) for file in one["files"]] for one in batches]

    def run(self, name, **options):
        project = self.sandbox.project
        return start_run(project, self.instance, load_workflow(project, name), **options).run_id


def details(request):
    return tags.gathered(request.tags, tags.TRIGGER_DETAILS)


def keys(requests):
    return [request.run_key for request in requests]


def wait_for_file_clock(sandbox, moment):
    """A trigger counts from its file's time, which comes from a clock that lags and steps."""

    def has_passed():
        # A trigger's start is rounded to a microsecond.
        return sandbox.write("clock", "").stat().st_mtime > moment + 1e-6

    wait_for(has_passed, "the file system's clock")


@pytest.fixture
def sensors(sandbox, instance, monkeypatch):
    return Sensors(sandbox, instance, monkeypatch)


def test_workflow_and_task_triggers_follow_a_failure_and_its_repair(sensors):
    sensors.load(
        up=UPSTREAM,
        whole="triggers: {after: up}",
        handler="triggers: {after: up, run_if: ONE_FAILED}",
        task="triggers: {after: up.a}",
        both="triggers: {after: [up.a, up.b]}",
    )
    failed = sensors.run("up", parameters={"value": "x"})

    assert keys(sensors.evaluate("handler")) == keys(sensors.evaluate("task")) == [failed]
    assert sensors.evaluate("both") == sensors.evaluate("whole") == []
    assert "ALL_SUCCESS needs every upstream to succeed: up is FAILED" in sensors.message
    project = sensors.sandbox.project
    [past] = Status(project, sensors.instance).history(
        "whole", load_workflow(project, "whole").triggers[0], 9
    )
    assert past.state == "EXCLUDED" and failed[:8] in past.message

    repair = start_repair(project, sensors.instance, failed, parameters={"value": "1"}).run_id

    assert (
        keys(sensors.evaluate("whole", is_lost=True)) == keys(sensors.evaluate("whole")) == [repair]
    )
    assert keys(sensors.evaluate("both")) == [repair]
    assert (
        sensors.evaluate("task") == sensors.evaluate("handler") == sensors.evaluate("whole") == []
    )

    partial = sensors.run("up", tasks=["a"])

    assert (keys(sensors.evaluate("task")), sensors.evaluate("whole")) == ([partial], [])


def test_another_workflows_window_on_a_run_does_not_part_results_that_have_none(sensors):
    sensors.load(one="", two="", both="triggers: {after: [one, two]}")
    sensors.evaluate("both")
    sensors.instance.add_run_tags(sensors.run("one"), {tags.PARTITION: "2026-02-03"})
    sensors.run("two")
    assert len(sensors.evaluate("both")) == 1


def test_a_trigger_takes_its_upstreams_window_and_only_its_own_environment(sensors):
    sensors.sandbox.write("platform.yaml", "environments: {dev: {default: true}, prod: {}}")
    sensors.load(
        up=WINDOW,
        prod=WINDOW + "triggers: {after: up, environment: prod}",
        dev=WINDOW + "triggers: {after: up, environment: dev}",
        resumed="triggers: {after: up, environment: dev}",
    )
    sensors.evaluate("resumed")
    sensors.run("up", tags={tags.PARTITION: "2026-02-03"})

    assert sensors.evaluate("prod") == []
    assert [request.partition_key for request in sensors.evaluate("dev")] == ["2026-02-03"]
    sensors.turned_on = time.time()
    assert sensors.evaluate("resumed") == []


def test_a_cycle_of_triggers_starts_nothing_and_keeps_its_event(sensors):
    sensors.load(ping="triggers: {after: pong}", pong="triggers: {after: ping}")
    run = sensors.run("ping")
    assert sensors.evaluate("pong") == []
    assert "until the workflow is valid" in sensors.message

    sensors.load(ping="")
    assert keys(sensors.evaluate("pong")) == [run]


def test_files_start_one_run_once_nothing_has_changed_for_the_settle_time(sensors):
    write = sensors.sandbox.write
    old = write("in/old.csv", "there before the trigger")
    wait_for_file_clock(sensors.sandbox, old.stat().st_ctime)
    sensors.load(w="triggers: {file_arrival: {path: in, settle: 30s}}")
    # A copy can keep an old modification time.
    os.utime(write("in/a.csv", "1"), (0, 0))
    for unfinished in (".a.csv.swp", "b.csv.part", "~$book.xlsx", "_temporary/0/part"):
        write(f"in/{unfinished}", "")

    assert sensors.files() == []
    write("in/day=1/b.csv", "1")
    assert sensors.files(after=20) == []
    write("in/day=1/b.csv", "12")
    assert sensors.files(after=20) == sensors.files(after=20) == []
    batch = [["/a.csv", "/day=1/b.csv"]]
    assert sensors.files(after=20, is_lost=True) == sensors.files() == batch
    assert sensors.files(after=60) == []

    write("in/a.csv", "written again")
    assert (sensors.files(), sensors.files(after=30)) == ([], [["/a.csv"]])


@pytest.mark.parametrize(
    ("put", "saved", "is_old"),
    [
        (1798780711.9992416, 1798780711.9992416, False),
        (1798780711.0, 1798780711.4, False),
        (1798780711.39, 1798780711.4, True),
        (1798780710.0, 1798780711.4, True),
    ],
)
def test_a_file_is_old_only_if_it_surely_came_before_the_trigger(put, saved, is_old):
    assert file_watcher.is_before(put, datetime.fromtimestamp(saved, UTC)) is is_old


def test_a_folder_that_is_never_quiet_does_not_starve(sensors):
    sensors.load(w="triggers: {file_arrival: {path: in, settle: 10m}}")
    batches = []
    for number in range(12):
        sensors.sandbox.write(f"in/{number:02}", "")
        batches += sensors.files(after=430)
    assert batches == [[f"/{number:02}" for number in range(9)]]


def test_patterns_cooldown_overwrites_and_large_batches(sensors, monkeypatch):
    monkeypatch.setattr(file_watcher, "MAX_BATCH", 2)
    arrival = "{path: 'dbfs:/in/*.csv', settle: 0, cooldown: 1m, ignore_overwrites: true}"
    sensors.load(w=f"triggers: {{file_arrival: {arrival}}}")
    assert sensors.files() == []
    for name in ("a.csv", "b.csv", "c.csv", "d.txt", "deep/e.csv"):
        sensors.sandbox.write(f".nbp/files/in/{name}", "")

    [request] = sensors.evaluate("w")
    assert details(request)["file_arrival"]["files"] == ["dbfs:/in/a.csv", "dbfs:/in/b.csv"]
    sensors.sandbox.write(".nbp/files/in/a.csv", "written again")
    assert (sensors.files(after=30), sensors.files(after=31)) == ([], [["/c.csv"]])


@pytest.mark.parametrize(
    ("path", "away"), [("in", "in"), ("in", "in/day"), ("data.v1", "data.v1"), ("in/*/*", "in/day")]
)
def test_a_folder_that_is_briefly_away_does_not_arrive_again(sensors, path, away):
    root = path.partition("/")[0]
    sensors.load(w=f"triggers: {{file_arrival: {{path: '{path}', settle: 0}}}}")
    for name in ("day/a.csv", "other/b.csv"):
        sensors.sandbox.write(f"{root}/{name}", "1")
    assert sensors.files() == [["/day/a.csv", "/other/b.csv"]]
    folder = sensors.sandbox.root / away
    hidden = folder.rename(sensors.sandbox.root / "unmounted")
    assert sensors.files() == []
    folder.mkdir()
    assert sensors.files() == []
    hidden.rename(folder)
    assert sensors.files() == []


def test_a_file_that_was_taken_away_and_is_delivered_again_is_new(sensors):
    sensors.load(w="triggers: {file_arrival: {path: in, settle: 0, ignore_overwrites: true}}")
    for text in ("1", "2"):
        file = sensors.sandbox.write("in/a.csv", text)
        os.utime(file, (0, 0))
        assert sensors.files() == [["/a.csv"]]
        wait_for_file_clock(sensors.sandbox, file.stat().st_ctime)
        file.unlink()
        assert sensors.files() == []


def test_a_tick_that_was_cut_off_asks_for_the_same_batch_again(sensors):
    sensors.load(w="triggers: {file_arrival: {path: in, settle: 0}}")
    sensors.sandbox.write("in/a.csv", "1")
    [lost] = sensors.evaluate("w", is_lost=True)
    sensors.sandbox.write("in/b.csv", "1")
    [again] = sensors.evaluate("w")
    assert (again.run_key, details(again)) == (lost.run_key, details(lost))
    assert (sensors.files(), sensors.files()) == ([["/b.csv"]], [])


def test_a_first_tick_that_fails_keeps_the_triggers_start(sensors, monkeypatch):
    sensors.load(w="triggers: {file_arrival: {path: in, settle: 0}}")
    file = sensors.sandbox.write("in/a.csv", "1")
    with monkeypatch.context() as patch, pytest.raises(Exception, match="more than 0 files"):
        patch.setattr(file_listing, "MAX_FILES", 0)
        sensors.evaluate("w")
    wait_for_file_clock(sensors.sandbox, file.stat().st_ctime)
    sensors.load(other="")
    assert sensors.files() == [["/a.csv"]]


def test_an_edited_path_keeps_what_the_earlier_one_would_have_run(sensors):
    write = sensors.sandbox.write
    sensors.load(w="triggers: {file_arrival: {path: 'in/day/*.csv', settle: 0}}")
    write("in/day/done.csv", "1")
    assert sensors.files() == [["/done.csv"]]
    write("in/day/missed.csv", "1")
    wait_for_file_clock(sensors.sandbox, write("in/never_watched.txt", "1").stat().st_ctime)

    sensors.load(w="triggers: {file_arrival: {path: in, settle: 0, ignore_overwrites: true}}")
    write("in/new.txt", "1")

    assert (sensors.files(), sensors.files()) == ([["/day/missed.csv", "/new.txt"]], [])


@pytest.mark.parametrize(
    "pattern", ["", "*", "*.csv", "**", "**/*.csv", "*/b*", "d/**/[bc].*", ".*"]
)
def test_a_path_matches_just_the_files_that_it_lists(sandbox, pattern):
    names = ("a.csv", ".a.csv", "a.tmp", "d/b.csv", "d/e/c.txt", "../inbox/a.csv")
    every = [os.path.normpath(sandbox.write(f"in/{name}", "")) for name in names]
    watched = file_listing.WatchedPath("in", str(sandbox.root / "in"), pattern)
    assert {one.path for one in watched.files(None)} == set(filter(watched.matches, every)) != set()


def move(sensors, how):
    """Moves the project as `mv` does, or restores it as `tar` or `cp -r` does."""
    old = sensors.sandbox.root
    new = old.with_name("moved")
    wait_for_file_clock(sensors.sandbox, time.time())
    if how == "mv":
        old.rename(new)
    else:
        shutil.copytree(old, new, copy_function=shutil.copyfile)
        for path in (new, *new.rglob("*")):
            seconds = int((old / path.relative_to(new)).stat().st_mtime)
            os.utime(path, (seconds, seconds) if how == "tar" else None)
        shutil.rmtree(old)
    sensors.sandbox = Sandbox(new)
    sensors.load()


@pytest.mark.parametrize("how", ["mv", "tar", "cp -r"])
def test_a_moved_project_runs_only_what_it_had_not_run(sensors, how):
    sensors.load(w="triggers: {file_arrival: {path: in, settle: 0}}")
    for name in ("same", "changed"):
        os.utime(sensors.sandbox.write(f"in/{name}", "1"), (5.5, 5.5))
    assert sensors.files() == [["/changed", "/same"]]
    for name in ("changed", "missed"):
        sensors.sandbox.write(f"in/{name}", "2")

    move(sensors, how)

    [request] = sensors.evaluate("w")
    expected = [str(sensors.sandbox.root / "in" / name) for name in ("changed", "missed")]
    assert details(request)["file_arrival"]["files"] == expected
    assert sensors.files() == []
    os.utime(sensors.sandbox.write("in/same", "1"), (9, 9))
    assert sensors.files() == [["/same"]]


@pytest.mark.parametrize("how", [None, "mv", "tar", "cp -r"])
def test_the_first_format_of_file_state_carries_over_with_an_edit_and_a_move(sensors, how):
    sensors.load(w="triggers: {file_arrival: {path: 'in/*.csv', settle: 0}}")
    done = sensors.sandbox.write("in/done.csv", "1")
    facts = tags.spread(tags.TRIGGER_DETAILS, {"file_arrival": {"files": [str(done)]}})
    sensors.run("w", tags={**facts, "dagster/sensor_name": "w__default"})
    mark = digest(str(done), f"1 {done.stat().st_mtime_ns}")
    state = {"files/1": {"done": [mark], "pending": {}, "device": 1}}
    TriggerStore(sensors.instance, "nbp/", "w__default").save(state)
    cursor = {"format": 1, "subject": "('in/*.csv', False) None", "turned_on": 1.0}
    cursor |= {"since": "2020-01-01T00:00:00Z", "positions": {"slot": 1, "batch": 1}}
    sensors.cursors["w__default"] = json.dumps(cursor)
    wait_for_file_clock(
        sensors.sandbox, sensors.sandbox.write("in/missed.csv", "1").stat().st_ctime
    )

    sensors.load(w="triggers: {file_arrival: {path: in, settle: 0}}")
    if how:
        move(sensors, how)

    assert (sensors.files(), sensors.files()) == ([["/missed.csv"]], [])


def test_an_edit_of_after_keeps_unread_results_and_adds_no_old_ones(sensors):
    sensors.load(one="", two="", w="triggers: {after: one}")
    sensors.evaluate("w")
    missed, _ = sensors.run("one"), sensors.run("two")
    wait_for_file_clock(sensors.sandbox, time.time())
    sensors.load(w="triggers: {after: [one.t, two], run_if: ONE_SUCCESS, environment: default}")
    assert keys(sensors.evaluate("w")) == [missed]
    assert sensors.evaluate("w", after=600) == sensors.evaluate("w") == []


def test_a_runs_end_is_judged_only_once_its_status_is_stored(sensors):
    sensors.load(up="", w="triggers: {after: up}")
    run = sensors.instance.add_run(dg.DagsterRun("up", status=dg.DagsterRunStatus.STARTED))
    event = dg.DagsterEvent(dg.DagsterEventType.RUN_SUCCESS.value, "up")
    entry = dg.EventLogEntry(None, 20, "", run.run_id, time.time(), None, "up", event)
    sensors.instance.store_event(entry)
    assert sensors.evaluate("w", after=600) == [] and "Excluded" not in sensors.message
    sensors.instance.handle_run_event(run.run_id, event)
    assert (keys(sensors.evaluate("w")), sensors.evaluate("w")) == ([run.run_id], [])


def test_outputs_that_are_added_or_briefly_away_bring_no_old_versions(sensors):
    catalog = catalog_of(sensors.sandbox)

    def publish(name):
        version = finish(draft(catalog, {"a.parquet": {"n": [1]}}, name=name))
        wait_for_file_clock(sensors.sandbox, version.published.timestamp())

    def fired():
        return [key.rpartition("@")[0] for key in keys(sensors.evaluate("w"))]

    sales = "tasks: [{name: extract, notebook: n.ipynb, outputs: [Orders, Users]}]"
    sensors.load(sales=sales, w="triggers: {output_update: Orders}")
    assert fired() == []
    publish("Orders")
    publish("Users")
    sensors.load(w="triggers: {output_update: [Orders, Users]}")
    assert fired() == ["orders@1"]

    storage = sensors.sandbox.root / ".nbp/outputs"
    away = storage.rename(storage.with_name("away"))
    assert fired() == []
    away.rename(storage)
    publish("Users")
    assert fired() == ["users@2"]


def test_the_one_file_that_adlfs_lists_as_a_name_is_found():
    info = {"type": "file", "size": 3, "last_modified": datetime.fromtimestamp(7, UTC)}
    azure = SimpleNamespace(find=lambda path, detail: [path], info=lambda path: info)
    start = SimpleNamespace(path="box/a.csv", fs=azure)
    [file] = file_listing._remote_files(start, "abfs://box/a.csv", "")
    assert (file.path, file.size, file.arrived) == ("abfs://box/a.csv", 3, 7)


@pytest.mark.service
def test_files_arrive_in_a_bucket(sensors):
    with s3_server() as address:
        options = f'{{endpoint_url: "{address}", key: {KEY}, secret: {SECRET}}}'
        storage = f'{{storage: "s3://{BUCKET}/outputs", storage_options: {options}}}'
        sensors.sandbox.write("platform.yaml", f"environments: {{prod: {storage}}}")
        sensors.load(
            w=f"triggers: {{file_arrival: {{path: 's3://{BUCKET}/in/', settle: 0}}}}",
            pattern=f"triggers: {{file_arrival: {{path: 's3://{BUCKET}/in/*.csv', settle: 0}}}}",
        )
        assert sensors.files() == sensors.evaluate("pattern") == []
        for marker in ("in/", "in/empty/", "in/hadoop_$folder$"):
            client(address).call_s3("put_object", Bucket=BUCKET, Key=marker, Body=b"")
        assert sensors.files() == []
        for name in ("in/a.csv", "in/deep/b.csv", "in/c.tmp", "inbox/d.csv"):
            client(address).pipe(f"{BUCKET}/{name}", b"1")

        assert (sensors.files(), sensors.files()) == ([["/a.csv", "/deep/b.csv"]], [])
        [request] = sensors.evaluate("pattern")
        assert details(request)["file_arrival"]["files"] == [f"s3://{BUCKET}/in/a.csv"]


def test_each_new_version_of_an_output_starts_a_run_for_its_window(sensors):
    catalog = catalog_of(sensors.sandbox)

    def publish(name, day):
        return finish(draft(catalog, {"a.parquet": {"n": [1]}}, "replace_range", name, day))

    old = publish("Orders", "2026-01-01")
    wait_for_file_clock(sensors.sandbox, old.published.timestamp())
    sensors.load(
        sales=WINDOW + "tasks: [{name: extract, notebook: n.ipynb, outputs: [Orders, Users]}]",
        any=WINDOW + "triggers: {output_update: [orders, Users]}",
        all=WINDOW + "triggers: {output_update: {outputs: [Orders, Users], condition: all}}",
    )
    for name, day in [("Orders", "2026-01-02"), ("Orders", "2026-01-03"), ("Users", "2026-01-02")]:
        publish(name, day)

    assert [one.partition_key[-2:] for one in sensors.evaluate("any")] == ["02", "03", "02"]
    [request] = sensors.evaluate("all")
    assert request.partition_key == "2026-01-02"
    assert details(request)["table_update"]["updated_tables"] == ["orders", "users"]
    assert sensors.evaluate("any") == sensors.evaluate("all") == []
    assert datetime.fromisoformat(request.tags[tags.TRIGGER_TIME]) <= datetime.now(UTC)
    assert finish(draft(catalog, {"a.parquet": {"n": [1]}}, window="2026-01-01")).set_aside
    assert sensors.evaluate("any") == []
