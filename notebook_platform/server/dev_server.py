"""Runs the code server, the daemon and the web UI as one service on this machine."""

import os
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

import dagster as dg
import psutil

from notebook_platform.base.errors import NbpError
from notebook_platform.base.locks import try_lock
from notebook_platform.dagster_compat.health import LocationProbe
from notebook_platform.dagster_compat.services import Services
from notebook_platform.orchestration.run_launcher import NotebookRunLauncher, is_resumable
from notebook_platform.orchestration.runs.dead_workers import close_abandoned_runs
from notebook_platform.orchestration.state import tags
from notebook_platform.orchestration.state.instance import (
    instance_folder,
    open_instance,
)
from notebook_platform.orchestration.state.locations import location_of
from notebook_platform.orchestration.state.ownership import own_runs
from notebook_platform.registry.project import PROJECT_VARIABLE, Project
from notebook_platform.server.health import HealthMonitor

HOST = "127.0.0.1"
_DEFAULT_PORT = 3000
_MAX_DEATHS, _DEATHS_SECONDS = 5, 120
_Status = dg.DagsterRunStatus
# It ends the services if this process is killed outright: its input then closes.
_GUARD = ("/bin/sh", "-c", 'trap "" INT TERM HUP; read -r _; kill "$@" 2>/dev/null', "guard")


class ServiceDiedError(Exception):
    """One of the three processes did not start, or keeps ending."""


