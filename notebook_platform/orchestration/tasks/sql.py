"""Runs a SQL task on DuckDB inside its step, or on Spark in a process of its own."""

import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future, wait
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from notebook_platform.base.atomic import discard
from notebook_platform.base.errors import TaskError
from notebook_platform.execution.attempt import Outcome
from notebook_platform.execution.deadline import INTERRUPT_GRACE, POLL_INTERVAL, Deadline, Stopped
from notebook_platform.execution.packages.overlay_venv import platform_venv
from notebook_platform.execution.sql_record import SqlRecord
from notebook_platform.orchestration.context import references
from notebook_platform.orchestration.context.progress import note_cell
from notebook_platform.orchestration.context.task_context import TaskContext
from notebook_platform.orchestration.features import data_errors, managed_outputs, pinned_code
from notebook_platform.orchestration.features.recorder import recorder_of
from notebook_platform.orchestration.tasks.process import run_process
from notebook_platform.orchestration.tasks.runner import TaskRunner, open_log
from notebook_platform.registry import windows
from notebook_platform.registry.models.sql import Query
from notebook_platform.registry.models.workflow import Task
from notebook_platform.registry.task_types.sql import SqlSpec
from notebook_platform.registry.values import Argument
from notebook_platform.sources.source import Source
from notebook_platform.sql.parameters import bind, read_sql
from notebook_platform.sql.spark_parameters import binder_for
from notebook_platform.sql.work import SqlWork
from notebook_platform.validation.output_code import CodeBlock

if TYPE_CHECKING:
    from notebook_platform.sql.session import SqlSession


class SqlRunner(TaskRunner):
    asset_kind = "duckdb"

    def kind_of(self, task: Task) -> str:
        return "spark" if SqlSpec.of(task).is_on_spark else self.asset_kind

    def run(self, context: TaskContext) -> Outcome:
        deadline = Deadline(context.task.timeout, context.cancel)
        work = _work(context, SqlSpec.of(context.task))
        if work.query.is_on_spark:
            # The file need not exist: it only makes the project's root the working folder.
            root = context.run.project.root
            return run_process(context, Source(root, root / "query.sql"), work)
        log, recorder = open_log(context), recorder_of(context)
        recorder.note_venv(platform_venv())
        record = SqlRecord(context.folder, work, log)
        session = None
        try:
            with closing(session := _session(context, work)):
                _supervise(context, work, session, record, deadline)
        except (TaskError, Stopped) as error:
            outcome = record.failure(error.code, error.message)
        else:
            outcome = record.success()
        finally:
            log.close()
            discard(_spill_folder(context))
        if session:
            outcome.tables_read, recorder.record.tables = (
                session.tables_read,
                session.table_versions,
            )
        return outcome


def _work(context: TaskContext, sql: Query) -> SqlWork:
    workflow, task, text = context.run.workflow, context.task, sql.query or ""
    if sql.file:
        source = pinned_code.source_of(context)
        recorder_of(context).note_file(source)
        text = read_sql(source.as_pinned(source.path), str(sql.file))
    binder = binder_for(sql)
    block = CodeBlock(str(sql.file or "The SQL"), text, dialect=binder.lexer)
    data_errors.refuse_data_errors(context, [block])
    system = {name: Argument(text, text) for name, text in context.system_parameters.items()}
    values = system | references.arguments_of(context)
    try:
        statements = bind(text, values, partial(references.resolve, context), binder)
    except TaskError as error:
        raise TaskError(error.code, f"{sql.file or 'SQL'}: {error}") from None
    has_own_zone = sql.is_on_spark and "spark.sql.session.timeZone" in task.spark
    zone = windows.zone_of(workflow).key if workflow.window and not has_own_zone else None
    location = context.system_parameters["location"] if task.outputs else None
    return SqlWork(sql, statements, zone, location)


def _spill_folder(context: TaskContext) -> Path:
    return context.folder / "spill"


def _session(context: TaskContext, work: SqlWork) -> "SqlSession":
    from notebook_platform.sql.session import SqlSession

    settings: dict[str, Any] = {}
    if grant := context.grant:
        settings = {"threads": grant.cores, "memory_limit": f"{grant.memory}B"}
    zone = work.zone or "UTC"
    return SqlSession(managed_outputs.tables_of(context), _spill_folder(context), zone, **settings)


def _supervise(
    context: TaskContext,
    work: SqlWork,
    session: "SqlSession",
    record: SqlRecord,
    deadline: Deadline,
) -> None:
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

    watch(session.attach, [statement.text for statement in work.statements])
    for _ in work.statements:
        statement, row_limit, location = record.started()
        note_cell(context.folder, record.number, len(work.statements))
        record.succeeded(watch(session.execute, statement, row_limit, location and Path(location)))


def _fulfil(future: Future[Any], function: Any, arguments: Sequence[Any]) -> None:
    try:
        future.set_result(function(*arguments))
    except BaseException as error:
        future.set_exception(error)
