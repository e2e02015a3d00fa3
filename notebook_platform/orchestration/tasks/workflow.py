"""Runs a `workflow` task: another workflow, as a run of its own, to its end."""

import subprocess
import sys
import time
import uuid
from contextlib import suppress
from functools import partial
from itertools import takewhile
from typing import Any

import dagster as dg

from notebook_platform.base.errors import ErrorCode, NbpError, TaskError
from notebook_platform.dagster_compat.plan import report_from_step
from notebook_platform.execution.attempt import LOG_FILE, Outcome
from notebook_platform.execution.deadline import POLL_INTERVAL
from notebook_platform.execution.processes.warm_kernels import inherited_variables
from notebook_platform.orchestration.context import pinned_workflow
from notebook_platform.orchestration.context.parent_run import child_tags
from notebook_platform.orchestration.context.references import arguments_of, render
from notebook_platform.orchestration.context.run_config import run_config
from notebook_platform.orchestration.context.run_context import RunContext, waiting_callers
from notebook_platform.orchestration.context.run_version import callees_version
from notebook_platform.orchestration.context.task_context import TaskContext
from notebook_platform.orchestration.runs import child_worker
from notebook_platform.orchestration.runs.child_worker import Request
from notebook_platform.orchestration.runs.dead_workers import close_abandoned_runs
from notebook_platform.orchestration.runs.start import latest_repair
from notebook_platform.orchestration.state import tags
from notebook_platform.orchestration.state.history import run_result, task_metadata
from notebook_platform.orchestration.state.results import RunResult, TaskResult
from notebook_platform.orchestration.tasks.outcomes import held_secret
from notebook_platform.orchestration.tasks.partial_results import may_resume, upstream_fingerprint
from notebook_platform.orchestration.tasks.runner import TaskRunner
from notebook_platform.registry.calls import child_parameters, refuse_cycles
from notebook_platform.registry.checks.control import overwrites_in_loop
from notebook_platform.registry.findings import Severity
from notebook_platform.registry.models.workflow import Workflow
from notebook_platform.registry.project import Project
from notebook_platform.registry.states import RunState, TaskState
from notebook_platform.registry.task_types.workflow import WorkflowSpec
from notebook_platform.sources.published_workflows import workflow_at
from notebook_platform.validation.launch import check_launch_names

_STOP_SECONDS = 30


class WorkflowRunner(TaskRunner):
    asset_kind = "workflow"

    def run(self, context: TaskContext) -> Outcome:
        try:
            return _call(context)
        except NbpError as error:
            code = error.code if isinstance(error, TaskError) else ErrorCode.INVALID_WORKFLOW
            # The next try must still find the child's run that this one would have repaired.
            return Outcome(code, str(error), output=_unfinished(context))


def _call(context: TaskContext) -> Outcome:
    run, name = context.run, WorkflowSpec.of(context.task)
    project = Project(run.project.root)
    load = partial(workflow_at, version=callees_version(run))
    child = load(project, name)
    refuse_cycles(project, child, _callers(run), load=load)
    for finding in overwrites_in_loop(context.task, child):
        if finding.severity is Severity.ERROR:
            raise TaskError(ErrorCode.INVALID_WORKFLOW, str(finding))
    earlier = _earlier_run(context, child)
    if earlier and earlier.state is RunState.SUCCESS:
        return _outcome(context, earlier)
    run_id = str(uuid.uuid4())
    request = Request(
        root=project.root,
        instance=dg.serialize_value(run.instance.get_ref()),
        workflow=child.name,
        run_id=run_id,
        repairs=earlier.run_id if earlier else None,
        parameters=_parameters(context, child),
        environment=run.environment.name,
        tags=child_tags(context, child, run_id),
    )
    _announce(context, request)
    stopped_by = _supervise(context, request)
    if run.instance.has_run(request.run_id):
        outcome = _outcome(context, _final_result(run, request.run_id))
    else:
        log = (context.folder / LOG_FILE).read_text("utf-8", errors="replace").strip()
        cause = log.rpartition("\n")[2] or "its process died"
        message = f'"{child.name}" could not start: {cause}'
        outcome = Outcome(ErrorCode.CHILD_WORKFLOW_FAILED, message, log)
        outcome.output = _output(context, request.repairs)
    if outcome.error_code and stopped_by:
        outcome.error_code, outcome.message = stopped_by.code, stopped_by.message
    return outcome


def _callers(run: RunContext) -> list[str]:
    """Returns the workflows that will wait for the child, outermost first."""
    waiting = takewhile(lambda caller: not caller.is_finished, waiting_callers(run))
    return [run.workflow.name, *(one.tags.get(tags.WORKFLOW, one.job_name) for one in waiting)][
        ::-1
    ]


def _unfinished(context: TaskContext) -> dict[str, Any]:
    return context.previous.output if context.previous and may_resume(context) else {}


