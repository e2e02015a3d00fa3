"""Refuses a task whose code would lose or double its output's data."""

from notebook_platform.base.errors import ErrorCode, TaskError
from notebook_platform.execution.attempt import Attempt
from notebook_platform.notebooks.analysis.api_usage import api_usage
from notebook_platform.notebooks.formats.reader import read_plain, read_script
from notebook_platform.orchestration.context.task_context import TaskContext
from notebook_platform.orchestration.features import pinned_code
from notebook_platform.registry import windows
from notebook_platform.registry.findings import Severity
from notebook_platform.validation.ignored_window import exposed_outputs, ignored_window
from notebook_platform.validation.output_code import (
    CodeBlock,
    data_errors,
    may_lose_data,
    notebook_blocks,
    script_block,
)
from notebook_platform.validation.whole_code import WholeCode, whole_code


def prepare(context: TaskContext, attempt: Attempt) -> None:
    attempt.files_root = context.run.environment.files_root
    attempt.has_window = context.run.workflow.window is not None
    is_readable = context.task.spec.code_format in ("notebook", "script")
    if is_readable and may_lose_data(context.run.workflow, context.task):
        source, label = attempt.source.as_pinned(attempt.source.path), attempt.source.label
        if context.task.spec.code_format == "script":
            refuse_data_errors(context, [script_block(read_script(source, label), label)])
        else:
            notebook = read_plain(source, label)
            is_complete = not api_usage(notebook).inclusions
            refuse_data_errors(context, notebook_blocks(notebook, label), is_complete=is_complete)


def refuse_data_errors(
    context: TaskContext, blocks: list[CodeBlock], *, is_complete: bool = True
) -> None:
    """Raises `TaskError` for code that would lose or double its output's data."""
    # `nbp validate` may never have been run, and it cannot read code in Git.
    workflow, task = context.run.workflow, context.task
    for found in data_errors(workflow, task, blocks, is_complete=is_complete, only_certain=True):
        raise TaskError(ErrorCode.INVALID_WORKFLOW, str(found))


def refuse_ignored_window(context: TaskContext) -> None:
    """Raises `TaskError` for a task that would write rows that are not its window's."""
    run, task = context.run, context.task
    if not (window := run.window) or not exposed_outputs(run.workflow, task):
        return
    found = ignored_window(run.project, run.workflow, task, code_of(context))
    is_due = window == windows.closed_window(run.workflow, run.trigger_time)
    if found and (found.severity is Severity.ERROR or not is_due):
        raise TaskError(ErrorCode.INVALID_WORKFLOW, str(found))


def code_of(context: TaskContext) -> WholeCode:
    source = pinned_code.source_of(context) if context.task.spec.code else None
    return whole_code(context.task, source)
