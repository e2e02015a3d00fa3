"""Evaluates `file_arrival:` triggers: one run for each batch of files that has stopped changing."""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

from notebook_platform.base.errors import NbpError
from notebook_platform.orchestration.automation.evaluation import SensorEvaluation, TriggerEvent
from notebook_platform.registry.models.schedules import FileArrival
from notebook_platform.runtime.dbutils.storage import Storage

MAX_FILES = 100_000
MAX_BATCH = 1000
"""More files than this are spread over several runs, so that each run can name all of its own."""
_MAX_WAIT_SECONDS = 3600
"""Where files never stop coming, one that has settled waits this long for the rest."""
_UNFINISHED = re.compile(
    r"(^|/)(\.|~\$|_temporary/)|(\.(tmp|part|partial|crdownload|filepart)|~)$", re.I
)
_DBFS = re.compile(r"dbfs:/|/(dbfs|Volumes)(/|$)")

Listing = dict[str, tuple[str, float]]
"""For each path: a signature that changes with the file, and when the file arrived."""


def watch_files(evaluation: SensorEvaluation, arrival: FileArrival) -> None:
    cursor, now = evaluation.cursor, evaluation.now.timestamp()
    folder, pattern = _split(arrival.path)
    root = _root(evaluation, folder)
    listing = _list(evaluation, root, pattern, arrival.path)
    marks = {
        path: _digest(path, "" if arrival.ignore_overwrites else signature)
        for path, (signature, _) in listing.items()
    }
    # The cursor names one of two stored copies. A lost tick has written only to the other.
    copy = cursor.positions.get("slot")
    stored = None if copy is None else evaluation.load(f"files/{copy}")
    old = (path for path, (_, arrived) in listing.items() if is_before(arrived, cursor.since))
    known: dict[str, Any] = stored or {"done": [marks[path] for path in old], "pending": {}}
    device = _device(Path(root))
    if stored and not listing and device != stored["device"]:
        # Its files would otherwise all arrive again when the share is mounted again.
        evaluation.status = f"{arrival.path} is missing or not mounted."
        return
    done = set(known["done"]) & set(marks.values())
    # Times are this machine's own, since a file's may be old or come from another clock.
    states = {path: _digest(path, listing[path][0]) for path in marks if marks[path] not in done}
    pending = {state: known["pending"].get(state, now) for state in states.values()}

    settled = [path for path, state in states.items() if now - pending[state] >= arrival.settle]
    is_quiet = len(settled) == len(states)
    is_overdue = any(now - seen >= arrival.settle + _MAX_WAIT_SECONDS for seen in pending.values())
    is_cooling = cursor.last_fired and now - cursor.last_fired.timestamp() < arrival.cooldown
    if settled and (is_quiet or is_overdue) and not is_cooling:
        settled = sorted(settled)[:MAX_BATCH]
        batch = cursor.positions["batch"] = cursor.positions.get("batch", 0) + 1
        key = _digest(f"{cursor.since} {batch}", *(states[path] for path in settled))
        details = {"file_arrival": _details(folder, root, settled)}
        evaluation.events.append(TriggerEvent(key, evaluation.now, details))
        cursor.last_fired = evaluation.now
        done.update(marks[path] for path in settled)
        for path in settled:
            del pending[states[path]]
    evaluation.status = f"{len(pending)} new files are settling." if pending else "No new files."
    if (updated := {"done": sorted(done), "pending": pending, "device": device}) != stored:
        copy = cursor.positions["slot"] = 1 if copy == 0 else 0
        evaluation.store(f"files/{copy}", updated)


def is_before(arrived: float, since: datetime) -> bool:
    """Returns whether a file surely arrived before a time. A tie counts as a new arrival."""
    # S3 and some file systems keep whole seconds.
    start = since.replace(microsecond=0) if arrived.is_integer() else since
    return datetime.fromtimestamp(arrived, UTC) < start


def _digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="surrogateescape")).hexdigest()[:16]


def _split(path: str) -> tuple[str, str]:
    """Returns the folder before a path's first wildcard, and the pattern inside that folder."""
    fixed = re.split(r"[*?\[]", path)[0]
    folder = path if fixed == path else fixed.rpartition("/")[0]
    return folder or ("/" if path.startswith("/") else "."), path[len(folder) :].lstrip("/")


def _root(evaluation: SensorEvaluation, folder: str) -> str:
    """Returns a watched folder as a URL or an absolute path."""
    if _DBFS.match(folder):
        return str(Storage(evaluation.environment.files_root).resolve(folder))
    if "://" in (folder := folder.removeprefix("file://")):
        return folder.rstrip("/")
    return str(evaluation.project.resolve(str(Path(folder).expanduser())))


def _device(root: Path) -> int | None:
    """Returns the id of the file system that holds the watched folder or file."""
    with suppress(FileNotFoundError, NotADirectoryError):
        return (root if root.is_dir() or not root.suffix else root.parent).stat().st_dev
    return None


def _details(folder: str, root: str, files: list[str]) -> dict[str, Any]:
    """Returns a batch's facts, with each path in the form that a notebook opens."""
    if _DBFS.match(folder):
        root, files = folder, [folder.rstrip("/") + file[len(root) :] for file in files]
    return {"location": root, "files": files, "count": len(files)}


def _list(evaluation: SensorEvaluation, root: str, pattern: str, path: str) -> Listing:
    found: Listing = {}
    list_files = partial(_remote_files, evaluation) if "://" in root else _local_files
    for name, signature, arrived in list_files(root, pattern):
        if _UNFINISHED.search(pattern) or not _UNFINISHED.search(name[len(root) :]):
            found[name] = (signature, arrived)
        if len(found) > MAX_FILES:
            raise NbpError(
                f"{path} holds more than {MAX_FILES:,} files. Move old ones away, or narrow it."
            )
    return found


def _local_files(root: str, pattern: str) -> Iterator[tuple[str, str, float]]:
    start = Path(root)
    if start.is_dir() and not os.access(start, os.R_OK | os.X_OK):
        raise NbpError(f"The folder {root} cannot be read. Check its permissions.")
    if pattern:
        files: Iterator[Path] = start.glob(f"{pattern}/*" if pattern.endswith("**") else pattern)
    else:
        files = start.rglob("*") if start.is_dir() else iter([start])
    for file in files:
        with suppress(FileNotFoundError):
            if file.is_file():
                status = file.stat()
                yield str(file), f"{status.st_size} {status.st_mtime_ns}", status.st_ctime


def _remote_files(
    evaluation: SensorEvaluation, root: str, pattern: str
) -> Iterator[tuple[str, str, float]]:
    from notebook_platform.outputs.buckets import open_bucket

    start = open_bucket(evaluation.environment, root)
    if pattern:
        infos = start.fs.glob(f"{start.path.rstrip('/')}/{pattern}", detail=True)
    else:
        infos = start.fs.find(start.path, detail=True)
    for name, info in infos.items():
        if info["type"] == "file":
            # S3, Google Cloud Storage and Azure each have their own name for it.
            modified = info.get("LastModified") or info.get("mtime") or info["last_modified"]
            arrived = modified.timestamp()
            address = root.rstrip("/") + name[len(start.path.rstrip("/")) :]
            yield address, f"{info['size']} {arrived}", arrived
