import errno
import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path
from threading import Barrier

import psycopg2
import pytest

from notebook_platform.compute.ledger import in_use, place
from notebook_platform.compute.postgres import PostgresStore
from notebook_platform.compute.shares import FORGET_TICKS, Shares
from notebook_platform.compute.stores import FileStore
from notebook_platform_tests.compute.specs import spec
from notebook_platform_tests.postgres_server import postgres_server
from notebook_platform_tests.projects import wait_for


@pytest.fixture(scope="module")
def postgres():
    with postgres_server() as server:
        yield server


class Ledger:
    def __init__(self, kind, *address):
        self.kind, self.address, self.runs, self.with_pods = kind, address, [], set()

    def store(self):
        return self.kind(*self.address, lambda claim: claim.task in self.with_pods)

    def run(self, name):
        # A second passes at each look at the clock, so that no answer comes from its cache.
        self.runs.append(Shares(self.store(), name, name, count().__next__))
        return self.runs[-1]

    def used(self):
        with closing(self.store()) as store:
            return in_use(store.current(), "shared")


@pytest.fixture
def make_ledger(monkeypatch):
    monkeypatch.setattr("notebook_platform.compute.stores.POD_CHECK_SECONDS", 0)
    made = []

    def make(kind, *address):
        made.append(Ledger(kind, *address))
        return made[-1]

    yield make
    for run in (run for ledger in made for run in ledger.runs):
        run.close()


@pytest.fixture(params=["files", pytest.param("postgres", marks=pytest.mark.service)])
def ledger(request, make_ledger, tmp_path):
    if request.param == "files":
        return make_ledger(FileStore, tmp_path)
    return make_ledger(PostgresStore, request.getfixturevalue("database").url, tmp_path)


@pytest.fixture
def database(postgres):
    query(postgres, "DROP TABLE IF EXISTS nbp_ledger, nbp_missing_holders")
    return postgres


def query(postgres, statement):
    with closing(psycopg2.connect(postgres.url)) as link, link, link.cursor() as cursor:
        cursor.execute(statement)
        return cursor.fetchall() if cursor.description else None


def test_runs_share_a_quota_by_weight(ledger):
    first, second = ledger.run("a"), ledger.run("b")
    assert first.request("t", spec("large")) is None
    assert second.request("t", spec("medium")) is None
    assert second.request("u", spec("large")) == (
        'Waiting for 4 CU of compute "shared": 2 of 8 CU free.'
    )
    assert ledger.used() == (6, 0)
    first.release("t")
    assert second.request("u", spec("large")) is None


def test_small_tasks_do_not_starve_a_large_one(ledger):
    small, large = ledger.run("small"), ledger.run("large")
    assert small.request("t1", spec()) is None
    assert large.request("t", spec("xlarge"))
    assert "large/t asked first" in small.request("t2", spec())
    small.release("t1")
    assert small.request("t2", spec())
    assert large.request("t", spec("xlarge")) is None


def test_runs_take_turns_however_many_tasks_one_has_ready(ledger):
    wide, other, whole = ledger.run("wide"), ledger.run("other"), spec("xlarge")
    assert [wide.request(task, whole) is None for task in "abc"] == [True, False, False]
    assert other.request("t", whole)
    wide.release("a")
    assert wide.request("b", whole) is None
    wide.release("b")
    assert wide.request("c", whole)
    assert other.request("t", whole) is None


def test_a_wait_for_a_gpu_holds_up_no_task_that_needs_none(ledger):
    def sized(gpu):
        return spec(gpu=gpu, gpus=1)

    assert ledger.run("a").request("t", sized(0.5)) is None
    assert "0.5 of 1 GPU free" in ledger.run("b").request("t", sized(1))
    assert "b/t asked first" in ledger.run("c").request("t", sized(0.25))
    assert ledger.run("d").request("t", sized(0)) is None


def test_a_task_that_is_no_longer_asked_about_gives_up_its_place(ledger):
    parent, child = ledger.run("parent"), ledger.run("child")
    assert child.request("first", spec()) is None
    assert parent.request("t", spec("xlarge"))
    assert child.request("second", spec())
    for _ in range(FORGET_TICKS + 1):
        parent.maintain()
    assert child.request("second", spec()) is None


def test_simultaneous_requests_never_exceed_the_quota(ledger):
    runs, together = [ledger.run(str(number)) for number in range(12)], Barrier(12)

    def ask(run):
        together.wait()
        return run.request("t", spec("medium"))

    with ThreadPoolExecutor(12) as pool:
        assert list(pool.map(ask, runs)).count(None) == 4


HOLDER = """
import os, sys
from pathlib import Path
from {module} import {kind}
from notebook_platform.compute.shares import Shares
from notebook_platform_tests.compute.specs import spec

shares = Shares({kind}(*{address}), "run", "killed")
shares.request("t", spec("xlarge"))
if step := os.fork():
    print(step, flush=True)
sys.stdin.read()
"""


def test_a_killed_holders_share_comes_back_once_its_steps_are_gone(ledger):
    address = repr(ledger.address).replace("PosixPath", "Path")
    code = HOLDER.format(module=ledger.kind.__module__, kind=ledger.kind.__name__, address=address)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], **pipes) as holder:
        step = int(holder.stdout.readline())
        holder.kill()
        holder.wait()
        waiter = ledger.run("waiter")
        assert waiter.request("t", spec())
        os.kill(step, signal.SIGKILL)
        wait_for(lambda: waiter.request("t", spec()) is None, "the share")


