"""Looks up, builds and refreshes a task's packages outside a run. None of its code runs."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from notebook_platform.base.errors import NbpError, TaskError
from notebook_platform.execution.attempt import Attempt
from notebook_platform.execution.deadline import Deadline
from notebook_platform.execution.failures import Failure
from notebook_platform.execution.packages.installer import requirements_layer, venv_for
from notebook_platform.execution.packages.interpreters import (
    base_venv,
    existing_venv,
    python_setting,
)
from notebook_platform.execution.packages.layers import Layer, point, resolutions_in
from notebook_platform.execution.packages.overlay_venv import Virtualenv, platform_venv
from notebook_platform.execution.packages.pip_layer import pip_layer, with_leading_pip
from notebook_platform.execution.packages.resolution import Resolution
from notebook_platform.execution.packages.task_package import package_lines
from notebook_platform.execution.running_attempt import RunningAttempt
from notebook_platform.execution.secrets import Secrets
from notebook_platform.notebooks.analysis.leading_pip import LeadingPip, leading_pip
from notebook_platform.notebooks.analysis.requirements import (
    Requirements,
    notebook_requirements,
    script_requirements,
)
from notebook_platform.notebooks.formats.cells import code_text, language_of
from notebook_platform.notebooks.formats.reader import read_plain, read_script
from notebook_platform.notebooks.includes import Includer
from notebook_platform.outputs.environments import default_environment
from notebook_platform.registry import references
from notebook_platform.registry.models.workflow import Task, Workflow
from notebook_platform.registry.project import Project
from notebook_platform.registry.values import untyped_argument
from notebook_platform.sources.dependencies import mentions_in
from notebook_platform.sources.source import Source


@contextmanager
def idle_attempt(
    project: Project, workflow: Workflow, task: Task, source: Source, environment: str | None = None
) -> Iterator[Attempt]:
    """Yields an attempt with the Python and the variables that a run would give the task."""
    environment = environment or default_environment(project.platform)
    with TemporaryDirectory(prefix="nbp-packages-") as folder:
        python = python_setting(project, workflow, task)
        attempt = Attempt(
            project, task, source, Path(folder), python=python, environment=environment
        )
        defaults = {name: one.default for name, one in workflow.parameters.items()}
        if settings := project.platform.environments.get(environment or ""):
            defaults |= settings.parameters
        known = {name: untyped_argument(one) for name, one in defaults.items() if one is not None}
        scope = {"job": {"parameters": known}, "workflow": {"parameters": known}}
        for name, text in task.env.items():
            try:
                argument = references.resolve(text, scope)
                attempt.env[name] = argument.text
                if argument.secret:
                    attempt.env[name] = Secrets(attempt).get(*argument.secret)
                    attempt.redacted.append(attempt.env[name])
            except NbpError as error:
                # Without its index, a private name would be looked up on the public one.
                if name.startswith(("PIP_", "UV_")):
                    raise NbpError(
                        f"{name} under env: has no value outside a run. {error}"
                    ) from None
        yield attempt


def with_called_notebooks(attempt: Attempt) -> list[Attempt]:
    """Returns the attempt, and one for each notebook that it names for `notebook.run`."""
    found = {attempt.source.path: attempt}
    includer = Includer(attempt.source.root, attempt.source.as_pinned)
    waiting = [attempt.source] if attempt.task.spec.code_format == "notebook" else []
    for source in waiting:
        with suppress(NbpError):
            code = code_text(read_plain(source.as_pinned(source.path), source.label))
            for target in sorted(mentions_in(code).notebooks):
                with suppress(NbpError, OSError, ValueError):
                    called = replace(source, path=includer.locate(target, source.path))
                    if called.path not in found and called.path.suffix in (".ipynb", ".py"):
                        found[called.path] = replace(attempt, source=called)
                        waiting.append(called)
    return list(found.values())


def cached_venv(attempt: Attempt) -> Virtualenv | None:
    """Returns the virtualenv that a run would use, or `None` if it has yet to be built."""
    with _running(attempt) as running:
        base = _built_base(running)
        return _stack(running, base, Layer.current)[0] if base else None


def built_venv(attempt: Attempt) -> Virtualenv:
    """Returns the virtualenv that a run would use, and builds it if need be."""
    own, leading = _asked_by_file(attempt)
    with _running(attempt) as running:
        return with_leading_pip(running, venv_for(running, own), leading)


def resolve_task(attempt: Attempt) -> list[Resolution]:
    """Returns what a run would install now, for the notebooks that the task calls too."""
    for one in filter(asks_for_packages, with_called_notebooks(attempt)):
        # A text that only looks like a called notebook's path must not fail the task's own.
        with suppress(*(() if one is attempt else (NbpError,))):
            built_venv(one)
    return list(dict.fromkeys(attempt.resolved))


def asks_for_packages(attempt: Attempt) -> bool:
    own, leading = _asked_by_file(attempt)
    task = attempt.task
    listed = task.requirements or task.base_requirements or package_lines(attempt)
    return bool(listed or own.packages or leading.commands)


def current_resolutions(attempt: Attempt) -> list[Resolution]:
    """Returns what a run would use. One that is not built has no pins and no `resolved_at`."""
    with _running(attempt) as running:
        base = _built_base(running)
        _, stack = _stack(
            running, base or platform_venv(), Layer.current if base else lambda _: None
        )
    found: list[Resolution] = []
    for layer, folder in stack:
        unbuilt = (Resolution(layer.origin, asked, (), "") for asked in layer.asked)
        found += resolutions_in(folder) if folder else unbuilt
    return found


class Refresh:
    """Resolves several tasks' packages anew, and then switches runs over to them."""

    def __init__(self) -> None:
        self._built: dict[Path, Path] = {}
        self._held_back: set[Path] = set()
        self._needs: list[tuple[Attempt, set[Path]]] = []

    def build(self, attempt: Attempt) -> None:
        needs: set[Path] = set()

        def renewed(layer: Layer) -> Path:
            if layer.pointer not in self._built:
                self._built[layer.pointer] = layer.renewed()
            if self._built[layer.pointer] != layer.current():
                needs.add(layer.pointer)
            return self._built[layer.pointer]

        try:
            with _running(attempt) as running:
                _stack(running, base_venv(running), renewed)
        except NbpError:
            # Its `%pip` lines may fail on the new requirements, which other tasks share.
            self._held_back |= needs
            raise
        self._needs.append((attempt, needs))

    def switch(self) -> list[Attempt]:
        """Makes new runs use what was built, and returns the attempts that a failure holds back."""
        for pointer in self._built.keys() - self._held_back:
            point(pointer, self._built[pointer])
        return [attempt for attempt, needs in self._needs if needs & self._held_back]


