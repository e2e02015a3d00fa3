"""Finds the Python that a repair or a version is held to, and says how another differs from it."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from notebook_platform.base.errors import TaskError
from notebook_platform.execution.packages.inventory import differences
from notebook_platform.execution.packages.resolution import REQUIREMENTS, Resolution
from notebook_platform.orchestration.context.task_context import TaskContext
from notebook_platform.orchestration.features.pinned_code import run_code_of
from notebook_platform.orchestration.state import tags, version_pythons
from notebook_platform.orchestration.state.attempt_records import RunRecords, read_records
from notebook_platform.orchestration.state.provenance import PythonEnvironment, TaskPython
from notebook_platform.registry.models.workflow import Task
from notebook_platform.registry.names import step_key

_MAX_PACKAGES = 10

_ended_runs: dict[str, RunRecords] = {}
"""The records of the repaired runs, which each of a loop's iterations asks for."""


@dataclass(frozen=True)
class _Baseline:
    name: str
    """Whose it is, such as `version 3`."""
    used: TaskPython
    is_borrowed: bool = False
    """It is another task's, since this one never started in the run that is repaired."""


class SamePython:
    """Holds one attempt to its version's packages, or else to those of the run that it repairs."""

    def __init__(self, context: TaskContext) -> None:
        self._context = context

    @property
    def pins(self) -> tuple[Resolution, ...]:
        if self._baseline is None or tags.CURRENT_PACKAGES in self._context.run.tags:
            return ()
        return tuple(self._baseline.used.resolved)

    def differences(self, now: TaskPython) -> list[str]:
        """Returns a sentence for the interpreter and one for the packages, where they differ."""
        if (baseline := self._baseline) is None:
            return []
        if baseline.is_borrowed and _asked(baseline.used) != _asked(now):
            return []
        return python_differences(baseline.used.python, now.python, baseline.name)

    def later_differences(self, installed: Mapping[str, str]) -> list[str]:
        """Returns the like for what the code installed while it ran, which is never held."""
        if (baseline := self._baseline) is None or baseline.is_borrowed:
            return []
        # Either attempt may have ended before its last `pip install`.
        then = {name: one for name, one in baseline.used.installed.items() if name in installed}
        changes = differences(then, {name: installed[name] for name in then})
        start = f"What the code installed differs from {baseline.name}"
        return [_listed(start, changes)] if changes else []

    def keep(self, used: TaskPython) -> None:
        """Makes a success's Python that of its version, if `nbp publish` has recorded none."""
        if self._file and not self._file.exists() and not self._context.run.scratch:
            version_pythons.save(self._file, used)

    @cached_property
    def _file(self) -> Path | None:
        run = self._context.run
        if run.tags.keys() & {tags.VERSION, tags.CALLER}:
            # The task itself reports a commit that cannot be had.
            with suppress(TaskError):
                return version_pythons.file_of(run_code_of(run), self._context.task)
        return None

    @cached_property
    def _baseline(self) -> _Baseline | None:
        run, task = self._context.run, self._context.task
        if self._file and (used := version_pythons.load(self._file)):
            return _Baseline(f"version {run_code_of(run).version}", used)
        if not run.earlier_run_ids:
            return None
        if own := next(self._earlier(task), None):
            return _Baseline(*own)
        sets = run.project.platform.requirements
        lines = frozenset((*sets.get(task.base_requirements or "", ()), *task.requirements))
        wanted = [(REQUIREMENTS, lines)] if lines else []
        alike = (one for one in run.workflow.tasks if _base_of(one) == _base_of(task))
        found = (found for one in alike for found in self._earlier(one))
        return next((_Baseline(*one, True) for one in found if _asked(one[1]) == wanted), None)

    def _earlier(self, task: Task) -> Iterator[tuple[str, TaskPython]]:
        """Yields what a task's attempts in the repaired runs ran on, latest first."""
        run = self._context.run
        for run_id in run.earlier_run_ids:
            if run_id not in _ended_runs:
                _ended_runs[run_id] = read_records(run.project, run.instance, run_id)
            records = _ended_runs[run_id]
            for one in reversed(records.attempts.get(step_key(run.workflow.name, task.name), ())):
                if python := records.pythons.get(one.python or ""):
                    used = TaskPython(python=python, resolved=one.resolved, installed=one.installed)
                    yield f"the run {run_id[:8]}", used


def python_differences(then: PythonEnvironment, now: PythonEnvironment, name: str) -> list[str]:
    """Returns the sentences that say how an environment differs from the one of `name`."""
    found = []
    if (then.version, then.origin) != (now.version, now.origin):
        found.append(f"Python differs from {name}: {then.in_words()} -> {now.in_words()}.")
    if changes := differences(then.packages, now.packages):
        found.append(_listed(f"Packages differ from {name}", changes))
    return found


def _listed(start: str, changes: list[str]) -> str:
    more = f", and {len(changes) - _MAX_PACKAGES} more" if len(changes) > _MAX_PACKAGES else ""
    return f"{start}: {', '.join(changes[:_MAX_PACKAGES])}{more}."


def _asked(used: TaskPython) -> list[tuple[str, frozenset[str]]]:
    return [(one.origin, frozenset(one.requirements)) for one in used.resolved]


def _base_of(task: Task) -> object:
    """Returns what chooses the environment that a task's requirements are added to."""
    code = task.spec.code
    return task.python, task.compute, bool(task.spec.query), code and (code.git, code.ref)
