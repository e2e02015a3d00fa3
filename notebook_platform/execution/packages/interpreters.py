"""Finds the Python that a task runs on."""

import json
import subprocess
from pathlib import Path

from notebook_platform.execution.packages.overlay_venv import Virtualenv, platform_venv
from notebook_platform.execution.running_attempt import RunningAttempt
from notebook_platform.registry.models.workflow import Task, Workflow
from notebook_platform.registry.project import Project

PLATFORM = "platform"
_FACTS = "import json, site, sys; print(json.dumps([site.getsitepackages(), sys.version_info[:2]]))"


def python_setting(project: Project, workflow: Workflow | None, task: Task) -> str | None:
    """Returns the `python:` that applies to a task."""
    return task.python or (workflow.python if workflow else None) or project.platform.python


def base_venv(running: RunningAttempt) -> Virtualenv:
    """Returns the environment that the task's requirements are added to."""
    attempt = running.attempt
    return existing_venv(attempt.project, attempt.python, attempt.source.root) or platform_venv()


def existing_venv(project: Project, setting: str | None, root: Path) -> Virtualenv | None:
    """Returns the environment for code under `root`, or `None` if a run has yet to build it."""
    if setting in (None, PLATFORM):
        return platform_venv()
    named = project.root / str(setting)
    return venv_of(named / "bin" / "python" if named.is_dir() else named)


def venv_of(python: Path) -> Virtualenv:
    folders, version = json.loads(subprocess.check_output([python, "-I", "-c", _FACTS]))
    return Virtualenv(python, tuple(map(Path, folders)), (python.parent,), "{}.{}".format(*version))
