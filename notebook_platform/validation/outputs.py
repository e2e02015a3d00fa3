"""What `nbp validate` finds by reading the code of tasks that have outputs, windows or SQL."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from notebook_platform.base.errors import TaskError
from notebook_platform.base.sql_lexer import DUCKDB
from notebook_platform.notebooks.formats.reader import read_code
from notebook_platform.registry.checks.references import check_text
from notebook_platform.registry.findings import Finding, Severity
from notebook_platform.registry.models.sql import Query
from notebook_platform.registry.models.workflow import Task, Workflow
from notebook_platform.registry.project import Project
from notebook_platform.registry.system_parameters import names_for
from notebook_platform.registry.values import Argument
from notebook_platform.sql.dialect import from_databricks
from notebook_platform.sql.parameters import bind, read_sql
from notebook_platform.validation.output_advice import advice
from notebook_platform.validation.output_code import (
    Piece,
    Remark,
    data_errors,
    may_lose_data,
    notebook_pieces,
    script_piece,
)
from notebook_platform.validation.task_code import CodeReader

_ANY_VALUE = Argument("x", "x")
_CREATES_TABLE = re.compile(r"CREATE (OR REPLACE )?TABLE ")


def check(workflow: Workflow, project: Project) -> Iterable[Finding]:
    reader = CodeReader(project)
    for index, task in enumerate(workflow.tasks):
        remarks: Iterable[Remark] = ()
        if (sql := task.spec.query) and not task.disabled:
            remarks = _sql_remarks(workflow, task, sql, project)
        elif not task.disabled and (task.outputs or may_lose_data(workflow, task)):
            remarks = _code_remarks(workflow, task, reader, project)
        for remark in dict.fromkeys(remarks):
            path = ("tasks", index, task.spec.key)
            yield Finding(path, remark.code, remark.message, remark.hint, remark.severity)


def _code_remarks(
    workflow: Workflow, task: Task, reader: CodeReader, project: Project
) -> Iterator[Remark]:
    if (code := reader.code_of(task)) is None:
        return
    pieces = []
    for part in code.parts:
        if part.notebook:
            pieces += notebook_pieces(part.notebook, part.label)
        else:
            with suppress(TaskError):
                text = read_code(project.root / part.label, part.label)
                pieces.append(script_piece(text, part.label))
    yield from data_errors(workflow, task, pieces, is_complete=code.is_complete)
    if task.outputs:
        yield from advice(task, pieces)


def _sql_remarks(workflow: Workflow, task: Task, sql: Query, project: Project) -> Iterator[Remark]:
    text, label = sql.query or "", str(sql.file or f'The SQL of "{task.name}"')
    if sql.file:
        if sql.file.git:
            return
        # Path.is_file raises for a name that is too long, and in a folder that is closed.
        if not os.path.isfile(file := project.resolve(sql.file.path)):  # noqa: PTH113
            message = f"{label}: File Does Not Exist at Path"
            yield Remark("missing-sql", message, "A path starts at the project's root.")
            return
        try:
            text = read_sql(file, label)
        except TaskError as error:
            yield Remark("invalid-sql", str(error), "")
            return
        for found in check_text(workflow, task, (), text):
            line = text.count("\n", 0, found.offset) + 1
            message = f"{label}: line {line}: {found.message}"
            yield Remark(found.code, message, found.hint, found.severity)
    if sql.dialect == "databricks":
        text = from_databricks(text)
    known = dict.fromkeys((*workflow.parameters, *task.parameters, *names_for(task)), _ANY_VALUE)
    try:
        bind(text, known, lambda reference: _ANY_VALUE)
    except TaskError as error:
        message, _, hint = f"{label}: {error}".partition(". ")
        yield Remark("invalid-sql", message.rstrip(".") + ".", hint)
    pieces = [Piece(label, text, None)]
    yield from data_errors(workflow, task, pieces, is_complete=True)
    if task.outputs:
        yield from advice(task, pieces)
    elif _CREATES_TABLE.search(
        " ".join(t.text.upper() for t in DUCKDB.tokens(text) if t.kind == "word")
    ):
        yield Remark(
            "table-not-kept",
            f"{label} creates a table that is gone when the task ends.",
            "To keep rows, add outputs: and end with a SELECT. Otherwise write CREATE TEMP TABLE.",
            Severity.WARNING,
        )
