"""The faults. Each takes the machine and a random source, and gives a function that mends it.

One that finds nothing to hit raises `NoVictim`, and does not count. The round has a process
namespace of its own, so every process that it sees is one that it started.
"""

import errno
import os
import signal
import sqlite3
from contextlib import suppress

import psutil

from notebook_platform_tests.chaos.project import WORKFLOWS

_WORKERS = ("launched_worker", "child_worker")


class NoVictim(Exception):
    pass


def product_processes():
    """Returns each live process of the platform with its command line."""
    own = {os.getpid(), *(one.pid for one in psutil.Process().parents())}
    found = {}
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            command = " ".join(process.cmdline())
            is_server = "postgres" in process.name() or "http-backend" in command
            if command and process.pid not in own and not is_server:
                found[process] = command
    return found


def _depths(*marks):
    """Gives each process that has a mark, and how many forks lie between it and the first such."""
    marked = {
        one.pid: one for one, text in product_processes().items() if any(m in text for m in marks)
    }
    for process in marked.values():
        with suppress(psutil.Error):
            depth, parent = 0, process.ppid()
            while parent in marked:
                depth, parent = depth + 1, marked[parent].ppid()
            yield process, depth, process.num_threads()


def _kill_one(random, victims):
    if not victims:
        raise NoVictim
    try:
        random.choice(victims).kill()
    except psutil.NoSuchProcess:
        raise NoVictim from None


def kill_kernel(machine, random):
    # A warm kernel is a fork of its supervisor, which is a fork of the fork server.
    forks = _depths("fork_server", "runtime/start.py")
    _kill_one(random, [one for one, depth, _ in forks if depth == 2])


def kill_step(machine, random):
    # The watchdog is a fork of the worker too, but has one thread.
    steps = [one for one, depth, threads in _depths(*_WORKERS) if depth and threads > 1]
    _kill_one(random, steps)


def kill_worker(machine, random):
    forks = _depths("launched_worker"), _depths("child_worker")
    _kill_one(random, [one for found in forks for one, depth, _ in found if depth == 0])


def kill_daemon(machine, random):
    _kill_one(random, [one for one, _, _ in _depths("dagster._daemon")])


def kill_code_server(machine, random):
    _kill_one(random, [one for one, _, _ in _depths("server.code", "api grpc")])


def stop_server(machine, random):
    if not machine.is_serving:
        raise NoVictim
    machine.server.terminate()


def stop_machine(machine, random):
    """Sends every process SIGTERM, as a shutdown does, or SIGKILL, as a power cut."""
    if not machine.is_serving:
        raise NoVictim
    victims = product_processes()
    for number in random.choice([[signal.SIGTERM], [signal.SIGSTOP, signal.SIGKILL]]):
        for process in victims:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)


def restart_database(machine, random):
    """Stops PostgreSQL, in order or as in a crash. SQLite has no server, so it is locked."""
    if machine.postgres:
        mode = random.choice(["fast", "immediate"])
        machine.postgres.call("pg_ctl", "-D", "data", "-m", mode, "-w", "stop")
        return machine.postgres.start
    files = sorted(machine.sandbox.root.glob(".nbp/dagster/*/*.db"))
    files.append(machine.sandbox.root / ".nbp/dagster/history/runs/index.db")
    connection = sqlite3.connect(random.choice(files), isolation_level=None, timeout=1)
    try:
        connection.execute("BEGIN EXCLUSIVE")
    except sqlite3.OperationalError:
        connection.close()
        raise NoVictim from None
    return connection.close


def fill_disk(machine, random):
    ballast = machine.disk / "ballast"
    with ballast.open("wb", buffering=0) as file:
        try:
            while True:
                file.write(bytes(1 << 20))
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
    return ballast.unlink


def break_yaml(machine, random):
    name = random.choice(["platform.yaml", *(f"workflows/{one}.yaml" for one in WORKFLOWS)])
    file = machine.sandbox.root / name
    text = file.read_text()
    mistake = random.choice(["tasks: [\n", "no_such_key: 1\n"])
    # On a full disk this leaves the file empty or cut short, as an editor would.
    with suppress(OSError):
        file.write_text(text + mistake)
    return lambda: file.write_text(text)


def lose_git_remote(machine, random):
    machine.git.is_down = True
    return lambda: setattr(machine.git, "is_down", False)


def lose_alert_receiver(machine, random):
    """Makes the receiver refuse alerts, or take them and not answer."""
    if random.random() < 0.5:
        machine.hook.answers.clear()
        return machine.hook.answers.set
    machine.hook.failures = 10**9
    return lambda: setattr(machine.hook, "failures", 0)


# The servers take many seconds to start, and a round in which they are mostly down tests little.
WEIGHTS = {
    kill_kernel: 4,
    kill_step: 4,
    kill_worker: 3,
    kill_daemon: 2,
    kill_code_server: 2,
    stop_server: 1,
    stop_machine: 1,
    restart_database: 3,
    fill_disk: 3,
    break_yaml: 3,
    lose_git_remote: 2,
    lose_alert_receiver: 2,
}


def plan(random, count):
    """Returns the faults in their order. Each kind comes once before any comes again."""
    chosen = random.sample(list(WEIGHTS), len(WEIGHTS))
    deck = [fault for fault, weight in WEIGHTS.items() for _ in range(weight)]
    while len(chosen) < count:
        chosen += random.sample(deck, len(deck))
    return chosen[:count]
