"""The records of what an attempt ran with."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel, ConfigDict

from notebook_platform.execution.packages.resolution import Resolution
from notebook_platform.outputs.input_versions import InputVersion
from notebook_platform.registry.states import TaskState


class _Model(BaseModel):
    model_config = ConfigDict(defer_build=True)


class PythonEnvironment(_Model):
    executable: str
    version: str
    """The interpreter's version, such as `3.11.9`."""
    packages: dict[str, str]
    """Each version, followed by the commit if the package came from Git."""


class ReadInput(InputVersion):
    rows: int | None = None
    """The rows that the task was given, if that is known without reading them."""


class PublishedOutput(_Model):
    version: int
    rows_written: int | None = None
    rows: int | None = None
    """The rows of the whole output after this write."""


class Provenance(_Model):
    """What a step stores about one attempt."""

    python: str | None = None
    """The id of its `PythonEnvironment`, if it got as far as starting one."""
    resolved: list[Resolution] = []
    """The exact versions that its requirements and each `%pip install` came to."""
    installed: dict[str, str] = {}
    """The packages that its code installed while it ran."""
    called_pythons: dict[str, str] = {}
    """The environment of each notebook that it ran in another than its own."""
    parameters: dict[str, str] = {}
    arguments: list[str] = []
    inputs: dict[str, ReadInput] = {}
    tables: dict[str, int | None] = {}
    """The version of each table of the catalog that it read. Only Delta tables have one."""
    file: str | None = None
    """The key of the task's own file in `code`."""
    code: dict[str, str] = {}
    """The digest of each kept file, by its path in the project or the Git repository."""
    iteration: int | None = None
    item: Any = None
    item_key: str | None = None


class AttemptRecord(Provenance):
    """One attempt of a task, or of one of its iterations."""

    run_id: str
    attempt: int
    state: TaskState
    started: datetime | None = None
    ended: datetime | None = None
    outputs: dict[str, PublishedOutput] = {}
    is_recorded: bool = True
    """False if what it ran with is unknown, as in a run by an older release."""
