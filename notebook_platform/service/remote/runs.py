"""Starts, follows and reads the runs of a server."""

import signal
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from pydantic import PrivateAttr

from notebook_platform.base.errors import NbpError
from notebook_platform.orchestration.state.results import RunResult
from notebook_platform.registry.names import safe_name
from notebook_platform.service.logs import AttemptLog, PrintedText, followed
from notebook_platform.service.remote.connection import PAGE, Connection, segment
from notebook_platform.service.report_files import ReportFile, write_report
from notebook_platform.service.run_models import Run, RunSummary

_LONGEST_PAUSE = 2


class _RemoteLog(AttemptLog):
    _read: Callable[[int], Iterator[bytes]] = PrivateAttr()

    def pieces(self, start: int = 0) -> Iterator[bytes]:
        return self._read(start)


class RemoteRuns:
    """`start` and `repair` return at once, and `wait` follows a run to its end."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def url_of(self, run: RunResult) -> str:
        return f"{self._connection.url}/runs/{run.run_id}"

    def start(self, workflow: str, **options: Any) -> Run:
        if "/" in workflow and Path(workflow).suffix:
            raise NbpError(f"{workflow} is a file, and a server runs only its workflows. Name one.")
        name = safe_name(workflow) if "/" in workflow else workflow
        return self._queue(f"/workflows/{segment(name)}/runs", options)

    def repair(self, run: str, **options: Any) -> Run:
        return self._queue(f"/runs/{segment(run)}/repair", options)

    def _queue(self, path: str, options: dict[str, Any]) -> Run:
        # Once the server has answered, a start whose answer is lost is sent again.
        self._connection.get("/me")
        return Run.model_validate(self._connection.change("POST", path, options, str(uuid.uuid4())))

    def wait(self, run: Run, on_change: Callable[[Run], None]) -> Run:
        """Returns the run once it has ended. Ctrl-C or SIGTERM cancels it."""
        before = signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            on_change(run)
            for run in self._until_ended(run.run_id):  # noqa: B020
                on_change(run)
        except KeyboardInterrupt:
            # It may have ended meanwhile.
            with suppress(NbpError):
                self.cancel(run.run_id)
            on_change(run := self.show(run.run_id))
        finally:
            signal.signal(signal.SIGTERM, before)
        return run

    def _until_ended(self, run: str) -> Iterator[Run]:
        pause = 0.1
        while not (found := self.show(run)).state.is_final:
            yield found
            time.sleep(pause := min(pause * 1.1, _LONGEST_PAUSE))
        yield found

    def list(self, workflow: str | None = None, *, limit: int = 20) -> Sequence[RunSummary]:
        items = self._connection.items("/runs", workflow=workflow, limit=min(limit, PAGE))
        return [RunSummary.model_validate(item) for item in islice(items, limit)]

    def show(self, run: str) -> Run:
        return Run.model_validate(self._connection.get(f"/runs/{segment(run)}"))

    def cancel(self, run: str) -> Run:
        return Run.model_validate(self._connection.change("POST", f"/runs/{segment(run)}/cancel"))

    def logs(self, run: RunResult, task: str | None = None) -> Sequence[AttemptLog]:
        items = self._connection.items(f"/runs/{run.run_id}/logs", task=task, limit=PAGE)
        logs = [_RemoteLog.model_validate(item) for item in items]
        path = f"/runs/{run.run_id}/log"
        for log in logs:
            log._read = partial(self._connection.pieces, path, task=log.task, attempt=log.attempt)
        return logs

    def follow(self, run: str, task: str | None = None) -> Iterator[PrintedText]:
        return followed(self._until_ended(self.show(run).run_id), self.logs, task)

    def report(
        self, run: str, output: Path | None = None, *, hide_code: bool = False
    ) -> ReportFile:
        found, query = self.show(run), {"hide_code": hide_code}
        page = self._connection.send("GET", f"/runs/{found.run_id}/report", query=query).text
        return write_report(found, page, output or Path())
