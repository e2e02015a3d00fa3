"""Decides whether an attempt's processes get the mounts in a namespace of their own."""

from contextlib import suppress
from pathlib import Path

from notebook_platform.execution.attempt import Attempt
from notebook_platform.notebooks.formats.reader import MAX_FILE_BYTES
from notebook_platform.runtime.dbutils.storage import Storage, task_folders
from notebook_platform.runtime.mounts.mentions import mounted_paths
from notebook_platform.sources.used_code import used_files


def mounted_folders(attempt: Attempt) -> tuple[str, str] | None:
    """Returns the folders to mount, if the task names a mount and the system allows it."""
    if not any(mounted_paths(_text_of(attempt))):
        return None
    from notebook_platform.runtime.mounts import namespace

    folders = task_folders(attempt.system_parameters)
    storage = Storage(attempt.dbfs_folder, folders, attempt.source.root)
    if storage.own_disks or namespace.obstacle(str(storage.ready_root())):
        return None
    return storage.mounts


def _text_of(attempt: Attempt) -> str:
    source = attempt.source
    code = _read(source.as_pinned(source.path))
    # Paths are often set in a shared notebook. Following every import would slow each task.
    if "%run" in code:
        files = used_files(source, "notebook")
        code = "\n".join(_read(source.as_pinned(path)) for path, _ in files)
    values = (argument.text for argument in attempt.parameters.values())
    return "\n".join([code, *values, *attempt.arguments, *attempt.env.values()])


def _read(file: Path) -> str:
    # Whatever runs the file reports what is wrong with it.
    with suppress(OSError):
        if file.is_file() and file.stat().st_size <= MAX_FILE_BYTES:
            return file.read_bytes().decode(errors="replace")
    return ""
