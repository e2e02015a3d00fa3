"""Finds the Python that a task would run on, for the checks of its code."""

import os
import sys
from collections.abc import Hashable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

from notebook_platform.base.errors import NbpError
from notebook_platform.compute.resolver import choose_resource
from notebook_platform.execution.packages.activation import entered
from notebook_platform.execution.packages.interpreters import (
    existing_venv,
    locked_names,
    python_setting,
)
from notebook_platform.execution.packages.locked_project import LockedProject
from notebook_platform.execution.packages.missing_modules import platform_remedy
from notebook_platform.execution.packages.overlay_venv import Virtualenv, platform_venv
from notebook_platform.execution.packages.python_choice import choose
from notebook_platform.registry.findings import Finding
from notebook_platform.registry.models.compute import ComputeResource
from notebook_platform.registry.models.workflow import Task, Workflow
from notebook_platform.registry.project import Project
from notebook_platform.sources.source import Source
from notebook_platform.validation.task_code import CodeFile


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
    def folders(self) -> tuple[Path, ...]:
        """The folders of a lock's own packages, which a run adds to the environment."""
        return self.venv.own_packages.folders if self.venv.own_packages else ()

    @property
    def name(self) -> str:
        return "the platform's Python" if self.venv.is_platform else self.venv.origin

    def remedy(self, module: str) -> str:
        if self.venv.is_platform:
            return "Add its package to the task's requirements:."
        return platform_remedy(module) or "Add its package there, or to the task's requirements:."


class TaskPythons:
    """Looks up each environment once. With `build`, it builds those that are not cached."""

    def __init__(self, project: Project, build: bool) -> None:
        self._project = project
        self._build = build
        self._known: dict[Hashable, TaskPython] = {}

    def of(self, workflow: Workflow, task: Task, source: Source, file: CodeFile) -> TaskPython:
        pods = _pods_of(self._project, workflow, task)
        if pods and pods.image:
            return _unknown()
        setting = python_setting(self._project, workflow, task)
        is_checkout = source.git_folder or source.root != self._project.root
        key: Hashable = setting, source.path.parent if is_checkout else None
        if key not in self._known:
            self._known[key] = self._base(setting, source)
        base = self._known[key]
        asked = task.requirements, task.base_requirements, file.requirements.packages, file.pip
        if not base.finding and (any(asked) or file.requirements.python or not base.has_packages):
            key = key, asked, file.requirements.python, source.path.parent, *task.env.items()
            if key not in self._known:
                self._known[key] = self._whole(base, workflow, task, source, file)
        # Its path may exist only in the pod's image.
        return _unknown() if pods and base.finding else self._known[key]

    def _base(self, setting: str | None, source: Source) -> TaskPython:
        try:
            if venv := existing_venv(self._project, setting, source.root, source.path):
                return self._usable(venv)
            from notebook_platform.execution.packages.lock_sync import python_for

            locked = choose(self._project.root, setting, source, os.environ)
            assert isinstance(locked, LockedProject)
            is_ours = python_for(locked) == os.path.realpath(sys.executable)
            return replace(_unknown(), is_stand_in=not is_ours)
        except NbpError as error:
            return _unknown(error)

    def _whole(
        self, base: TaskPython, workflow: Workflow, task: Task, source: Source, file: CodeFile
    ) -> TaskPython:
        """Returns the base with the task's packages, which an earlier run may have installed."""
        unbuilt = replace(base, has_packages=False)
        if wanted := file.requirements.python:
            from packaging.specifiers import SpecifierSet

            with suppress(ValueError):
                if not SpecifierSet(wanted).contains(base.venv.release, prereleases=True):
                    unbuilt = replace(unbuilt, is_stand_in=True)
        if not (base.has_packages or self._build):
            return unbuilt
        from notebook_platform.execution.packages import resolving

        find = resolving.built_venv if self._build else resolving.cached_venv
        try:
            with resolving.idle_attempt(self._project, workflow, task, source) as attempt:
                venv = find(attempt)
        except NbpError as error:
            # A requirements file or a secret may be there only in a run.
            return replace(unbuilt, finding=_unknown(error).finding) if self._build else unbuilt
        return self._usable(venv) if venv else unbuilt

    def _usable(self, venv: Virtualenv) -> TaskPython:
        return TaskPython(venv, variables=entered(venv, os.environ, self._project.root))


def _unknown(error: NbpError | None = None) -> TaskPython:
    finding = Finding((), "bad-python", str(error)) if error else None
    return TaskPython(platform_venv(), has_packages=False, is_stand_in=True, finding=finding)


def _pods_of(project: Project, workflow: Workflow, task: Task) -> ComputeResource | None:
    with suppress(NbpError):
        chosen = choose_resource(project, workflow, task, None)
        if chosen and chosen[1].kind == "kubernetes":
            return chosen[1]
    return None


def may_have_spark(project: Project, workflow: Workflow, task: Task) -> bool:
    """Returns whether the platform, the task's Python or its requirements may hold PySpark."""
    if task.requirements or task.base_requirements or find_spec("pyspark"):
        return True
    with suppress(NbpError):
        setting, root = python_setting(project, workflow, task), project.root
        if venv := existing_venv(project, setting, root):
            folders = () if venv.is_platform else venv.packages
            return any((folder / "pyspark").is_dir() for folder in folders)
        return "pyspark" in locked_names(project, setting, root)
    return False
