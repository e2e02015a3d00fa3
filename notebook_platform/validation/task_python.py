"""Finds the Python that a task would run on, for the checks of its code."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from notebook_platform.base.errors import NbpError
from notebook_platform.execution.packages.interpreters import existing_venv, python_setting
from notebook_platform.execution.packages.overlay_venv import Virtualenv, platform_venv
from notebook_platform.registry.findings import Finding
from notebook_platform.registry.models.workflow import Task, Workflow
from notebook_platform.registry.project import Project
from notebook_platform.validation.task_code import TaskCode


@dataclass(frozen=True)
class TaskPython:
    venv: Virtualenv
    has_packages: bool = True
    """Whether it holds all the packages that a run would have."""
    is_stand_in: bool = False
    """Whether a run may have another version of Python."""
    finding: Finding | None = None
    variables: Mapping[str, str] | None = None

    @property
    def folders(self) -> list[Path]:
        return []

    @property
    def name(self) -> str:
        return "its environment"

    def may_lack(self, module: str) -> bool:
        return self.has_packages

    def remedy(self, module: str) -> str:
        return "Add its package to the task's requirements:."


class TaskPythons:
    def __init__(self, project: Project, build: bool) -> None:
        self._project = project
        self._build = build

    def of(self, workflow: Workflow, task: Task, code: TaskCode) -> TaskPython:
        assert code.source
        setting = python_setting(self._project, workflow, task)
        try:
            venv = existing_venv(self._project, setting, code.source.root)
        except NbpError as error:
            return TaskPython(platform_venv(), False, True, Finding((), "bad-python", str(error)))
        if venv is None:
            return TaskPython(platform_venv(), False, True)
        return TaskPython(venv, not (task.requirements or task.base_requirements))
