"""The records of what an attempt ran with."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel, ConfigDict

from notebook_platform.execution.packages.inventory import inventory
from notebook_platform.execution.packages.overlay_venv import Virtualenv
from notebook_platform.execution.packages.resolution import Resolution
from notebook_platform.outputs.input_versions import InputVersion
from notebook_platform.registry.states import TaskState


class _Model(BaseModel):
    model_config = ConfigDict(defer_build=True)


class PythonEnvironment(_Model):
    executable: str
    """The interpreter of the environment that any requirements were added to."""
    origin: str = ""
    """What chose it: `platform`, `.venv`, `uv.lock`, or else the text of `python:`."""
    version: str
    """The interpreter's version, such as `3.11.9`."""
    packages: dict[str, str]
    """Each version, followed by the commit if the package came from Git."""

    @classmethod
    def of(cls, venv: Virtualenv) -> "PythonEnvironment":
        is_layered = len(venv.programs) > 1
        return cls(
            executable=str(venv.programs[-1] / "python" if is_layered else venv.python),
            origin=venv.origin,
            version=venv.release or venv.version,
            packages=inventory(venv.packages),
        )

    def in_words(self) -> str:
        return f"{self.version} ({self.origin or self.executable})"


class TaskPython(_Model):
    """What a later attempt needs in order to run on the same packages."""

    python: PythonEnvironment
    resolved: list[Resolution] = []
    installed: dict[str, str] = {}


class ReadInput(InputVersion):
    rows: int | None = None
    """The rows that the task was given, if that is known without reading them."""

    def in_words(self) -> str:
        rows = "" if self.rows is None else f", {_rows(self.rows)}"
        return f"v{self.version} ({'scratch' if self.is_scratch else self.environment}){rows}"


class PublishedOutput(_Model):
    version: int
    rows_written: int | None = None
    rows: int | None = None
    """The rows of the whole output after this write."""

    def in_words(self) -> str:
        written = "" if self.rows_written is None else f", {_rows(self.rows_written)} written"
        whole = "" if self.rows in (None, self.rows_written) else f", {self.rows:,} in all"
        return f"v{self.version}{written}{whole}"


def _rows(count: int) -> str:
    return f"{count:,} row{'s' * (count != 1)}"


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
