"""Finds the Python that a task runs on."""

import hashlib
import os
import sys
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from notebook_platform.base.errors import ErrorCode, TaskError
from notebook_platform.execution.packages.activation import entered
from notebook_platform.execution.packages.checkout_packages import with_checkouts_own
from notebook_platform.execution.packages.locked_project import LockedProject
from notebook_platform.execution.packages.overlay_venv import PLATFORM, Virtualenv, platform_venv
from notebook_platform.execution.packages.probing import UnusablePython, probe
from notebook_platform.execution.packages.python_choice import Choice, Installed, choose
from notebook_platform.execution.packages.synced_venvs import already_synced
from notebook_platform.registry.models.workflow import Task, Workflow
from notebook_platform.registry.project import Project
from notebook_platform.sources.python_project import LOCK, VENV
from notebook_platform.sources.source import Source

if TYPE_CHECKING:
    from notebook_platform.execution.running_attempt import RunningAttempt

_POD_VARIABLE = "NBP_POD_NAME"


def python_setting(project: Project, workflow: Workflow | None, task: Task) -> str | None:
    """Returns the `python:` that applies to a task."""
    if task.spec.source_sql is not None:
        # None of the team's code runs, and ours needs the platform's packages.
        return PLATFORM
    return task.python or (workflow.python if workflow else None) or project.platform.python


def base_venv(running: "RunningAttempt") -> Virtualenv:
    """Returns the environment that requirements are added to, and gives the task its variables."""
    attempt = running.attempt
    choice = choose(attempt.project.root, attempt.python, attempt.source, running.placement.env)
    # SQL is none of the team's Python code, and needs only some environment that has Spark.
    task = attempt.task
    needs_spark = attempt.sql and not (task.python or task.requirements or task.base_requirements)
    if needs_spark and isinstance(choice, LockedProject) and "pyspark" not in choice.names:
        return platform_venv()
    venv = _opened(running, choice)
    if needs_spark and not any((folder / "pyspark").is_dir() for folder in venv.packages):
        return platform_venv()
    if not venv.is_platform:
        env = entered(venv, running.placement.env, attempt.project.root)
        # The task's own `env:` has the last word, but a PATH there cannot leave out its Python.
        own = {name: value for name, value in attempt.env.items() if name != "PATH"}
        running.placement = replace(running.placement, env=env | own)
    root = attempt.project.root
    checkout = attempt.source.git_folder or attempt.source.root
    return venv if checkout == root else with_checkouts_own(venv, checkout, root)


def _opened(running: "RunningAttempt", choice: Choice) -> Virtualenv:
    in_pod = _POD_VARIABLE in os.environ
    if isinstance(choice, Installed):
        name = hashlib.sha256(os.fsencode(choice.python)).hexdigest()[:24]
        # A pod's image may lack a library that the same file finds on the host.
        memo = None if in_pod else running.attempt.project.cache / "interpreters" / f"{name}.json"
        try:
            return _installed(choice, running.placement.env, memo)
        except UnusablePython as error:
            is_ours = any(choice.python.parents[1].glob("lib/*/*/notebook_platform-*.dist-info"))
            if not (in_pod and (choice.lock or (is_ours and not running.attempt.python))):
                raise _refusal(choice, error, in_pod=in_pod) from None
            instead = choice.lock.label if choice.lock else "the image's Python"
            running.notice(f"In this pod, {VENV} {error}. Using {instead}.")
            choice = choice.lock
    if choice is None:
        return platform_venv()
    from notebook_platform.execution.packages.lock_sync import synced

    return synced(running, choice, in_pod=in_pod)


def existing_venv(
    project: Project, setting: str | None, root: Path, file: Path | None = None
) -> Virtualenv | None:
    """Returns the environment for a file under `root`, or `None` if a run has yet to build it."""
    choice = _choice(project, setting, root, file)
    if isinstance(choice, LockedProject):
        if not (venv := already_synced(project, choice, os.environ)):
            from notebook_platform.execution.packages.stale_locks import refuse_stale

            refuse_stale(choice)
        return venv
    try:
        return _installed(choice, os.environ, None) if choice else platform_venv()
    except UnusablePython as error:
        assert choice
        raise _refusal(choice, error, in_pod=False) from None


def locked_names(
    project: Project, setting: str | None, root: Path, file: Path | None = None
) -> set[str]:
    """Returns the normalized names of the packages in the lock that applies, if one does."""
    choice = _choice(project, setting, root, file)
    return choice.names if isinstance(choice, LockedProject) else set()


def _choice(project: Project, setting: str | None, root: Path, file: Path | None) -> Choice:
    return choose(project.root, setting, Source(root, file or root / LOCK), os.environ)


def venv_of(python: Path) -> Virtualenv:
    """Returns an interpreter's environment. It raises `TaskError` for one that cannot run tasks."""
    choice = Installed(python, str(python))
    try:
        return _installed(choice, os.environ, None)
    except UnusablePython as error:
        raise _refusal(choice, error, in_pod=False) from None


def _installed(choice: Installed, env: Mapping[str, str], memo: Path | None) -> Virtualenv:
    if choice.python.parent.name == "bin" and choice.python.parents[1] == Path(sys.prefix):
        is_same = choice.python.resolve() == Path(sys.executable).resolve()
        if is_same:
            return platform_venv()
    venv = probe(choice.python, env, memo)
    return venv if venv.is_platform else replace(venv, origin=choice.origin)


def _refusal(choice: Installed, error: UnusablePython, *, in_pod: bool) -> TaskError:
    name = "The project's .venv" if choice.origin == VENV else f"The Python {choice.origin}"
    remedy = "Make it again" if not in_pod else "Use an image in which it works"
    lock = f"python: {LOCK} to run on the lock, or " if choice.lock else ""
    return TaskError(
        ErrorCode.ENVIRONMENT_ERROR,
        f"{name} {error}. {remedy}, or set {lock}python: {PLATFORM} to run on the platform's own.",
    )
