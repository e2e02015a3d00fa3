"""Reports compute quotas, and what each task asks of them."""

from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from notebook_platform.access.roles import ANY, Action, Subject
from notebook_platform.base.errors import NbpError, suggest
from notebook_platform.compute.ledger import usage
from notebook_platform.compute.overrides import from_config, from_pairs
from notebook_platform.compute.quota import excess
from notebook_platform.compute.resolver import specify
from notebook_platform.compute.specification import Specification
from notebook_platform.compute.specification import amount as amount
from notebook_platform.registry.models.workflow import Workflow
from notebook_platform.registry.project import Project
from notebook_platform.service.base import EMPTY, Service, ServiceModel, as_texts


class Quota(ServiceModel):
    quota: int | float
    used: int | float
    free: int | float


class TaskClaim(ServiceModel):
    workflow: str
    task: str
    run_id: str
    cu: int
    gpu: int | float
    since: str


class ResourceUsage(ServiceModel):
    name: str
    kind: str
    cu: Quota
    gpu: Quota
    running: list[TaskClaim]
    waiting: list[TaskClaim]


class TaskSizes(ServiceModel):
    resource: str | None
    cu: int
    gpu: float
    sizes: str
    over_quota: str | None
    properties: dict[str, Any]
    """This gives the sizes as a RuntimePropertyList."""


class ComputeQuotas(Service):
    def usage(self) -> list[ResourceUsage]:
        """Returns each resource's quota and use, and the tasks that hold or await a share."""
        project = self._project
        if not (resources := project.platform.compute.items()):
            return []
        from notebook_platform.orchestration.state.ledger_store import ledger_store

        with self._instance() as instance, closing(ledger_store(instance, project)) as store:
            claims = store.current()
        found = [ResourceUsage(**usage(name, resource, claims)) for name, resource in resources]
        for one in found:
            for tasks in (one.running, one.waiting):
                tasks[:] = (
                    task for task in tasks if self.actor.may(Action.VIEW, Subject(task.workflow))
                )
        return found

    def show(
        self, workflow: str, task: str | None = None, *, compute: Mapping[str, Any] = EMPTY
    ) -> dict[str, TaskSizes | None]:
        """Returns each task's sizes with a launch's changes, or `None` if it reserves nothing."""
        from notebook_platform.registry.loader import load_workflow

        project = self._project
        loaded = load_workflow(project, workflow)
        self.actor.require(Action.VIEW, Subject(loaded.name, ANY))
        if task is not None and task not in loaded.task_by_name:
            hint = suggest(task, loaded.task_by_name)
            raise NbpError(f'Workflow "{loaded.name}" has no task "{task}". {hint}')
        changes = from_config(loaded, compute_config(project, loaded, compute, self.working_folder))
        chosen = (one for one in loaded.tasks if task in (None, one.name))
        specs = {one.name: specify(project, loaded, one, changes) for one in chosen}
        return {name: _sizes(spec) if spec else None for name, spec in specs.items()}


def compute_config(
    project: Project, workflow: Workflow, changes: Mapping[str, Any], working_folder: Path
) -> dict[str, Any]:
    """Turns changes by `[TASK.]KEY` into run config. The key `json` names a file."""
    pairs = {
        key: str(working_folder / value) if key.rpartition(".")[2] == "json" else value
        for key, value in as_texts(changes).items()
    }
    return from_pairs(workflow, project.platform, pairs)


def _sizes(spec: Specification) -> TaskSizes:
    problem = excess(spec)
    return TaskSizes(
        resource=spec.resource_name,
        cu=spec.total_cu,
        gpu=spec.total_gpu,
        sizes=spec.in_words(),
        over_quota=problem[0] if problem else None,
        properties=spec.json_form(),
    )
