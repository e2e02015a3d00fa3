"""Finds the logs of a run's attempts, and follows them as they grow."""

import codecs
import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pydantic import computed_field

from notebook_platform.base.errors import NotFound, suggest
from notebook_platform.orchestration.state.results import RunResult, TaskResult
from notebook_platform.registry.project import Project
from notebook_platform.service.base import ServiceModel

_PAUSE = 0.2
_PIECE_BYTES = 1 << 20


class AttemptLog(ServiceModel):
    task: str
    attempt: str
    file: Path

    @computed_field  # type: ignore[prop-decorator]
    @property
    def text(self) -> str:
        return b"".join(self.pieces()).decode("utf-8", "replace")

    def pieces(self, start: int = 0) -> Iterator[bytes]:
        """Yields the bytes from `start` to where the log ends now."""
        with suppress(FileNotFoundError), self.file.open("rb") as file:
            end = self.file.stat().st_size
            file.seek(start)
            while file.tell() < end and (piece := file.read(_PIECE_BYTES)):
                yield piece


class PrintedText(ServiceModel):
    task: str
    attempt: str
    text: str


def logs_of(project: Project, result: RunResult, task: str | None) -> list[AttemptLog]:
    from notebook_platform.execution.attempt import LOG_FILE

    if task is not None and task not in result.tasks:
        raise NotFound(f'The run has no task "{task}". {suggest(task, result.tasks)}')
    logs = []
    for name in result.tasks if task is None else [task]:
        if run_id := result.tasks[name].run_id:
            folder = project.task_folder(run_id, *result.split(name))
            for file in sorted(folder.rglob(LOG_FILE), key=_in_number_order):
                attempt = str(file.parent.relative_to(folder))
                logs.append(AttemptLog(task=name, attempt=attempt, file=file))
    return logs


def _in_number_order(path: Path) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(9), str(path))


@dataclass
class _Tail:
    log: AttemptLog
    position: int = 0
    decoder: codecs.IncrementalDecoder = field(
        default_factory=lambda: codecs.getincrementaldecoder("utf-8")("replace")
    )

    def read(self) -> Iterator[PrintedText]:
        """Yields what the file has gained. What it gains meanwhile waits for the other logs."""
        for piece in self.log.pieces(self.position):
            self.position += len(piece)
            if text := self.decoder.decode(piece):
                yield PrintedText(task=self.log.task, attempt=self.log.attempt, text=text)


def followed(
    results: Iterable[RunResult],
    find_logs: Callable[[RunResult, str], Iterable[AttemptLog]],
    task: str | None,
) -> Iterator[PrintedText]:
    """Yields each log's new text whenever there is a new result, until the task or run ends."""
    tails: dict[Path, _Tail] = {}
    drained: dict[str, TaskResult] = {}
    for result in results:
        began = time.thread_time()
        # A queued run may not list its tasks yet.
        for name in result.tasks if task is None or not result.tasks else [task]:
            if name not in drained or drained[name] != result.tasks[name]:
                for log in find_logs(result, name):
                    yield from tails.setdefault(log.file, _Tail(log)).read()
                if result.tasks[name].state.is_final:
                    drained[name] = result.tasks[name]
        if result.ended or (task in drained and drained[task].run_id == result.run_id):
            return
        time.sleep(_PAUSE + min(time.thread_time() - began, 2))
