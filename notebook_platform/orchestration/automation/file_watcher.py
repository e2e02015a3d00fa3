"""Evaluates `file_arrival:` triggers: one run for each batch of files that has stopped changing."""

import time
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from notebook_platform.base.errors import NbpError
from notebook_platform.ingest.file_listing import File, WatchedPath
from notebook_platform.orchestration.automation.evaluation import (
    MAX_WAIT_SECONDS,
    SensorEvaluation,
    TriggerEvent,
)
from notebook_platform.orchestration.automation.marked_files import marked_files
from notebook_platform.orchestration.automation.registry_changes import last_saved
from notebook_platform.orchestration.automation.seen_files import SeenFiles, digest, is_same_time
from notebook_platform.orchestration.state.identity import former_roots, rebased, witness_time
from notebook_platform.outputs.environments import find_environment
from notebook_platform.registry.models.schedules import FileArrival

MAX_BATCH = 1000
"""More files than this are spread over several runs, so that each run can name all of its own."""


@dataclass
class _State:
    """What a trigger knows of its files, whose names are relative to the watched folder."""

    path: str
    environment: str
    witness: int
    since: str = ""
    """The `since` of the cursor that this state belongs to."""
    copied: float = 0
    """When the project was found to be a copy whose files have new times."""
    seen: dict[str, list[Any]] = field(default_factory=dict)
    pending: dict[str, float] = field(default_factory=dict)
    """When each new file was first seen as it is now."""
    batch: int = 0
    event: dict[str, Any] = field(default_factory=dict)
    """The latest batch, which is asked for again until the cursor shows that it has its run."""


def watch_files(evaluation: SensorEvaluation, arrival: FileArrival) -> None:
    cursor, environment = evaluation.cursor, evaluation.environment
    watched, witness = WatchedPath.of(arrival.path, environment), witness_time(evaluation.project)
    stored = evaluation.state.load("files")
    state = _State(**stored) if stored else _State(arrival.path, environment.name, witness)
    # Only a cursor of format 1 has a slot.
    is_marked = not stored and "slot" in cursor.positions
    if is_marked:
        state.path, state.since = cursor.earlier_path or arrival.path, cursor.since.isoformat()
        state.batch = cursor.positions.get("batch", 0)
    earlier = _earlier_path(evaluation, state, watched)
    is_begun = state.since == cursor.since.isoformat()
    if is_begun and state.batch > cursor.positions.get("batch", 0):
        _fire(evaluation, state, earlier)
        return
    if not is_same_time(state.witness, witness):
        state.copied = time.time()
    files = watched.files(environment)
    if is_marked and not files:
        evaluation.status = "No new files."
        return

    seen = SeenFiles(watched, evaluation.project, state.copied, arrival.ignore_overwrites)
    seen.restore(state.seen, earlier)
    old = marked_files(evaluation, files) if is_marked else []
    if not is_begun:
        state.batch, state.event, state.pending = 0, {}, {}
        old = [file for file in files if is_before(file.arrived, cursor.since)]
    elif earlier != watched:
        # A file that the earlier path matches came while it was watched, whenever that was.
        edited = last_saved(evaluation.project)
        added = (file for file in files if not earlier.matches(file.path))
        old += [file for file in added if is_before(file.arrived, edited)]
    for file in old:
        seen.add(file)
    new = seen.take_listing(files, evaluation.now.timestamp())

    if batch := _settle(evaluation, arrival, watched, state, new):
        for file in batch:
            seen.add(file)
        state.batch += 1
        key = digest(f"{cursor.since} {state.batch}", *(_mark(watched, file) for file in batch))
        names = [watched.name_of(file.path) for file in batch]
        state.event = {"key": key, "time": evaluation.now.isoformat(), "files": names}
        _fire(evaluation, state, watched)
    count = len(state.pending)
    evaluation.status = f"{count} new files are settling." if count else "No new files."
    state.path, state.environment, state.witness = arrival.path, environment.name, witness
    state.since, state.seen = cursor.since.isoformat(), seen.stored()
    if vars(state) != stored:
        evaluation.unsaved["files"] = vars(state)


def is_before(arrived: float, since: datetime) -> bool:
    """Returns whether a file surely arrived before a time. A tie counts as a new arrival."""
    # S3 and some file systems keep whole seconds.
    start = since.replace(microsecond=0) if arrived.is_integer() else since
    return datetime.fromtimestamp(arrived, UTC) < start


def _earlier_path(evaluation: SensorEvaluation, state: _State, watched: WatchedPath) -> WatchedPath:
    """Returns what the trigger watched at its last look, in the place where that is now."""
    project, environment = evaluation.project, evaluation.environment
    with suppress(NbpError):
        environment = find_environment(project, state.environment)
    earlier = WatchedPath.of(state.path, environment)
    if earlier.root == watched.root:
        return earlier
    return earlier._replace(root=rebased(earlier.root, former_roots(project), project.root))


def _settle(
    evaluation: SensorEvaluation,
    arrival: FileArrival,
    watched: WatchedPath,
    state: _State,
    new: list[File],
) -> list[File]:
    """Returns the files that start a run now, and leaves the other new ones pending."""
    now, last_fired = evaluation.now.timestamp(), evaluation.cursor.last_fired
    # Times are this machine's own, since a file's may be old or come from another clock.
    marks = {file: _mark(watched, file) for file in new}
    pending = state.pending = {mark: state.pending.get(mark, now) for mark in marks.values()}
    settled = [file for file, mark in marks.items() if now - pending[mark] >= arrival.settle]
    is_quiet = len(settled) == len(new)
    is_overdue = any(now - seen >= arrival.settle + MAX_WAIT_SECONDS for seen in pending.values())
    is_cooling = last_fired and now - last_fired.timestamp() < arrival.cooldown
    batch = sorted(settled)[:MAX_BATCH] if (is_quiet or is_overdue) and not is_cooling else []
    for file in batch:
        del pending[marks[file]]
    return batch


def _mark(watched: WatchedPath, file: File) -> str:
    return digest(watched.name_of(file.path), f"{file.size} {file.modified}")


def _fire(evaluation: SensorEvaluation, state: _State, watched: WatchedPath) -> None:
    event, cursor = state.event, evaluation.cursor
    cursor.positions["batch"] = state.batch
    cursor.last_fired = datetime.fromisoformat(event["time"])
    details = {"file_arrival": watched.details(event["files"])}
    summary = f"the files {', '.join(details['file_arrival']['files'][:10])}"
    summary += f" and {len(event['files']) - 10} more" if len(event["files"]) > 10 else ""
    evaluation.events.append(TriggerEvent(event["key"], summary, cursor.last_fired, details))
