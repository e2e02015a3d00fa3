"""The Dagster resource from which ops get their CU and GPUs."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import dagster as dg

from notebook_platform.base.errors import ErrorCode, NbpError, TaskError
from notebook_platform.base.records import FORMAT
from notebook_platform.base.threads import repeating
from notebook_platform.compute.grants import Grant, load_grant
from notebook_platform.compute.overrides import Overrides, from_config, parse_compute
from notebook_platform.compute.process_limits import thread_variables
from notebook_platform.compute.quota import excess
from notebook_platform.compute.resolver import specify_asset
from notebook_platform.compute.shares import POLL_SECONDS, Shares
from notebook_platform.compute.specification import Specification
from notebook_platform.dagster_compat import outages
from notebook_platform.orchestration.state import tags
from notebook_platform.orchestration.state.ledger_store import ledger_store
from notebook_platform.registry.models.workflow import Workflow
from notebook_platform.registry.project import Project, find_project

OpContext = dg.AssetExecutionContext | dg.OpExecutionContext


class ComputeAllocator(dg.ConfigurableResource["ComputeAllocator"]):
    """CU and GPU settings, under the quotas in a project's platform.yaml.

    The keys are those of `compute:`. A workflow's allocator holds its launch's changes.
    """

    project: str = "."
    resource: str | None = None
    mode: str | None = None
    size: str | None = None
    gpu: float | None = None
    executor_size: str | None = None
    executor_gpu: float | None = None
    executors: int | None = None
    min_executors: int | None = None
    max_executors: int | None = None
    RuntimePropertyList: list[dict[str, str]] | None = None
    tasks: dict[str, Any] | None = None

    def overrides(self, workflow: Workflow) -> Overrides:
        """Returns these settings as changes to a workflow's own. It raises `TaskError`."""
        return from_config(workflow, self._settings())

    @contextmanager
    def allocate(self, context: OpContext) -> Iterator[Grant | None]:
        """Waits for the op's share of the quota, and holds it for the block.

        The block sees only its own GPUs. A task without `compute:` gets `None`.
        """
        if tags.TASK in context.op_def.tags:
            # The executor took a task's share before it started the process or pod for this op.
            folder = Project(Path(self.project)).run_folder(context.run.run_id)
            yield load_grant(folder, context.op_def.name)
            return
        project, name = find_project(Path(self.project)), context.op_def.name
        spec = specify_asset(project, name, parse_compute(self._settings(), f"{name}'s compute"))
        require_fit(name, spec)
        if spec.resource.kind != "local":
            raise NbpError(
                f'"{name}" runs where its executor puts it, and not on the {spec.resource.kind} '
                f'resource "{spec.resource_name}". Name a local one, or make it a workflow\'s task.'
            )
        shares = Shares(
            ledger_store(context.instance, project), context.run.run_id, context.job_name
        )
        with ExitStack() as stack:
            stack.enter_context(closing(shares))
            said = None
            while reason := shares.request(name, spec):
                if reason != said:
                    # The reason may be that the database, which also holds the log, is away.
                    with outages.ignored():
                        context.log.info(said := reason)
                time.sleep(POLL_SECONDS)
            stack.enter_context(_maintained(shares))
            grant = Grant(format=FORMAT, spec=spec, placement=shares.placement(name))
            for key, value in (thread_variables(spec) | grant.gpu_variables()).items():
                stack.callback(_restore, key, os.environ.get(key))
                os.environ[key] = value
            yield grant

    def _settings(self) -> dict[str, Any]:
        return self.model_dump(exclude={"project"}, exclude_none=True)


def _maintained(shares: Shares) -> AbstractContextManager[None]:
    """Renews a claim, which an outage of the ledger's database would otherwise erase."""
    return repeating(shares.maintain, 1)


def _restore(variable: str, value: str | None) -> None:
    os.environ.pop(variable, None)
    if value is not None:
        os.environ[variable] = value


def require_fit(name: str, spec: Specification) -> None:
    """Raises `TaskError` for a specification that its resource's quota could never hold."""
    if problem := excess(spec):
        raise TaskError(ErrorCode.QUOTA_EXCEEDED, f'Task "{name}" {" ".join(problem)}')


def allocator_of(project: Project, settings: Mapping[str, Any]) -> ComputeAllocator:
    """Returns the allocator that a workflow's run config describes."""
    return ComputeAllocator(project=str(project.root), **settings.get("compute") or {})
