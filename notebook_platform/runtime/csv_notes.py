"""Notes of how Spark wrote CSV files, since a part file does not show whether it has a header."""

import json
import re
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

_PART_FILE = re.compile(r"part-\d{5,}-([0-9a-f-]{36})[.-].*c\d{3}")


def job_of(file: Path) -> str | None:
    """Returns the id of the Spark job that wrote a file, if its name has one."""
    found = _PART_FILE.match(file.name)
    return found[1] if found else None


def _name(job: str) -> str:
    # Spark, Arrow and a glob all pass over a name that starts with a dot.
    return f".spark-{job}.options"


def is_note(path: str) -> bool:
    return fnmatch(path.rpartition("/")[2], _name("*"))


def write(folder: Path, job: str, options: dict[str, Any]) -> None:
    (folder / _name(job)).write_text(json.dumps(options))


def read(file: Path) -> dict[str, Any] | None:
    """Returns the note on a file, which lies beside it or above its partition folders."""
    job = job_of(file)
    notes = (folder / _name(job) for folder in file.parents) if job else ()
    return next((json.loads(note.read_text()) for note in notes if note.is_file()), None)
