"""Runs a task's checks before it publishes, and makes them Dagster asset checks."""

import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import dagster as dg

from notebook_platform.base.atomic import discard
from notebook_platform.base.errors import ErrorCode, TaskError
from notebook_platform.base.threads import repeating
from notebook_platform.compute.grants import load_grant
from notebook_platform.execution.deadline import POLL_INTERVAL, Deadline, Stopped
from notebook_platform.execution.secrets import without_secrets
from notebook_platform.orchestration.context.run_config import LoadedWorkflow, run_context_of
from notebook_platform.orchestration.context.run_context import RunContext
from notebook_platform.orchestration.context.task_context import TaskContext
from notebook_platform.outputs import tabular
from notebook_platform.outputs.check_results import CheckResult
from notebook_platform.outputs.checks import not_run, on_no_rows, run_checks, syntax_error
from notebook_platform.outputs.manifest import Version
from notebook_platform.outputs.proposal import Proposal
from notebook_platform.outputs.publisher import Draft
from notebook_platform.outputs.reader import Table, Tables
from notebook_platform.outputs.sql_text import text_literal
from notebook_platform.registry import windows
from notebook_platform.registry.models.outputs import Output
from notebook_platform.registry.models.workflow import Task
from notebook_platform.registry.names import step_key

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_SEVERITIES = {"error": dg.AssetCheckSeverity.ERROR, "warn": dg.AssetCheckSeverity.WARN}
_NO_TABLE = "The output is not a table. Write .parquet, .csv or .json files, or remove the check."


def check_specs(task: Task) -> list[dg.AssetCheckSpec]:
    # None is `blocking`: a failure fails the task, and leaves the published data fit for use.
    # None has partitions either, since each judges all the output's windows together.
    return [
        dg.AssetCheckSpec(check.key, asset=output.key, description=_as_markdown(check.rule))
        for output in task.outputs
        for check in output.checks
    ]


def evaluations_of(version: Version) -> list[dg.AssetCheckEvaluation]:
    """Returns the evaluations of the checks that a version passed through."""
    facts = {"published": not version.set_aside, "version": version.number}
    return [_evaluation(version.name, result, facts, version.window) for result in version.checks]


def _evaluation(
    output: str, result: CheckResult, facts: dict[str, Any], window: str | None
) -> dg.AssetCheckEvaluation:
    counts = {"rows": result.rows, "failed_rows": result.failed_rows}
    metadata = {**counts, **facts, "window": window, "examples": _table(result)}
    return dg.AssetCheckEvaluation(
        dg.AssetKey(output.lower()),
        result.name,
        result.passed,
        {label: value for label, value in metadata.items() if value is not None},
        severity=_SEVERITIES[result.severity],
        description=_as_markdown(result.message),
    )


def _as_markdown(line: str) -> str:
    """Returns a line that the web UI shows as it is, although it reads it as Markdown."""
    return re.sub(r"[\\`*~&\[]|<(?=\S)|\b_|_\b", r"\\\g<0>", line)


def _table(result: CheckResult) -> dg.MetadataValue[Any] | None:
    # Dagster would take a key such as __class__ for its own.
    records = [
        dg.TableRecord({" " * name.startswith("__") + name: cell for name, cell in row.items()})
        for row in result.examples
    ]
    if not records:
        return None
    return dg.MetadataValue.table(records, dg.TableSchema([*map(dg.TableColumn, records[0].data)]))


class Checker:
    """Applies the checks of one attempt's outputs, and keeps what they found."""

    def __init__(self, context: TaskContext, drafts: Sequence[Draft]) -> None:
        self._context = context
        self._drafts = [draft for draft in drafts if draft.output.checks]
        self.results: dict[str, list[CheckResult]] = {}
        """The latest results of each output that has been checked, by its name."""
        for draft in self._drafts:
            _refuse_bad_sql(draft.output)
            draft.rules.append(partial(self._rule, draft.output))

    def commit(self, draft: Draft) -> Version:
        """Commits a draft and those that go with it, or raises with every check that failed."""
        try:
            return draft.commit()
        except TaskError as error:
            if error.code is not ErrorCode.CHECK_FAILED:
                raise
            for other in self._drafts:
                if other.output.name not in self.results:
                    # Its rule will refuse it whatever it finds, since a check has failed.
                    other.together = (other,)
                    with suppress(TaskError):
                        other.commit()
            raise self._refusal() or error from None

    def recheck(self, draft: Draft) -> None:
        """Raises if the output that a draft leaves unchanged fails a check."""
        if draft.output.checks and (state := draft.unchanged):
            table = partial(Table, draft.catalog, state.whole())
            self._rule(draft.output, Proposal(draft.write, state, table, table))

    def unpublished_evaluations(self) -> list[dg.AssetCheckEvaluation]:
        return [
            _evaluation(output, result, {"published": False}, self._context.run.partition_key)
            for output, results in self.results.items()
            for result in results
        ]

    def _rule(self, output: Output, proposal: Proposal) -> None:
        self.results[output.name] = self._evaluate(output, proposal)
        proposal.checks.extend(self.results[output.name])
        if refusal := self._refusal():
            raise refusal

    def _refusal(self) -> TaskError | None:
        failures = [
            result.describe(output)
            for output, results in self.results.items()
            for result in results
            if result.state == "FAILED"
        ]
        remedy = "Nothing was published. Mend the data or the check, or give it severity: warn."
        message = "\n".join((*failures, remedy))
        return TaskError(ErrorCode.CHECK_FAILED, message) if failures else None

    def _evaluate(self, output: Output, proposal: Proposal) -> list[CheckResult]:
        if proposal.write.files and not proposal.write.table_format:
            return [not_run(check, _NO_TABLE) for check in output.checks]
        context, table = self._context, proposal.result()
        return _results(context.run, context.task, output, table, context.folder, context.cancel)