class DevServer:
    def __init__(self, project: Project, port: int | None, say: Callable[[str], None]) -> None:
        self._project, self._port, self._say = project, port or _port_of(project), say
        self._url = f"http://{HOST}:{self._port}"
        self._stop = threading.Event()
        self._is_impatient = False
        self._processes: dict[str, psutil.Popen] = {}
        self._guards: dict[str, subprocess.Popen[bytes]] = {}
        self._deaths: list[float] = []
        self._started: dict[str, float] = {}

    def serve(self, log_level: str) -> None:
        """Starts the three processes, and keeps them running until a signal comes."""
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number is not signal.SIGHUP or signal.getsignal(number) is not signal.SIG_IGN:
                signal.signal(number, self._on_signal)
        with ExitStack() as stack:
            instance = stack.enter_context(open_instance(self._project))
            stack.enter_context(self._only_one())
            self._check_port()
            # A socket's path may hold about 100 bytes, which a deep TMPDIR would exceed.
            scratch = Path(stack.enter_context(TemporaryDirectory(prefix="nbp-", dir="/tmp")))
            location = location_of(self._project, instance).name
            services = Services(instance, scratch, location, log_level, NotebookRunLauncher)
            probe = LocationProbe(services.socket, location, tags.BROKEN)
            monitor = HealthMonitor(self._project, instance, probe, lambda: self._started["daemon"])
            stack.callback(self._shut_down, instance)
            # The daemon's monitoring would fail a run that was starting when the machine stopped.
            close_abandoned_runs(self._project, instance, is_server=True)
            self._start("code server", services.code_server(self._project.root))
            # A server whose worker crashed while loading answers no ping, but tells its error.
            if not self._wait_until(lambda: services.is_code_served() or probe.has_failed()):
                return
            self._start("daemon", services.daemon())
            self._start("web server", services.web_server(HOST, self._port))
            if self._wait_until(self._is_listening):
                self._say(f"Serving {self._url}. Ctrl-C stops.")
                done = threading.Event()
                stack.callback(done.set)
                # A probe can take minutes, which must not hold up a restart or a stop.
                threading.Thread(target=monitor.watch, args=(self._say, done), daemon=True).start()
                self._wait_until(lambda: False, restarts=True)

    def _on_signal(self, number: int, frame: object) -> None:
        self._is_impatient = self._stop.is_set()
        self._stop.set()

    @contextmanager
    def _only_one(self) -> Iterator[None]:
        folder = instance_folder(self._project)
        with (folder / ".nbp-dev.lock").open("a") as lock:
            if not try_lock(lock):
                raise NbpError(
                    f"Another `nbp dev` is using {folder}, and two would start each run twice. "
                    "Use that one, or stop it first."
                )
            yield

    def _check_port(self) -> None:
        try:
            socket.create_server((HOST, self._port)).close()
        except OSError as error:
            cause = os.strerror(error.errno or 0)
            raise NbpError(
                f"Cannot use port {self._port}: {cause}. Choose one with --port."
            ) from None

    def _is_listening(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self._port)) == 0

    def _start(self, name: str, command: list[str]) -> None:
        variables = {
            PROJECT_VARIABLE: str(self._project.root),
            "DAGSTER_HOME": str(instance_folder(self._project)),
            "DAGSTER_DISABLE_TELEMETRY": "1",
            # Dagster would delete the switches of the instance's other projects after 12 hours.
            "DAGSTER_SCHEDULE_ORPHANED_STATE_RETENTION_SECONDS": str(10**10),
            "NBP_URL": self._url,
        }
        self._started[name] = time.time()
        # In a session of its own, Ctrl-C does not reach it, and things stop in order.
        self._processes[name] = process = psutil.Popen(
            command,
            cwd=self._project.root,
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            start_new_session=True,
        )
        guard = [*_GUARD, str(process.pid)]
        self._guards[name] = subprocess.Popen(guard, stdin=subprocess.PIPE, start_new_session=True)

    def _wait_until(self, condition: Callable[[], bool], *, restarts: bool = False) -> bool:
        """Waits until the condition holds. Returns `False` if the server is stopped first."""
        while not self._stop.wait(0.2):
            for name, process in list(self._processes.items()):
                if process.poll() is None:
                    continue
                ending = f"The {name} ended with code {process.returncode}."
                now = time.monotonic()
                self._deaths = [at for at in self._deaths if now - at < _DEATHS_SECONDS] + [now]
                if not restarts or len(self._deaths) > _MAX_DEATHS:
                    raise ServiceDiedError(ending)
                self._say(f"{ending} Starting it again.")
                self._dismiss_guard(name)
                self._start(name, list(process.args))
            if condition():
                return True
        return False

    def _dismiss_guard(self, name: str) -> None:
        guard = self._guards.pop(name)
        guard.kill()
        guard.communicate()

    def _shut_down(self, instance: dg.DagsterInstance) -> None:
        self._say("Stopping.")
        self._end("daemon", "web server")
        self._end("code server")
        for name in list(self._guards):
            self._dismiss_guard(name)
        close_abandoned_runs(self._project, instance)
        self._name_runs_under_way(instance)

    def _end(self, *names: str) -> None:
        ending = [self._processes[name] for name in names if name in self._processes]
        family: list[psutil.Process] = []
        for process in ending:
            with suppress(psutil.NoSuchProcess):
                family += [process, *process.children(recursive=True)]
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.terminate()
        self._await(lambda: not any(map(_is_alive, family)), seconds=15)
        for member in filter(_is_alive, family):
            with suppress(psutil.NoSuchProcess):
                member.kill()
        for process in ending:
            process.wait()

    def _name_runs_under_way(self, instance: dg.DagsterInstance) -> None:
        under_way = dg.RunsFilter(statuses=[_Status.STARTING, _Status.STARTED])
        for record in own_runs(self._project, instance, under_way):
            if is_resumable(run := record.dagster_run):
                self._say(f"{run.job_name} goes on. To stop it: nbp cancel {run.run_id[:8]}")

    def _await(self, condition: Callable[[], bool], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while not condition() and time.monotonic() < deadline and not self._is_impatient:
            time.sleep(0.1)


def _port_of(project: Project) -> int:
    address = urlsplit(project.platform.url)
    is_local = address.hostname in ("127.0.0.1", "localhost")
    return address.port if is_local and address.port else _DEFAULT_PORT


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
