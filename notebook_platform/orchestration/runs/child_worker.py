"""This program is the worker of a child workflow's run.

It reads a `Request` from standard input, and cancels its run when that closes. The parent's step
holds the other end, so the run also ends when the parent is killed.
"""

import select
import sys
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, PlainSerializer

from notebook_platform.base.collector import spare_lasting_objects
from notebook_platform.base.errors import NbpError
from notebook_platform.execution.processes.warm_kernels import warm_kernels, warm_up
from notebook_platform.registry.project import Project
from notebook_platform.registry.stored_values import from_stored, to_stored


class Request(BaseModel):
    root: Path
    instance: str
    """This is the parent run's Dagster instance, serialized."""
    workflow: str
    run_id: str
    repairs: str | None
    parameters: dict[str, Annotated[Any, PlainSerializer(to_stored)]]
    environment: str | None
    tags: dict[str, str]


def _is_dismissed() -> bool:
    return bool(select.select([sys.stdin], [], [], 0)[0])


def _work(request: Request) -> None:
    project = Project(request.root)
    warm_up(project.cache)

    import dagster as dg

    from notebook_platform.orchestration.context.progress import Progress, current_progress
    from notebook_platform.orchestration.context.run_version import version_of
    from notebook_platform.orchestration.runs.start import start_repair, start_run
    from notebook_platform.orchestration.state.results import TaskResult
    from notebook_platform.sources.published_workflows import workflow_at

    class Watch(Progress):
        def waiting(self, task: str | None, reason: str) -> None:
            print(f"{task or request.workflow} waits: {reason}", flush=True)

        def task_ended(self, task: str, result: TaskResult) -> None:
            cause = f": {result.message}" if result.error_code else ""
            print(f"{request.workflow}/{task} {result.state}{cause}", flush=True)

        def refresh(self) -> None:
            run = instance.get_run_by_id(request.run_id) if _is_dismissed() else None
            if run and run.status is dg.DagsterRunStatus.STARTED:
                instance.report_run_canceling(run, "The task that ran this workflow has stopped.")

    reference: Any = dg.deserialize_value(request.instance)
    current_progress.set(Watch())
    with dg.DagsterInstance.from_ref(reference) as instance:
        parameters = {name: from_stored(value) for name, value in request.parameters.items()}
        shared: dict[str, Any] = {"parameters": parameters, "tags": request.tags}
        if _is_dismissed():
            return
        if request.repairs:
            start_repair(project, instance, request.repairs, repair_id=request.run_id, **shared)
        else:
            version = version_of(project, instance, request.tags, None)
            workflow = workflow_at(project, request.workflow, version)
            shared |= {"environment": request.environment, "run_id": request.run_id}
            start_run(project, instance, workflow, **shared)


def main() -> None:
    spare_lasting_objects()
    # The fork server warms up while this process imports Dagster.
    with warm_kernels():
        try:
            _work(Request.model_validate_json(sys.stdin.buffer.readline()))
        except NbpError as error:
            sys.exit(str(error))


if __name__ == "__main__":
    main()
