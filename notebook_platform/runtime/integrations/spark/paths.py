"""Makes Spark's paths mean what the rest of the notebook means by them."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from notebook_platform.runtime.session import current

_DATABRICKS_ROOTS = ("dbfs", "Volumes", "mnt", "FileStore", "databricks-datasets")


def for_spark(path: Any) -> Any:
    """Returns Spark's path. A bare /Volumes/sales/raw is DBFS, unless /Volumes/sales is local."""
    if isinstance(path, list):
        return [for_spark(one) for one in path]
    if not isinstance(path, str) or not path.startswith("/"):
        return path
    head = [part for part in path.split("/") if part][:2]
    if not head or Path("/", *head).exists():
        return path
    if head[0] == "Workspace":
        return f"{current().root}{path.removeprefix('/Workspace')}"
    if head[0] in _DATABRICKS_ROOTS or current().files_root.joinpath(*head).exists():
        return f"dbfs:{path.removeprefix('/dbfs') if head[0] == 'dbfs' else path}"
    return path


def locations() -> list[Path]:
    """Returns the folders of the task's outputs."""
    given = current().system_parameters.items()
    return [Path(value) for name, value in given if name.partition("_")[0] == "location"]


@contextmanager
def room_for(path: object) -> Iterator[None]:
    """Lets Spark write to an output's empty folder, though it refuses any path that exists.

    With no path, as when it was given as an option, this holds for all the task's outputs.
    """
    target = Path(str(path).removeprefix("file:"))
    folders = [folder for folder in locations() if path is None or folder == target]
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()
    try:
        yield
    finally:
        for folder in folders:
            folder.mkdir(exist_ok=True)
