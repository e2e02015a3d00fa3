"""Stores the Python and the packages that a version's tasks are held to."""

from pathlib import Path

from notebook_platform.base.atomic import write_file
from notebook_platform.base.errors import NbpError
from notebook_platform.base.records import dump_record, load_record
from notebook_platform.orchestration.state.provenance import TaskPython
from notebook_platform.registry.models.workflow import Task
from notebook_platform.registry.names import step_key
from notebook_platform.sources.run_code import RunCode
from notebook_platform.sources.snapshots import commit_folder


def file_of(code: RunCode, task: Task) -> Path | None:
    """Returns where a task's record is or would be kept, if the code is a version's."""
    if code.snapshot:
        folder = code.snapshot.folder
    elif code.version and task.spec.code and (origin := code.origin_of(task.spec.code)):
        # A tag may be moved, and is then another version.
        folder = commit_folder(code.project, code.workflow.name, origin.commit())
    else:
        return None
    return folder / "pythons" / f"{step_key(code.workflow.name, task.name)}.json"


def load(file: Path) -> TaskPython | None:
    try:
        return TaskPython.model_validate(load_record(file.read_bytes(), file, NbpError))
    except FileNotFoundError:
        return None


def save(file: Path, python: TaskPython) -> None:
    write_file(file, dump_record(python.model_dump(mode="json"), indent=2))
