"""Runs a SQL task on DuckDB, inside its step."""

import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future, wait
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from notebook_platform.base.atomic import discard
from notebook_platform.base.errors import TaskError
from notebook_platform.execution.attempt import Outcome
from notebook_platform.execution.deadline import INTERRUPT_GRACE, POLL_INTERVAL, Deadline, Stopped
from notebook_platform.execution.failures import one_line
from notebook_platform.execution.sql_record import SHOWN_ROWS, SqlRecord
from notebook_platform.orchestration.context import references
from notebook_platform.orchestration.context.progress import note_cell
from notebook_platform.orchestration.context.task_context import TaskContext
from notebook_platform.orchestration.features import data_errors, managed_outputs, pinned_code
from notebook_platform.orchestration.tasks.runner import TaskRunner, open_log
from notebook_platform.registry import windows
from notebook_platform.registry.models.sql import Query
from notebook_platform.registry.task_types.sql import SqlSpec
from notebook_platform.registry.values import Argument
from notebook_platform.sql.dialect import from_databricks
from notebook_platform.sql.parameters import Statement, bind, read_sql
from notebook_platform.sql.results import QueryResult, task_output
from notebook_platform.validation.output_code import CodeBlock

if TYPE_CHECKING:
    from notebook_platform.sql.session import SqlSession


class SqlRunner(TaskRunner):
    asset_kind = "duckdb"

    def run(self, context: TaskContext) -> Outcome:
        sql = SqlSpec.of(context.task)
        deadline = Deadline(context.task.timeout, context.cancel)
        statements = _statements(context, sql)
        log = open_log(context)
        record = SqlRecord(context.folder, [one.text for one in statements], log)
        try:
            with closing(_session(context)) as session:
                result = _supervise(context, sql, session, statements, record, deadline)
        except (TaskError, Stopped) as error:
            record.failed(error.code, error.message)
            place = _place(sql, statements, record.number)
            # DuckDB ends a message with the statement and a caret, which the traceback keeps.
            message = place + one_line(log.redactor.text(error.message).partition("\n\nLINE ")[0])
            details = error.message if "\n" in error.message else None
            return Outcome(
                error.code, message, details, record.number or None, notebook=record.path
            )
        finally:
            log.close()
            discard(_spill_folder(context))
        return Outcome(notebook=record.path, output=task_output(result, sql.max_rows))


def _statements(context: TaskContext, sql: Query) -> list[Statement]:
    text = sql.query or ""
    if sql.file:
        source = pinned_code.source_of(context)
        text = read_sql(source.as_pinned(source.path), str(sql.file))
    if sql.dialect == "databricks":
        text = from_databricks(text)
    data_errors.refuse_data_errors(context, [CodeBlock(str(sql.file or "The SQL"), text)])
    system = {name: Argument(text, text) for name, text in context.system_parameters.items()}
    values = system | references.arguments_of(context)
    try:
        return bind(text, values, lambda reference: references.resolve(context, reference))
    except TaskError as error:
        raise TaskError(error.code, f"{sql.file or 'SQL'}: {error}") from None


def _place(sql: Query, statements: Sequence[Statement], number: int) -> str:
    if not number or (sql.file is None and len(statements) == 1):
        return ""
    line = statements[number - 1].line
    return f"{sql.file}, line {line}: " if sql.file else f"statement {number}: "


def _spill_folder(context: TaskContext) -> Path:
    return context.folder / "spill"


def _session(context: TaskContext) -> "SqlSession":
    from notebook_platform.sql.session import SqlSession

    settings: dict[str, Any] = {}
    if grant := context.grant:
        settings = {"threads": grant.cores, "memory_limit": f"{grant.memory}B"}
    workflow = context.run.workflow
    zone = windows.zone_of(workflow).key if workflow.window else "UTC"
    return SqlSession(managed_outputs.tables_of(context), _spill_folder(context), zone, **settings)


def _supervise(
    context: TaskContext,
    sql: Query,
    session: "SqlSession",
    statements: Sequence[Statement],
    record: SqlRecord,
    deadline: Deadline,
) -> QueryResult | None:
    """Runs the statements in a thread, since neither DuckDB nor a download watches the deadline."""

    def watch(function: Any, *arguments: Any) -> Any:
        deadline.check()
        future: Future[Any] = Future()
        threading.Thread(target=_fulfil, args=(future, function, arguments), daemon=True).start()
        try:
            while not wait([future], POLL_INTERVAL).done:
                deadline.check()
        except Stopped:
            give_up = time.monotonic() + INTERRUPT_GRACE
            while not future.done() and time.monotonic() < give_up:
                session.interrupt()
                wait([future], POLL_INTERVAL)
            raise
        return future.result()

    watch(session.attach, [statement.text for statement in statements])
    location = Path(context.system_parameters["location"]) if context.task.outputs else None
    result: QueryResult | None = None
    for statement in statements:
        record.started()
        note_cell(context.folder, record.number, len(statements))
        began, is_last = time.monotonic(), statement is statements[-1]
        limit = max(sql.max_rows if is_last else 0, SHOWN_ROWS)
        result = watch(session.execute, statement.text, limit, location if is_last else None)
        record.succeeded(result, time.monotonic() - began)
    return result


def _fulfil(future: Future[Any], function: Any, arguments: Sequence[Any]) -> None:
    try:
        future.set_result(function(*arguments))
    except BaseException as error:
        future.set_exception(error)