@contextmanager
def _running(attempt: Attempt) -> Iterator[RunningAttempt]:
    with closing(RunningAttempt(attempt, Secrets(attempt), Deadline(None))) as running:
        try:
            yield running
        except Failure as failure:
            raise TaskError(failure.code, failure.message) from None


def _built_base(running: RunningAttempt) -> Virtualenv | None:
    attempt, source = running.attempt, running.attempt.source
    is_built = existing_venv(attempt.project, attempt.python, source.root, source.path)
    return base_venv(running) if is_built else None


def _stack(
    running: RunningAttempt, base: Virtualenv, choose: Callable[[Layer], Path | None]
) -> tuple[Virtualenv | None, list[tuple[Layer, Path | None]]]:
    """Returns the task's virtualenv if it is whole, and its layers with their chosen folders."""
    own, leading = _asked_by_file(running.attempt)
    stack: list[tuple[Layer, Path | None]] = []

    def add(layer: Layer | None, below: Virtualenv) -> Virtualenv:
        if layer is None:
            return below
        folder = choose(layer) if all(folder for _, folder in stack) else None
        stack.append((layer, folder))
        return layer.venv_at(folder) if folder else below

    venv = add(requirements_layer(running, base, own), base)
    venv = add(pip_layer(running, venv, leading), venv)
    return venv if all(folder for _, folder in stack) else None, stack


def _asked_by_file(attempt: Attempt) -> tuple[Requirements, LeadingPip]:
    source, kind = attempt.source, attempt.task.spec.code_format
    file = source.as_pinned(source.path)
    if kind == "script":
        return script_requirements(read_script(file, source.label), source.label), LeadingPip()
    if kind == "notebook" and language_of(notebook := read_plain(file, source.label)) == "python":
        return notebook_requirements(notebook, source.label), leading_pip(notebook)
    return Requirements(), LeadingPip()
