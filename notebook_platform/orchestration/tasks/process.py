"""Runs a task's code in a supervised process, with every feature that prepares one."""

from notebook_platform.dagster_compat import compute_logs
from notebook_platform.execution.attempt import Attempt, Outcome
from notebook_platform.execution.packages.interpreters import python_setting
from notebook_platform.execution.secrets import Secrets
from notebook_platform.orchestration.context.progress import note_cell
from notebook_platform.orchestration.context.references import arguments_of, render, resolve
from notebook_platform.orchestration.context.task_context import TaskContext
from notebook_platform.orchestration.features import (
    compute,
    dagstermill,
    data_errors,
    input_folders,
    mlflow,
    paths,
    pinned_code,
    ray,
    recorder,
    spark,
    table_writes,
)
from notebook_platform.orchestration.state import tags
from notebook_platform.registry.loops import with_aliases
from notebook_platform.sources.source import Source
from notebook_platform.sql.work import SqlWork
from notebook_platform.validation.notebooks import is_used
from notebook_platform.validation.task_code import CodeReader

_PREPARATIONS = (
    pinned_code.prepare,
    recorder.prepare,
    compute.prepare,
    data_errors.prepare,
    input_folders.prepare,
    paths.prepare,
    spark.prepare,
    ray.prepare,
    mlflow.prepare,
)


def run_process(
    context: TaskContext, source: Source | None = None, sql: SqlWork | None = None
) -> Outcome:
    """Runs `source`, or else the task's own file, in its virtualenv until no process is left."""
    return run_prepared(context, prepared_attempt(context, source, sql))


def run_prepared(context: TaskContext, attempt: Attempt) -> Outcome:
    """Runs what `prepared_attempt` returned, to which a runner may have added."""
    from notebook_platform.execution.runner import run_attempt

    if failure := table_writes.undo_earlier(context, attempt):
        return failure
    bridge = dagstermill.Bridge(context, attempt)
    outcome = bridge.finish(run_attempt(attempt))
    outcome.tables_read = sorted(attempt.tables_read)
    outcome.tables_written = sorted(attempt.tables_written)
    mlflow.finish(context, outcome)
    return outcome


def prepared_attempt(
    context: TaskContext,
    source: Source | None = None,
    sql: SqlWork | None = None,
    *,
    is_recorded: bool = True,
) -> Attempt:
    """Returns the request for a task's process. A debug session's adds nothing to the run."""
    run_context, task = context.run, context.task
    values = {name: result.values for name, result in context.upstream.items()}
    redacted = {name: result.redacted_values for name, result in context.upstream.items()}
    attempt = Attempt(
        project=run_context.project,
        task=task,
        source=source or _source_of(context),
        folder=context.folder,
        parameters=arguments_of(context),
        system_parameters=dict(context.system_parameters),
        arguments=tuple(render(context, argument) for argument in task.arguments),
        python=python_setting(run_context.project, run_context.workflow, task),
        sql=sql,
        environment=run_context.environment.name,
        layer=run_context.environment.scratch,
        upstream_values=None
        if tags.ALONE in run_context.tags
        else with_aliases(run_context.workflow, values),
        redacted_values=with_aliases(run_context.workflow, redacted),
        facts={
            "workflow": run_context.workflow.name,
            "task": task.name,
            "run_id": run_context.root_run_id,
            "url": run_context.url,
        },
        is_used=lambda name: is_used(run_context.workflow, CodeReader(run_context.project), name),
        cancel=context.cancel,
        on_cell=lambda number, total: note_cell(context.folder, number, total),
        on_output=compute_logs.write,
        on_notice=context.dagster.log.info,
    )
    for prepare in _PREPARATIONS:
        if is_recorded or prepare is not recorder.prepare:
            prepare(context, attempt)
    attempt.env |= {name: _variable(context, attempt, text) for name, text in task.env.items()}
    return attempt


def _source_of(context: TaskContext) -> Source:
    if context.task.spec.code:
        return pinned_code.source_of(context)
    # The file need not exist: it only makes the project's root the working folder.
    root = context.run.project.root
    return Source(root, root / f"<{context.task.spec.key}>")


def _variable(context: TaskContext, attempt: Attempt, text: str) -> str:
    argument = resolve(context, text)
    if argument.secret is None:
        return argument.text
    attempt.redacted.append(Secrets(attempt).get(*argument.secret))
    return attempt.redacted[-1]
