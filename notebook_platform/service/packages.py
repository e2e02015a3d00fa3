"""Shows what tasks' requirements resolved to, and resolves them anew."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from notebook_platform.access.roles import Action, Subject
from notebook_platform.base.errors import NbpError, suggest
from notebook_platform.execution.packages.resolution import (
    Resolution,
    by_name,
    readable,
    version_in,
)
from notebook_platform.outputs.environments import find_environment
from notebook_platform.registry.loader import load_registry, load_workflow
from notebook_platform.registry.models.workflow import Workflow
from notebook_platform.registry.project import Project
from notebook_platform.service.base import Service, ServiceModel
from notebook_platform.service.targets import names_a_notebook, open_target
from notebook_platform.sources.source import Source
from notebook_platform.validation.git_code import fetched

if TYPE_CHECKING:
    from notebook_platform.execution.attempt import Attempt


class Installation(ServiceModel):
    origin: str
    """`requirements`, or `%pip` for one leading `%pip install`."""
    requirements: list[str]
    resolved_at: str | None
    """When the versions were chosen, or `None` if the next run will choose them."""
    packages: dict[str, str]
    """Each added package's version, or its address with any Git commit."""


class PackageChange(ServiceModel):
    name: str
    before: str | None
    after: str | None


class TaskPackages(ServiceModel):
    workflow: str
    task: str
    file: str | None
    """The task's file, or a notebook that it calls."""
    installations: list[Installation]
    changes: list[PackageChange]
    """What a refresh changed."""
    error: str | None


@dataclass
class _Row:
    workflow: str
    task: str
    attempt: "Attempt | None" = None
    error: str | None = None

    def resolutions(self) -> list[Resolution]:
        from notebook_platform.execution.packages.resolving import current_resolutions

        try:
            return current_resolutions(self.attempt) if self.attempt else []
        except NbpError as error:
            self.error = self.error or str(error)
            return []

    def shown(self, before: list[Resolution] | None = None) -> TaskPackages:
        now = self.resolutions()
        old, new = _versions(*(now if before is None else before)), _versions(*now)
        return TaskPackages(
            workflow=self.workflow,
            task=self.task,
            file=self.attempt.source.label
            if self.attempt and self.attempt.task.spec.code
            else None,
            installations=[
                Installation(
                    origin=one.origin,
                    requirements=list(map(readable, one.requirements)),
                    resolved_at=one.resolved_at or None,
                    packages=_versions(one),
                )
                for one in now
            ],
            changes=[
                PackageChange(name=name, before=old.get(name), after=new.get(name))
                for name in sorted(old | new)
                if old.get(name) != new.get(name)
            ],
            error=self.error,
        )


class Packages(Service):
    def show(
        self,
        workflow: str | None = None,
        task: str | None = None,
        *,
        environment: str | None = None,
    ) -> list[TaskPackages]:
        """Returns the versions that each task with packages of its own would run with."""
        with ExitStack() as stack:
            return [row.shown() for row in self._rows(stack, workflow, task, environment)]

    def refresh(
        self,
        workflow: str | None = None,
        task: str | None = None,
        *,
        environment: str | None = None,
        on_notice: Callable[[str], None] = lambda message: None,
    ) -> list[TaskPackages]:
        """Installs the newest versions that suit. A task with an `error` keeps those it had."""
        from notebook_platform.execution.packages.resolving import Refresh

        with self._acting(Action.REFRESH_PACKAGES, task) as act, ExitStack() as stack:
            act.on(Subject(workflow))
            rows, refresh = list(self._rows(stack, workflow, task, environment)), Refresh()
            before = [row.resolutions() for row in rows]
            for row in rows:
                if row.attempt and not row.error:
                    row.attempt.on_notice = partial(_tell, on_notice, row)
                    try:
                        refresh.build(row.attempt)
                    except NbpError as error:
                        row.error = str(error)
            held_back = refresh.switch()
            for row in rows:
                if any(row.attempt is one for one in held_back):
                    row.error = "It shares its requirements with a task whose refresh failed."
            return [row.shown(old) for row, old in zip(rows, before, strict=True)]

    def _rows(
        self, stack: ExitStack, target: str | None, name: str | None, environment: str | None
    ) -> Iterator[_Row]:
        from notebook_platform.execution.packages import resolving

        project, workflows = self._workflows(stack, target, name)
        if environment:
            find_environment(project, environment)
        code = stack.enter_context(fetched(project, workflows))
        for workflow, task in ((one, task) for one in workflows for task in one.tasks):
            file, root = task.spec.code, project.root
            if not (code and task.spec.has_process):
                continue
            try:
                source = (
                    code.source(file, task.spec.code_format)
                    if file
                    else Source(root, root / task.name)
                )
                idle = resolving.idle_attempt(project, workflow, task, source, environment)
                for attempt in resolving.with_called_notebooks(stack.enter_context(idle)):
                    if resolving.asks_for_packages(attempt):
                        yield _Row(workflow.name, task.name, attempt)
            except NbpError as error:
                yield _Row(workflow.name, task.name, error=str(error))

    def _workflows(
        self, stack: ExitStack, target: str | None, name: str | None
    ) -> tuple[Project, list[Workflow]]:
        """Returns the chosen workflows, each with only the chosen tasks."""
        project, here = self._project, self.working_folder
        project.platform  # noqa: B018 - It raises for a platform.yaml with mistakes.
        if target is None:
            workflows = list(load_registry(project).workflows.values())
        elif names_a_notebook(project, here, target):
            workflows = [stack.enter_context(open_target(project, here, target, {}, ())).workflow]
        else:
            workflows = [load_workflow(project, target)]
        if name is not None and (target is None or name not in workflows[0].task_by_name):
            hint = suggest(name, workflows[0].task_by_name) if target else "Name its workflow."
            raise NbpError(f'Workflow "{target or ""}" has no task "{name}". {hint}')
        chosen = (
            tuple(task for task in one.tasks if task.name == name or not (name or task.disabled))
            for one in workflows
        )
        return project, [
            one.model_copy(update={"tasks": tasks})
            for one, tasks in zip(workflows, chosen, strict=True)
        ]


def _tell(on_notice: Callable[[str], None], row: _Row, message: str) -> None:
    on_notice(f"{row.workflow}/{row.task}: {message}")


def _versions(*resolutions: Resolution) -> dict[str, str]:
    pins = by_name(pin for one in resolutions for pin in one.pins)
    return {name: readable(version_in(pin)) for name, pin in sorted(pins.items())}