def test_a_share_stays_until_its_pods_are_gone_even_after_its_holder(ledger):
    holder, waiter = ledger.run("holder"), ledger.run("waiter")
    ledger.with_pods = {"ended", "left"}
    for task in ("ended", "left"):
        assert holder.request(task, spec("large"), "notebooks") is None
    holder.release("ended")
    assert ledger.used() == (8, 0)
    ledger.with_pods.remove("ended")
    holder.maintain()
    holder.close()
    assert ledger.used() == (4, 0)
    assert all(waiter.request("t", spec("xlarge")) for _ in range(3))
    ledger.with_pods.clear()
    assert waiter.request("t", spec("xlarge")) is None


def test_a_claim_is_stored_with_the_fields_that_earlier_workers_know(make_ledger, tmp_path):
    assert make_ledger(FileStore, tmp_path).run("a").request("t", spec(), "notebooks") is None
    (stored,) = json.loads((tmp_path / "ledger.json").read_text())["claims"]
    known = "holder run_id workflow task resource cu gpu copies since granted placement"
    assert list(stored) == known.split()


@contextmanager
def full_disk():
    """Makes each write to a file fail, as on a disk without room."""

    def write_bytes(path, content):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Path, "write_bytes", write_bytes)
        yield


def test_a_full_disk_neither_loses_nor_leaks_a_claim(make_ledger, tmp_path):
    ledger = make_ledger(FileStore, tmp_path)
    keeps, releases, ends, waiter = map(ledger.run, "abcd")
    for run in (keeps, releases, ends):
        assert run.request("t", spec("medium")) is None
    with full_disk():
        assert "No space left" in waiter.request("t", spec())
        releases.release("t")
        ends.close()
        keeps.maintain()
        assert ledger.used() == (4, 0)
    releases.maintain()
    assert waiter.request("t", spec()) is None
    assert ledger.used() == (3, 0)
    for run in ledger.runs:
        run.close()
    assert sorted(file.name for file in tmp_path.iterdir()) == ["ledger.json", "ledger.lock"]


def restart(postgres):
    postgres.stop()
    postgres.start()


def restart_at_once(postgres):
    postgres.call("pg_ctl", "-D", "data", "-l", "log", "-m", "immediate", "-w", "restart")


def crash(postgres):
    """Kills a backend, upon which the server ends all others and recovers in place."""

    def starts():
        return (postgres.folder / "log").read_text().count("ready to accept connections")

    before = starts()
    with closing(psycopg2.connect(postgres.url)) as victim:
        os.kill(victim.get_backend_pid(), signal.SIGKILL)
    wait_for(lambda: starts() > before, "crash recovery")


def disconnect(postgres):
    query(
        postgres,
        "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity "
        "WHERE datname = 'dagster' AND pid <> pg_backend_pid()",
    )


@pytest.mark.service
@pytest.mark.parametrize("over_socket", [False, True])
@pytest.mark.parametrize("outage", [restart, restart_at_once, crash, disconnect])
def test_a_gpu_is_not_granted_twice_however_late_its_holder_reconnects(
    database, make_ledger, tmp_path, monkeypatch, outage, over_socket
):
    monkeypatch.setattr("notebook_platform.compute.postgres.RECONNECT_SECONDS", 0)
    url = f"{database.url}?host={database.folder}" if over_socket else database.url
    ledger, gpu = make_ledger(PostgresStore, url, tmp_path), spec(gpu=1, gpus=1)
    holder, waiter = ledger.run("holder"), ledger.run("waiter")
    assert holder.request("t", gpu) is None and waiter.request("t", gpu)
    outage(database)
    reason = waiter.request("t", gpu)
    assert "PostgreSQL" in reason and database.password not in reason
    assert "0 of 1 GPU free" in waiter.request("t", gpu)
    # Its connection is the broken one, so the ledger does not hear of this.
    holder.close()
    assert waiter.request("t", gpu) is None


@pytest.mark.service
def test_shares_are_asked_for_and_kept_while_postgresql_is_down(database, make_ledger, tmp_path):
    ledger = make_ledger(PostgresStore, database.url, tmp_path)
    holder, waiter = ledger.run("holder"), ledger.run("waiter")
    assert holder.request("t", spec("xlarge")) is None
    database.stop()
    holder.maintain()
    reason = waiter.request("t", spec())
    database.start()
    assert "PostgreSQL" in reason and waiter.request("t", spec())
    holder.maintain()
    assert ledger.used() == (8, 0)
    holder.release("t")
    assert waiter.request("t", spec()) is None


@pytest.mark.service
def test_another_projects_holder_has_time_to_reconnect_after_each_crash(
    database, make_ledger, tmp_path, monkeypatch
):
    monkeypatch.setattr("notebook_platform.compute.postgres.RECONNECT_SECONDS", 3600)
    ours, theirs = (make_ledger(PostgresStore, database.url, tmp_path / name) for name in "ab")
    assert theirs.run("holder").request("t", spec()) is None
    for _ in range(2):
        crash(database)
        assert query(database, "SELECT * FROM nbp_missing_holders") == []
        assert ours.used() == (1, 0)
    monkeypatch.setattr("notebook_platform.compute.postgres.RECONNECT_SECONDS", 0)
    assert ours.used() == (0, 0)


@pytest.mark.parametrize(
    ("gpu", "taken", "placed"),
    [
        (0.25, [], [{"0": 0.25}]),
        (0.25, [[{"1": 0.5}]], [{"1": 0.25}]),
        (1, [[{"0": 0.1}]], [{"1": 1}]),
        (1.5, [[{"0": 0.5}]], [{"1": 1, "0": 0.5}]),
        (0.1, [[{"0": 0.7}], [{"0": 0.2}], [{"1": 1}]], [{"0": 0.1}]),
        (0.6, [[{"0": 0.6}], [{"1": 0.6}]], None),
    ],
)
def test_decimal_shares_are_packed_onto_devices(gpu, taken, placed):
    assert place(gpu, 1, 2, taken) == placed
