"""Checks the code of the tasks that have outputs, a window or SQL."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from notebook_platform.base.errors import TaskError
from notebook_platform.base.sql_lexer import DUCKDB
from notebook_platform.ingest.binding import bound
from notebook_platform.registry.checks.references import check_text
from notebook_platform.registry.findings import Finding, Severity
from notebook_platform.registry.models.sql import Query
from notebook_platform.registry.models.workflow import Task, Workflow
from notebook_platform.registry.project import Project
from notebook_platform.registry.system_parameters import names_for
from notebook_platform.registry.values import Argument
from notebook_platform.sources.source import Source
from notebook_platform.sql.parameters import bind, read_sql
from notebook_platform.sql.spark_parameters import binder_for
from notebook_platform.validation.ignored_window import exposed_outputs, ignored_window
from notebook_platform.validation.output_advice import advice
from notebook_platform.validation.output_code import (
    CodeBlock,
    data_errors,
    may_lose_data,
    notebook_blocks,
    script_block,
)
from notebook_platform.validation.task_code import CodeReader, TaskCode
from notebook_platform.validation.task_python import may_have_spark
from notebook_platform.validation.whole_code import local_code

_ANY_VALUE = Argument("x", "x")


def check(workflow: Workflow, project: Project, reader: CodeReader) -> Iterable[Finding]:
    for index, task in enumerate(workflow.tasks):
        if task.disabled:
            continue
        findings: Iterable[Finding] = ()
        if sql := task.spec.query:
            findings = _sql_findings(project, workflow, task, sql, reader.source_of(task))
        elif task.spec.source_sql:
            findings = _source_findings(workflow, task)
        elif task.spec.code_format == "package":
            findings = [found] if isinstance(found := reader.source_of(task), Finding) else []
        elif (task.outputs or may_lose_data(workflow, task)) and (code := reader.code_of(task)):
            findings = _code_findings(workflow, task, code)
        if exposed_outputs(workflow, task):
            ignored = ignored_window(project, workflow, task, local_code(project, task))
            findings = (*findings, ignored) if ignored else findings
        yield from (found.under("tasks", index, task.spec.key) for found in dict.fromkeys(findings))


def _source_findings(workflow: Workflow, task: Task) -> Iterator[Finding]:
    known = dict.fromkeys((*workflow.parameters, *task.parameters, *names_for(task)), _ANY_VALUE)
    for (key, *_), sql in task.spec.texts():
        if key not in ("query", "where"):
            continue
        # Which database it is, and so how it quotes, may be known only to a run.
        errors = []
        for backend in ("postgresql", "mysql"):
            try:
                bound(sql, str(key), backend, known, lambda reference: _ANY_VALUE)
            except TaskError as error:
                errors.append(error.message)
        if len(errors) > 1:
            message, _, hint = errors[0].partition(". ")
            yield Finding((key,), "invalid-sql", message.rstrip(".") + ".", hint)


def _code_findings(workflow: Workflow, task: Task, code: TaskCode) -> Iterator[Finding]:
    blocks = []
    for file in code.files:
        if file.notebook:
            blocks += notebook_blocks(file.notebook, file.label)
        else:
            blocks.append(script_block(file.script, file.label))
    yield from data_errors(workflow, task, blocks, is_complete=code.is_complete)
    if task.outputs:
        yield from advice(task, blocks)


def _sql_findings(
    project: Project, workflow: Workflow, task: Task, sql: Query, source: Source | Finding | None
) -> Iterator[Finding]:
    text, label = sql.query or "", str(sql.file or f'The SQL of "{task.name}"')
    if sql.is_on_spark and not may_have_spark(project, workflow, task):
        message = f"{label} has dialect: databricks, and runs on Spark, which is not installed."
        hint = 'Run `pip install ".[spark]"` where the task will run, or rewrite it for DuckDB.'
        yield Finding((), "missing-spark", message, hint, Severity.WARNING)
    if sql.file:
        if not isinstance(source, Source):
            yield from filter(None, [source])
            return
        try:
            text = read_sql(source.path, label)
        except TaskError as error:
            yield Finding((), "invalid-sql", str(error))
            return
        for found in check_text(workflow, task, (), text):
            line = text.count("\n", 0, found.offset) + 1
            message = f"{label}: line {line}: {found.message}"
            yield replace(found, message=message, offset=0)
    binder = binder_for(sql)
    known = dict.fromkeys((*workflow.parameters, *task.parameters, *names_for(task)), _ANY_VALUE)
    try:
        bind(text, known, lambda reference: _ANY_VALUE, binder)
    except TaskError as error:
        message, _, hint = f"{label}: {error}".partition(". ")
        yield Finding((), "invalid-sql", message.rstrip(".") + ".", hint)
    blocks = [CodeBlock(label, text, dialect=binder.lexer)]
    yield from data_errors(workflow, task, blocks, is_complete=True)
    if task.outputs:
        yield from advice(task, blocks)
    elif not sql.is_on_spark and _creates_table(text):
        message = f"{label} creates a table that is gone when the task ends."
        hint = (
            "To keep rows, add outputs: and end with a SELECT. Otherwise write CREATE TEMP TABLE."
        )
        yield Finding((), "table-not-kept", message, hint, Severity.WARNING)


def _creates_table(sql: str) -> bool:
    words = " ".join(token.text.upper() for token in DUCKDB.tokens(sql) if token.kind == "word")
    return bool(re.search(r"CREATE (OR REPLACE )?TABLE ", words))
