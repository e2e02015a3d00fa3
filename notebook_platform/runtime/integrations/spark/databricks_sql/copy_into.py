"""Runs COPY INTO, which loads each file once."""

import hashlib
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from notebook_platform.base.locks import locked
from notebook_platform.runtime.integrations.spark.databricks_sql import files, loaded_files
from notebook_platform.runtime.integrations.spark.databricks_sql.call import Call
from notebook_platform.runtime.integrations.spark.databricks_sql.refusals import lacking
from notebook_platform.runtime.integrations.spark.databricks_sql.syntax import (
    GROUP,
    Statement,
    plain,
    span,
)
from notebook_platform.runtime.integrations.spark.driver import driver
from notebook_platform.runtime.integrations.spark.errors import SparkError
from notebook_platform.runtime.integrations.spark.scratch_rules import require_inside
from notebook_platform.runtime.integrations.spark.sql_text import quote_name

_TEXT = r"(?:' |: \w+ )"
_COPY = re.compile(
    rf"COPY INTO (?P<table>\S+ )(?:(?P<by_position>BY POSITION )|(?P<columns>{GROUP}))?"
    rf"FROM (?:(?P<source>{_TEXT})|(?P<query>{GROUP}))FILEFORMAT (?:= )?(?P<format>\S+ )"
    rf"(?:FILES (?:= )?(?P<files>{GROUP})|PATTERN (?:= )?(?P<pattern>{_TEXT})"
    rf"|FORMAT_OPTIONS (?P<read>{GROUP})|COPY_OPTIONS (?P<write>{GROUP}))*"
)
_FORM = (
    "Write COPY INTO table FROM 'folder' FILEFORMAT = CSV, then any of FILES = (...), "
    "PATTERN = '...', FORMAT_OPTIONS (...) and COPY_OPTIONS (...)."
)


class Copy(NamedTuple):
    table: str
    source: str
    paths: list[str]
    format: str
    read_options: dict[str, str]
    columns: list[str] | None
    """The columns to fill by position, all of them if this is empty, or `None` to go by name."""
    query: Statement | None
    is_forced: bool
    merges_schema: bool


def parse(statement: Statement, value: Callable[[str], str]) -> Copy:
    """Reads the statement. `value` gives a constant expression's value."""
    if re.search(r"WITH \( (CREDENTIAL|ENCRYPTION) ", statement.shape):
        raise lacking("credentials in COPY INTO", "Set them under spark.conf in platform.yaml.")
    if statement.first("VALIDATE "):
        raise lacking("VALIDATE in COPY INTO", "Look at the files with read_files.")
    if not (found := _COPY.fullmatch(statement.outline)):
        raise SparkError(_FORM)

    def inside(group: str) -> Statement:
        return statement.inside(span(found, group)[0]) if found[group] else Statement("")

    query = inside("query") if found["query"] else None
    source = value(query.between(*_source_in(query)) if query else statement.part(found, "source"))
    read, write = (
        {key.lower(): value(given.text) for key, given in inside(group).pairs()}
        for group in ("read", "write")
    )
    for name in sorted(write.keys() - {"force", "mergeschema"}):
        raise SparkError(f'COPY_OPTIONS takes "force" and "mergeSchema", and not "{name}".')
    if read.get("ignorecorruptfiles", "").lower() == "true":
        raise lacking("ignoreCorruptFiles in COPY INTO", "Move the corrupt files away.")
    below = [files.escaped(value(item.text)) for item in inside("files").items()]
    below += [value(statement.part(found, "pattern"))] if found["pattern"] else []
    columns = [plain(item.text) for item in inside("columns").items()]
    return Copy(
        table=statement.part(found, "table"),
        source=source,
        paths=[f"{source.rstrip('/')}/{name}" for name in below] or [source],
        format=plain(statement.part(found, "format")).lower(),
        read_options=read,
        columns=columns if columns or found["by_position"] else None,
        query=query,
        is_forced=write.get("force", "").lower() == "true",
        merges_schema=write.get("mergeschema", "").lower() == "true",
    )


def _source_in(query: Statement) -> tuple[int, int]:
    if not (found := query.first(rf"FROM ({_TEXT})")):
        raise SparkError("In COPY INTO, a query has the form (SELECT ... FROM 'folder').")
    return span(found, 1)


def run(call: Call, statement: Statement, run_query: Callable[[str], Any]) -> Any:
    copy = parse(statement, call.value)
    if named := re.fullmatch(r"(?is)IDENTIFIER\s*\((.*)\)", copy.table):
        copy = copy._replace(table=call.value(named[1]))
    detail = call.sql(f"DESCRIBE DETAIL {copy.table}").select("format", "location").head()
    if detail.format != "delta":
        raise SparkError(
            f"COPY INTO needs a Delta table, and {copy.table} is {detail.format}. "
            "Convert it with CONVERT TO DELTA."
        )
    require_inside(driver.settings, detail.location, copy.table)
    # No other load may come between looking at the history and adding to it.
    name = hashlib.sha256(detail.location.encode()).hexdigest()
    with locked(Path(driver.settings["folder"], "copy-into", name)):
        before = _history(call, copy)
        done = loaded_files.loaded(call.spark, detail.location, before)
        done |= loaded_files.moved(done, driver.settings.get("moves", {}))
        new = [file for file in _listed(call, copy) if copy.is_forced or file not in done]
        rows = 0
        if new:
            note = loaded_files.note_for(new, driver.settings.get("mark", ""))
            options = {"userMetadata": note, "mergeSchema": copy.merges_schema}
            frame = _rows(call, copy, new, run_query)
            frame.write.saveAsTable(copy.table, "delta", "append", **options)
            after = _history(call, copy)
            loaded_files.loaded(call.spark, detail.location, after)
            own = (one for one in after[: -len(before) or None] if one["userMetadata"] == note)
            rows = sum(int(one["operationMetrics"]["numOutputRows"]) for one in own)
    return call.sql(
        f"VALUES ({rows}L, {rows}L, 0L) "
        "AS copied(num_affected_rows, num_inserted_rows, num_skipped_corrupt_files)"
    )


def _history(call: Call, copy: Copy) -> list[Mapping[str, Any]]:
    return [row.asDict() for row in call.sql(f"DESCRIBE HISTORY {copy.table}").collect()]


def _listed(call: Call, copy: Copy) -> list[str]:
    from pyspark.errors import AnalysisException

    try:
        return files.listed(call.spark, copy.paths, copy.read_options)
    except AnalysisException as error:
        is_pattern = copy.paths != [copy.source] and re.search(r"(?<!\\)[*?\[{]", copy.paths[0])
        if error.getCondition() != "PATH_NOT_FOUND" or not is_pattern:
            raise
    # A pattern may match nothing, in a folder that must exist.
    files.listed(call.spark, [copy.source], {})
    return []


def _rows(call: Call, copy: Copy, new: list[str], run_query: Callable[[str], Any]) -> Any:
    frame = files.read(call.spark, copy.source, new, copy.format, copy.read_options)
    if copy.query:
        frame = run_query(call.with_view(copy.query, *_source_in(copy.query), frame))
    if copy.columns is None:
        return frame
    table = call.sql(f"SELECT * FROM {copy.table}")
    fields = table.select(*map(quote_name, copy.columns)).schema if copy.columns else table.schema
    frame = frame.toDF(*fields.names)
    return frame.select(*(frame[n].cast(one.dataType) for n, one in enumerate(fields)))
