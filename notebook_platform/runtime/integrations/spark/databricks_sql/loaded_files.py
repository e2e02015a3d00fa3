"""Tells which files COPY INTO has loaded into a table.

Each load lists its files in its own commit, so a file counts exactly when its rows do. Delta
forgets old commits, so the lists are also copied to the table's folder.
"""

import json
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime
from typing import Any

from notebook_platform.runtime.integrations.spark.formats import hadoop_path

_KEY = "COPY INTO"
_FOLDER = "_copy_into"
_STARTS_ANEW = ("CREATE", "REPLACE", "CLONE")


def note_for(files: Sequence[str], mark: str = "") -> str:
    """Returns the `userMetadata` of a commit that loads some files, below its attempt's mark."""
    return f"{mark}\n{json.dumps({_KEY: files})}".lstrip()


def loads_in(history: Sequence[Mapping[str, Any]]) -> tuple[dict[int, str], int]:
    """Returns the note of each load in effect, and the last version that is too old to tell.

    The history is newest first. The version is -1 if nothing older counts.
    """
    notes, version = {}, history[0]["version"]
    for commit in history:
        if commit["version"] > version:
            continue
        version = commit["version"] - 1
        note = (commit["userMetadata"] or "").rpartition("\n")[2]
        if note.startswith(f'{{"{_KEY}": '):
            notes[commit["version"]] = note
        elif commit["operation"] == "RESTORE":
            version = _restored_version(commit["operationParameters"], history)
        elif commit["operation"].startswith(_STARTS_ANEW) and not _keeps_rows(commit):
            return notes, -1
    return notes, version


def _keeps_rows(commit: Mapping[str, Any]) -> bool:
    # An overwrite by saveAsTable is logged as a replacement, though it may have had replaceWhere.
    parameters = commit["operationParameters"] or {}
    return parameters.get("isV1SaveAsTableOverwrite") == "true" or "predicate" in parameters


def _restored_version(parameters: Mapping[str, Any], history: Sequence[Mapping[str, Any]]) -> int:
    if parameters.get("version") is not None:
        return int(parameters["version"])
    time = datetime.fromisoformat(parameters["timestamp"])
    earlier = (commit["version"] for commit in history if commit["timestamp"] <= time)
    return int(next(earlier, history[-1]["version"] - 1))


def moved(files: Collection[str], moves: Mapping[str, str]) -> set[str]:
    """Returns the present addresses of files that were loaded from a project's former folders."""
    return {
        f"file:{new}{file.removeprefix(f'file:{old}')}"
        for old, new in moves.items()
        for file in files
        if file.startswith(f"file:{old}/")
    }


def loaded(spark: Any, location: str, history: Sequence[Mapping[str, Any]]) -> set[str]:
    """Returns the loaded files, and brings the copies of the lists up to date."""
    notes, unknown = loads_in(history)
    system, folder = hadoop_path(spark, f"{location}/{_FOLDER}")
    system.mkdirs(folder)
    paths = {one.getName(): one for one in (one.getPath() for one in system.listStatus(folder))}
    copies = {int(name): path for name, path in paths.items() if name.isdecimal()}
    for version, copy in copies.items():
        if version <= unknown:
            stream = system.open(copy)
            notes[version] = bytes(stream.readAllBytes()).decode()
            stream.close()
        elif version not in notes:
            system.delete(copy, False)
    for version in notes.keys() - copies.keys():
        stream = system.create(draft := folder.suffix("/draft"))
        stream.write(notes[version].encode())
        stream.close()
        system.rename(draft, folder.suffix(f"/{version}"))
    return {file for note in notes.values() for file in json.loads(note)[_KEY]}
