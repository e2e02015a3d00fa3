"""Checks a run or a repair against its workflow and the actor's roles, and plans it."""

from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING

from notebook_platform.access.roles import Action, Subject
from notebook_platform.base.errors import NbpError, NotFound
from notebook_platform.registry.loader import WorkflowFile
from notebook_platform.registry.models.workflow import Workflow
from notebook_platform.registry.project import Project
from notebook_platform.registry.values import to_text
from notebook_platform.registry.windows import window_key
from notebook_platform.service.base import Service, as_parameters, as_texts
from notebook_platform.service.requests import RepairRequest, RunRequest

if TYPE_CHECKING:
    import dagster as dg

    from notebook_platform.access.audit import Act
    from notebook_platform.orchestration.runs.start import RunPlan


@contextmanager
def planned_run(
    service: Service,
    act: "Act",
    target: str | WorkflowFile,
    request: RunRequest,
    run_id: str | None = None,
) -> Iterator["RunPlan"]:
    """Yields the plan. That of a lone notebook holds only within the block."""
    from notebook_platform.service.compute import compute_config
    from notebook_platform.service.targets import open_target

    parameters, here = as_parameters(request.parameters), service.working_folder
    texts, tasks = as_texts(parameters), request.tasks
    version = None if request.version is None else str(request.version)
    with open_target(service._project, here, target, texts, tasks, version) as chosen:
        project, workflow = chosen.project, chosen.workflow
        act.on(service._subject(workflow.name, request.environment))
        window = window_key(workflow, to_text(request.date)) if request.date else None
        if request.afresh:
            _require_ingestion(workflow, tasks)
        changes = request.compute
        compute = compute_config(project, workflow, changes, here) if changes else {}
        from notebook_platform.orchestration.runs.start import plan_run
        from notebook_platform.orchestration.state import tags

        run_tags = {tags.PARTITION: window, tags.ALONE: chosen.notebook, tags.VERSION: version}
        run_tags |= {tags.AFRESH: "true" if request.afresh else None, tags.USER: act.actor.name}
        yield plan_run(
            project,
            workflow,
            parameters=parameters,
            environment=request.environment,
            compute=compute,
            tags={key: value for key, value in run_tags.items() if value},
            tasks=tasks,
            run_id=run_id,
            scratch=request.scratch,
        )


def planned_repair(
    service: Service,
    act: "Act",
    instance: "dg.DagsterInstance",
    run: str,
    request: RepairRequest,
    repair_id: str | None = None,
) -> "RunPlan":
    from notebook_platform.orchestration.runs.start import plan_repair, repaired_workflow
    from notebook_platform.orchestration.state import tags
    from notebook_platform.orchestration.state.subjects import launch_subject
    from notebook_platform.service.launch_roles import check_launch
    from notebook_platform.service.targets import check_parameters

    project, parameters = service._project, as_parameters(request.parameters)
    run_id = run_acted_on(project, act, instance, run).run_id
    act.entry.detail = f"repairs {run_id}"
    check_parameters(*repaired_workflow(project, instance, run_id), as_texts(parameters))
    run_tags = {tags.CURRENT_PACKAGES: "true"} if request.current_packages else {}
    run_tags[tags.USER] = act.actor.name
    plan = plan_repair(
        project, instance, run_id, parameters=parameters, tags=run_tags, repair_id=repair_id
    )
    # A repair goes on from the run's last re-execution, which may have had another environment.
    subject = launch_subject(project, plan.workflow.name, plan.config)
    check_launch(project, act, subject, parameters, None)
    return plan


def stored_run(project: Project, instance: "dg.DagsterInstance", prefix: str) -> "dg.DagsterRun":
    from notebook_platform.orchestration.runs.lookup import find_run

    if run := instance.get_run_by_id(run_id := find_run(project, instance, prefix)):
        return run
    raise NotFound(f"The run {run_id} has been deleted.")


def acting_on_run(service: Service, action: Action, run: str) -> "AbstractContextManager[Act]":
    def about() -> list[Subject]:
        from notebook_platform.orchestration.state.subjects import run_subjects

        with service._instance() as instance:
            project = service._project
            return run_subjects(project, instance, stored_run(project, instance, run))

    return service._acting(action, run, about)


def run_acted_on(
    project: Project, act: "Act", instance: "dg.DagsterInstance", prefix: str
) -> "dg.DagsterRun":
    """Returns a run, once it is the action's target and the actor's roles cover it."""
    from notebook_platform.orchestration.state.subjects import run_subjects

    run = stored_run(project, instance, prefix)
    act.entry.target = run.run_id
    act.on(*run_subjects(project, instance, run))
    return run


def _require_ingestion(workflow: Workflow, names: Collection[str]) -> None:
    chosen = (task for task in workflow.tasks if not names or task.name in names)
    if not any(task.spec.is_incremental(output) for task in chosen for output in task.outputs):
        raise NbpError(
            f'No task of this run of "{workflow.name}" ingests only what is new, so there is '
            "nothing to start afresh. Name the workflow that has the task."
        )