def _earlier_run(context: TaskContext, child: Workflow) -> RunResult | None:
    """Returns the child's run to repair, since a new one would repeat the tasks that succeeded."""
    output = _unfinished(context)
    run_id, instance = output.get("run_id"), context.run.instance
    if (
        not run_id
        or output.get("basis") != upstream_fingerprint(context)
        or not instance.has_run(run_id)
    ):
        return None
    result = _final_result(context.run, latest_repair(instance, run_id).run_id)
    tasks = result.tasks
    can_go_on = any(
        name not in tasks or tasks[name].state.is_failure for name in child.task_by_name
    )
    is_same = result.workflow == child.name
    return result if is_same and (can_go_on or result.state is RunState.SUCCESS) else None


def _final_result(run: RunContext, run_id: str) -> RunResult:
    """Waits for a run's result, which takes a moment where its worker was killed or left."""
    deadline = time.monotonic() + _STOP_SECONDS
    while not (result := run_result(run.instance, run_id)).state.is_final:
        if time.monotonic() > deadline:
            message = f'The run {run_id} of "{result.workflow}" is still going. Wait, or cancel it.'
            raise TaskError(ErrorCode.CHILD_WORKFLOW_FAILED, message)
        close_abandoned_runs(run.project, run.instance)
        time.sleep(0.5)
    return result


def _parameters(context: TaskContext, child: Workflow) -> dict[str, Any]:
    caller, arguments = context.run.workflow, arguments_of(context)
    parameters = child_parameters(caller, child, arguments)
    # On Databricks, a job takes any parameter.
    if caller.conditions == "native":
        check_launch_names(context.run.project, child, parameters)
    # A value of the wrong type is refused here, before a process is started for it.
    run_config(child, parameters)
    return parameters


def _announce(context: TaskContext, request: Request) -> None:
    """Links the run while it goes on, and leaves its id for a repair should this step be killed."""
    result = TaskResult(
        state=TaskState.RUNNING,
        attempts=context.attempt,
        executions=context.executions,
        started=context.started,
        run_id=context.run.run_id,
        output=_output(context, request.run_id),
        links=_links(request.workflow, request.run_id),
    )
    if context.attempt > 1 and context.previous:
        result.started = context.previous.started
    verb = "Repairing" if request.repairs else "Running"
    message = f'{verb} "{request.workflow}" as the run {request.run_id}.'
    metadata: dict[str, Any] = {"Run": dg.MetadataValue.dagster_run(request.run_id)}
    if context.iteration is None:
        metadata |= task_metadata(result, context.dagster.run, is_final=False)
    (context.folder / LOG_FILE).write_text(f"{message}\n", "utf-8")
    report_from_step(context.dagster, message, metadata)


def _supervise(context: TaskContext, request: Request) -> TaskError | None:
    """Waits for the child's worker, and returns the reason if it had to be told to stop."""
    pinned = pinned_workflow.worker_environment(context.run)
    env = {name: value for name, value in inherited_variables().items() if name not in pinned}
    env |= {name: render(context, value) for name, value in context.task.env.items()}
    timeout, stopped_by = context.task.timeout, None
    deadline = time.monotonic() + (timeout or float("inf"))
    with (context.folder / LOG_FILE).open("ab") as log:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", child_worker.__name__],
            cwd=request.root,
            env=env,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    assert process.stdin is not None
    with suppress(BrokenPipeError), process.stdin:
        process.stdin.write(request.model_dump_json().encode() + b"\n")
        process.stdin.flush()
        while stopped_by is None and process.poll() is None:
            if context.cancel.wait(POLL_INTERVAL):
                stopped_by = TaskError(ErrorCode.CANCELED, "it was canceled")
            elif time.monotonic() > deadline:
                message = f'"{request.workflow}" passed the timeout of {timeout:g} seconds'
                stopped_by = TaskError(ErrorCode.TIMEOUT, message)
    try:
        process.wait(_STOP_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
    return stopped_by


def _output(context: TaskContext, run_id: str | None) -> dict[str, Any]:
    return {"run_id": run_id, "basis": upstream_fingerprint(context)}


def _links(workflow: str, run_id: str) -> dict[str, str]:
    return {f"Run of {workflow}": f"/runs/{run_id}"}


def _outcome(context: TaskContext, result: RunResult) -> Outcome:
    shown = {"state", "values", "exit_value"}
    tasks = {
        name: task.model_dump(mode="json", include=shown) for name, task in result.tasks.items()
    }
    marks = held_secret(result.tasks.values())
    outcome = Outcome(
        message=f'run {result.run_id[:8]} of "{result.workflow}"',
        output=_output(context, result.run_id) | {"tasks": tasks} | marks,
        links=_links(result.workflow, result.run_id),
    )
    if result.state is RunState.CANCELED:
        outcome.error_code, outcome.message = ErrorCode.CANCELED, f"{outcome.message} was canceled"
    elif result.state is not RunState.SUCCESS:
        failed = {name: one for name, one in result.tasks.items() if one.state is TaskState.FAILED}
        causes = [f"{name}: {one.message}" for name, one in failed.items()][:3]
        outcome.error_code = ErrorCode.CHILD_WORKFLOW_FAILED
        outcome.message = f"{outcome.message} failed: {'; '.join(causes) or result.message}"
        outcome.traceback = next((one.traceback for one in failed.values()), None)
    return outcome
