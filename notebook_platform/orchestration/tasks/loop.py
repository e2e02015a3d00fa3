"""Runs a task once for each item of its `for_each` list."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from typing import Any

from notebook_platform.base.errors import ErrorCode, TaskError
from notebook_platform.execution.attempt import Outcome
from notebook_platform.orchestration.context.progress import iteration_noted
from notebook_platform.orchestration.context.references import resolve
from notebook_platform.orchestration.context.task_context import TaskContext
from notebook_platform.orchestration.features import loop_outputs, table_writes
from notebook_platform.orchestration.state.history import notebook_url
from notebook_platform.orchestration.state.results import TaskResult
from notebook_platform.orchestration.tasks import iterations
from notebook_platform.orchestration.tasks.iterations import Iteration
from notebook_platform.orchestration.tasks.outcomes import held_secret, result_of
from notebook_platform.orchestration.tasks.retries import should_retry
from notebook_platform.orchestration.tasks.runners import run_task, runner_of
from notebook_platform.registry.loops import gather_values, loop_items
from notebook_platform.registry.models.control import Loop
from notebook_platform.registry.references import find_references
from notebook_platform.registry.states import TaskState

_MAX_LINKS = 50
_MAX_NAMED = 3
_SUMMARY = {
    "state",
    "error_code",
    "message",
    "attempts",
    "notebook",
    "exit_value",
    "output",
    "run_id",
}
_NOT_STARTED = TaskResult(
    state=TaskState.CANCELED, error_code=ErrorCode.CANCELED, message="it never started"
)


def run(context: TaskContext) -> Outcome:
    """Runs every iteration that has not yet succeeded. A failed one does not stop the others."""
    loop = context.task.for_each
    assert loop is not None
    items = _items(context, loop)
    if not items:
        loop_outputs.gather(context, [])
        empty: dict[str, Any] = {key: [] for key in _expected_keys(context)}
        return Outcome(message="the list is empty", values=empty, output={"iterations": []})
    keys, earlier = iterations.item_keys(items), iterations.earlier_results(context)

    def iterate(index: int) -> Iteration:
        before, files = earlier.get(keys[index]) or (None, None)
        if before and before.state is TaskState.SUCCESS and loop_outputs.are_intact(context, files):
            return Iteration(before, files)
        return _iterate(context, index, items[index], keys[index], before)

    # The quota may hold fewer iterations at once than the loop asks for.
    width = context.grant.spec.copies if context.grant else loop.concurrency
    with ThreadPoolExecutor(width, "iteration") as pool:
        ended = list(pool.map(iterate, range(len(items))))
    outcome = _outcome(context, items, [one.result for one in ended])
    if outcome.error_code is None:
        try:
            loop_outputs.gather(context, [one.files for one in ended])
        except TaskError as error:
            return Outcome(error.code, error.message, output=outcome.output, links=outcome.links)
    return outcome


def _items(context: TaskContext, loop: Loop) -> list[Any]:
    try:
        return loop_items(resolve(context, loop.inputs).value)
    except ValueError as error:
        hint = 'Give for_each a list such as ["a", "b"], in JSON if it is text.'
        message = f"The loop cannot start: {error}. {hint}"
        raise TaskError(ErrorCode.INVALID_PARAMETER, message) from None


def _iterate(
    context: TaskContext, index: int, item: Any, key: str, before: TaskResult | None
) -> Iteration:
    task, started = context.task, datetime.now(UTC)
    label = iterations.label(index, item)
    executions = before.executions if before else 0
    for attempt in count(1):
        if context.cancel.is_set():
            break
        own = replace(
            context,
            iteration=index + 1,
            item_key=key,
            attempt=attempt,
            earlier_executions=executions,
            previous=before,
            started=datetime.now(UTC),
            folder=context.folder / "iterations" / str(index + 1) / f"attempt-{attempt}",
            references={**context.references, "input": item},
            system_parameters=dict(context.system_parameters),
        )
        with iteration_noted(context.folder, index + 1, own.folder):
            outcome, files = loop_outputs.run_iteration(own, run_task)
        before = result_of(outcome, context.run.run_id, attempt, executions + attempt)
        before.started = started
        asked = outcome.error_code is not None and attempt <= outcome.retries_asked
        again = asked or should_retry(task, outcome.error_code, attempt)
        ending = f"{before.state}: {before.message}" if outcome.error_code else "succeeded."
        retrying = " It will be retried." if again else ""
        ended = Iteration(before, files)
        iterations.record(own, key, f"{task.name}, {label}: {ending}{retrying}", ended)
        if outcome.error_code is None:
            table_writes.keep(own)
        if not again:
            return ended
        context.cancel.wait(outcome.retry_delay_asked or task.retry_delay)
    return Iteration(before if before and attempt > 1 else _NOT_STARTED)


def _outcome(context: TaskContext, items: Sequence[Any], results: Sequence[TaskResult]) -> Outcome:
    labelled = [(iterations.label(index, items[index]), one) for index, one in enumerate(results)]
    failed = [(label, one) for label, one in labelled if one.state is not TaskState.SUCCESS]
    summaries = [
        {"input": item, **result.model_dump(mode="json", include=_SUMMARY)}
        for item, result in zip(items, results, strict=True)
    ]
    outcome = Outcome(output={"iterations": summaries} | held_secret(results))
    outcome.tables_read = sorted({name for one in results for name in one.tables_read})
    outcome.tables_written = sorted({name for one in results for name in one.tables_written})
    outcome.differences = list(dict.fromkeys(line for one in results for line in one.differences))
    for label, result in [*failed, *labelled][:_MAX_LINKS]:
        url = notebook_url(result.notebook, context.dagster.run) if result.notebook else None
        if url := url or next(iter(result.links.values()), None):
            outcome.links[label] = url
    if not failed:
        outcome.values = gather_values([result.values for result in results])
        outcome.redacted_values = sorted({key for one in results for key in one.redacted_values})
        kept = sum(result.run_id != context.run.run_id for result in results)
        outcome.message = _counted(len(items)) + (f", {kept} kept from before" if kept else "")
    elif context.cancel.is_set():
        outcome.error_code = ErrorCode.CANCELED
        done = len(items) - len(failed)
        outcome.message = f"it was canceled after {done} of {_counted(len(items))}"
    else:
        causes = [f"{label}: {result.message}" for label, result in failed[:_MAX_NAMED]]
        more = f"; and {len(failed) - _MAX_NAMED} more" if len(failed) > _MAX_NAMED else ""
        outcome.error_code = ErrorCode.ITERATION_FAILED
        outcome.message = (
            f"{len(failed)} of {_counted(len(items))} failed: {'; '.join(causes)}{more}"
        )
        first = failed[0][1]
        outcome.traceback, outcome.cell = first.traceback, first.cell
        outcome.notebook = Path(first.notebook) if first.notebook else None
    return outcome


def _counted(number: int) -> str:
    return f"{number} iteration{'s' * (number != 1)}"


def _expected_keys(context: TaskContext) -> list[str]:
    """Returns the task values that iterations would have set, which an empty loop sets to []."""
    task, keys = context.task, set[str]()
    for other in context.run.workflow.tasks:
        for _, text in other.texts():
            paths = (reference.path for reference in find_references(text))
            keys.update(".".join(p[3:]) for p in paths if p[:3] == ("tasks", task.name, "values"))
    with suppress(TaskError):
        keys |= runner_of(task).expected_values(context)
    return sorted(keys - {""})
