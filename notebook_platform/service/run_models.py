"""A run with the records of its attempts."""

from pydantic import ConfigDict

from notebook_platform.orchestration.state.provenance import AttemptRecord, PythonEnvironment
from notebook_platform.orchestration.state.results import RunResult, TaskResult
from notebook_platform.service.base import Undumped

SHORT_ID = 8


class RunTask(TaskResult):
    model_config = ConfigDict(from_attributes=True, defer_build=True)
    traceback: Undumped[str | None] = None
    records: list[AttemptRecord] = []
    """What each attempt and iteration ran with, oldest first."""


class Run(RunResult):
    model_config = ConfigDict(from_attributes=True, defer_build=True)
    tasks: dict[str, RunTask] = {}  # type: ignore[assignment]
    pythons: dict[str, PythonEnvironment] = {}
    """The environments that the tasks' records name, by id."""


class RunSummary(Run):
    tasks: Undumped[dict[str, RunTask]] = {}
    pythons: Undumped[dict[str, PythonEnvironment]] = {}