def check_published(
    dagster: dg.AssetExecutionContext, loaded: LoadedWorkflow, task: Task
) -> Iterator[dg.AssetCheckResult]:
    """Runs the selected checks on the current versions, in place of the task."""
    run = run_context_of(dagster.instance, dagster.run, loaded.project, loaded.workflow)
    selected = {(key.asset_key.path[0], key.name) for key in dagster.selected_asset_check_keys}
    for output in task.outputs:
        if not (checks := [one for one in output.checks if (output.key, one.key) in selected]):
            continue
        table = Tables(run.environment).get(output.name)
        if table is None or table.environment != run.environment.name:
            raise dg.Failure(
                f'The output "{output.name}" has not been published in the environment '
                f'"{run.environment.name}". Materialize it, which also runs its checks.',
                allow_retries=False,
            )
        chosen = output.model_copy(update={"checks": checks})
        with TemporaryDirectory() as folder:
            results = _results(run, task, chosen, table, Path(folder))
        facts = {"published": True, "version": table.version}
        for found in (_evaluation(output.name, result, facts, None) for result in results):
            yield dg.AssetCheckResult(
                asset_key=found.asset_key,
                check_name=found.check_name,
                passed=found.passed,
                metadata=found.metadata,
                severity=found.severity,
                description=found.description,
            )


def _results(
    run: RunContext,
    task: Task,
    output: Output,
    table: Table,
    folder: Path,
    *cancels: threading.Event,
) -> list[CheckResult]:
    if not table.columns and not any(table.folder.iterdir()):
        return list(map(on_no_rows, output.checks))
    mask, deadline = partial(without_secrets, run.project), Deadline(task.timeout, *cancels)
    with _connection(run, task, output, folder / "spill", deadline) as connection:
        return run_checks(connection, table.query, output.checks, output.name, mask)


def _refuse_bad_sql(output: Output) -> None:
    """Raises `TaskError` now, rather than after the task has done all its work."""
    for check in output.checks:
        if check.expect and (reason := syntax_error(check.expect)):
            raise TaskError(ErrorCode.INVALID_WORKFLOW, f"{output.name} ({check.rule}): {reason}")


@contextmanager
def _connection(
    run: RunContext, task: Task, output: Output, spill: Path, deadline: Deadline
) -> Iterator["DuckDBPyConnection"]:
    """Yields a connection with the limits and the time zone that a SQL task would have."""
    import duckdb

    step = step_key(run.workflow.name, task.name)
    grant = load_grant(run.project.run_folder(run.run_id), step)
    limits = {"threads": grant.cores, "memory_limit": f"{grant.memory}B"} if grant else {}
    zone = windows.zone_of(run.workflow).key if run.workflow.window else "UTC"
    place = f'While the checks of "{output.name}" ran'
    try:
        with (
            closing(tabular.connect(temp_directory=str(spill), **limits)) as connection,
            _watched(connection, deadline),
        ):
            connection.execute(f"SET TimeZone = {text_literal(zone)}")
            yield connection
    except Stopped as error:
        raise TaskError(error.code, f"{place}: {error.message}") from None
    except duckdb.OutOfMemoryException as error:
        cause = str(error).partition("\n")[0]
        message = f"{place}: {cause}. Give the task a larger compute size."
        raise TaskError(ErrorCode.OUT_OF_MEMORY, message) from None
    finally:
        discard(spill)


@contextmanager
def _watched(connection: "DuckDBPyConnection", deadline: Deadline) -> Iterator[None]:
    """Interrupts the block's queries once the deadline has passed, and then raises `Stopped`."""

    def watch() -> None:
        try:
            deadline.check()
        except Stopped:
            connection.interrupt()

    try:
        with repeating(watch, POLL_INTERVAL):
            yield
    finally:
        deadline.check()
