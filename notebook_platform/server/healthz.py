"""Answers `/healthz`, which anyone may ask, and so names no more than the checks that fail."""

import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from http import HTTPStatus
from pathlib import Path
from threading import Lock, Thread

from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from notebook_platform.dagster_compat.health import SILENCE_SECONDS, silent_daemons
from notebook_platform.dagster_compat.webserver import Host
from notebook_platform.registry.project import Project

_ANSWER_SECONDS = 5
_FRESH_SECONDS = 1
_QUICK_DAEMONS = {"SENSOR": 90, "SCHEDULER": 180}
"""These send a heartbeat every 30 and 60 seconds, so their silence tells sooner than the rest's."""


class _Check:
    """Runs in one thread at a time, since a database or a code server that is away may hang it."""

    def __init__(self, passes: Callable[[], bool]) -> None:
        self._passes, self._lock = passes, Lock()
        self._latest: Future[bool] | None = None
        self._began = 0.0

    def begin(self) -> Future[bool]:
        with self._lock:
            is_old = time.monotonic() - self._began > _FRESH_SECONDS
            if self._latest is None or (self._latest.done() and is_old):
                self._latest, self._began = Future(), time.monotonic()
                Thread(target=self._run, args=(self._latest,), daemon=True).start()
            return self._latest

    def _run(self, result: Future[bool]) -> None:
        try:
            result.set_result(self._passes())
        except Exception:
            result.set_result(False)


class HealthCheck:
    def __init__(self, root: Path, host: Host) -> None:
        self._root, self._host = root, host
        self._checks = {
            "database": _Check(lambda: host.instance.get_run_ids(limit=1) is not None),
            "scheduler": _Check(self._is_ticking),
            "code": _Check(self._is_loaded),
        }

    def results(self) -> dict[str, bool]:
        begun = {name: check.begin() for name, check in self._checks.items()}
        wait(begun.values(), _ANSWER_SECONDS)
        return {name: one.done() and one.result() for name, one in begun.items()}

    def endpoint(self, request: Request) -> Response:
        results = self.results()
        is_healthy = all(results.values())
        status = HTTPStatus.OK if is_healthy else HTTPStatus.SERVICE_UNAVAILABLE
        headers = {"Cache-Control": "no-store"}
        return JSONResponse({"healthy": is_healthy, "checks": results}, status, headers)

    def _is_ticking(self) -> bool:
        return not silent_daemons(
            self._host.instance, time.time() - SILENCE_SECONDS, _QUICK_DAEMONS
        )

    def _is_loaded(self) -> bool:
        # With a mistake in platform.yaml, every job loads as a stand-in that fails.
        return not Project(self._root).platform_file.errors and not self._host.load_error()
