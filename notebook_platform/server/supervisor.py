"""Runs the code server, the daemon and the web UI as one service on this machine."""

import errno
import os
import re
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

import dagster as dg
import psutil

from notebook_platform.access.tokens import given_token, owners_token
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
from notebook_platform.registry.environment_secrets import secret_sources
from notebook_platform.registry.models.platform import Platform
from notebook_platform.registry.project import (
    PROJECT_VARIABLE,
    TOKEN_VARIABLE,
    URL_VARIABLE,
    Project,
)
from notebook_platform.server.health import HealthMonitor
from notebook_platform.server.rules import public_origin
from notebook_platform.server.settings import Settings

_WEB_SERVER = "web server"
_EVERY_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_DEFAULT_PORT = 3000
_MAX_DEATHS, _DEATHS_SECONDS, _REST_SECONDS = 5, 120, 10
_Status = dg.DagsterRunStatus
# It ends the services if this process is killed outright: its input then closes.
_GUARD = ("/bin/sh", "-c", 'trap "" INT TERM HUP; read -r _; kill "$@" 2>/dev/null', "guard")


class ServiceDiedError(Exception):
    """One of the three processes did not start, or keeps ending."""


class Supervisor:
    """Restarts a process that dies. If they keep dying, it gives up or slows down."""

    def __init__(
        self,
        project: Project,
        say: Callable[[str], None],
        *,
        host: str,
        port: int | None,
        prefix: str | None,
        gives_up: bool,
    ) -> None:
        self._project, self._say, self._gives_up = project, say, gives_up
        self._settings = Settings(project.root)
        urls = self._settings.urls
        self._host, self._port = host, port or _port_of(urls)
        self._prefix = _checked_prefix(
            urlsplit(urls[0]).path if prefix is None and urls else prefix
        )
        self._own_host = _EVERY_ADDRESS.get(host, host)
        shown = f"[{self._own_host}]" if ":" in self._own_host else self._own_host
        self._url = f"http://{shown}:{self._port}{self._prefix}"
        self._ended: dict[str, float] = {}
        """Says when each process that has died is to be started again."""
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
            token = owners_token(self._project)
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
            self._start(_WEB_SERVER, services.web_server(self._host, self._port, self._prefix))
            if self._wait_until(self._is_listening):
                self._say(f"Serving {self._url}. Ctrl-C stops.")
                self._say(self._how_to_sign_in(token))
                done = threading.Event()
                stack.callback(done.set)
                # A probe can take minutes, which must not hold up a restart or a stop.
                threading.Thread(target=monitor.watch, args=(self._say, done), daemon=True).start()
                self._wait_until(lambda: False, restarts=True)

    def _how_to_sign_in(self, token: str) -> str:
        public = public_origin(self._settings.urls)
        url = f"{public}{self._prefix}" if public else self._url
        # Whoever reads a service's log must not get a token that its owner keeps elsewhere.
        if self._settings.access.oidc:
            return f"People sign in at {url}/ through {self._settings.access.oidc.issuer}."
        if given_token():
            return f"Sign in at {url}/ with the token in {TOKEN_VARIABLE}."
        return f"Sign in with {self._url}/?token={token}"

    def _on_signal(self, number: int, frame: object) -> None:
        self._is_impatient = self._stop.is_set()
        self._stop.set()

    @contextmanager
    def _only_one(self) -> Iterator[None]:
        folder = instance_folder(self._project)
        with (folder / ".nbp-dev.lock").open("a") as lock:
            if not try_lock(lock):
                raise NbpError(
                    f"Another `nbp dev` or `nbp serve` is using {folder}, and two would start "
                    "each run twice. Use that one, or stop it first."
                )
            yield

    def _check_port(self) -> None:
        try:
            family = socket.AF_INET6 if ":" in self._host else socket.AF_INET
            socket.create_server((self._host, self._port), family=family).close()
        except OSError as error:
            if error.errno in (errno.EADDRINUSE, errno.EACCES):
                cause = f"Cannot use port {self._port}: {os.strerror(error.errno)}."
                raise NbpError(f"{cause} Choose one with --port.") from None
            raise NbpError(
                f'"{self._host}" is no address of this machine. Give --host one, or 0.0.0.0.'
            ) from None

    def _is_listening(self) -> bool:
        with suppress(OSError), socket.create_connection((self._own_host, self._port)):
            return True
        return False

    def _start(self, name: str, command: list[str]) -> None:
        variables = {
            PROJECT_VARIABLE: str(self._project.root),
            "DAGSTER_HOME": str(instance_folder(self._project)),
            "DAGSTER_DISABLE_TELEMETRY": "1",
            # Dagster would delete the switches of the instance's other projects after 12 hours.
            "DAGSTER_SCHEDULE_ORPHANED_STATE_RETENTION_SECONDS": str(10**10),
            URL_VARIABLE: os.environ.get(URL_VARIABLE) or self._url,
        }
        # A task could read the variables of the processes above it.
        withheld = set() if name == _WEB_SERVER else self._credential_variables()
        inherited = {key: value for key, value in os.environ.items() if key not in withheld}
        self._started[name] = time.time()
        # In a session of its own, Ctrl-C does not reach it, and things stop in order.
        self._processes[name] = process = psutil.Popen(
            command,
            cwd=self._project.root,
            env=inherited | variables,
            stdin=subprocess.DEVNULL,
            start_new_session=True,
        )
        guard = [*_GUARD, str(process.pid)]
        self._guards[name] = subprocess.Popen(guard, stdin=subprocess.PIPE, start_new_session=True)

    def _credential_variables(self) -> set[str | None]:
        platform = self._project.platform_file.partial or Platform()
        rest = platform.model_copy(update={"access": None})
        own, needed = (
            {one.env for one in secret_sources(part)} for part in (platform.access, rest)
        )
        return {TOKEN_VARIABLE} | (own - needed)

    def _wait_until(self, condition: Callable[[], bool], *, restarts: bool = False) -> bool:
        """Waits until the condition holds. Returns `False` if the server is stopped first."""
        while not self._stop.wait(0.2):
            for name, process in list(self._processes.items()):
                if process.poll() is not None and name not in self._ended:
                    self._ended[name] = self._note_death(name, process.returncode, restarts)
                if self._ended.get(name, float("inf")) <= time.monotonic():
                    del self._ended[name]
                    self._start(name, list(process.args))
            if condition():
                return True
        return False

    def _note_death(self, name: str, code: int, restarts: bool) -> float:
        """Returns when to start the process again, or raises."""
        ending, now = f"The {name} ended with code {code}.", time.monotonic()
        self._deaths = [at for at in self._deaths if now - at < _DEATHS_SECONDS] + [now]
        keeps_dying = len(self._deaths) > _MAX_DEATHS
        if not restarts or (keeps_dying and self._gives_up):
            raise ServiceDiedError(ending)
        self._say(f"{ending} Starting it again{f' in {_REST_SECONDS} seconds' * keeps_dying}.")
        self._dismiss_guard(name)
        return now + _REST_SECONDS * keeps_dying

    def _dismiss_guard(self, name: str) -> None:
        guard = self._guards.pop(name)
        guard.kill()
        guard.communicate()

    def _shut_down(self, instance: dg.DagsterInstance) -> None:
        self._say("Stopping.")
        self._end("daemon", _WEB_SERVER)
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


def _port_of(urls: Sequence[str]) -> int:
    address = urlsplit(urls[0] if urls else "")
    is_local = address.hostname in ("127.0.0.1", "localhost")
    return address.port if is_local and address.port else _DEFAULT_PORT


def _checked_prefix(given: str | None) -> str:
    prefix = "".join(f"/{part}" for part in (given or "").split("/") if part)
    if not re.fullmatch(r"(/[\w~@-][\w.~@-]*)*", prefix, re.ASCII):
        raise NbpError(f'"{given}" cannot be the path to serve under. Write one like /nbp.')
    return prefix


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
