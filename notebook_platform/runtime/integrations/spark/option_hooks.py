"""Records the options of PySpark's readers and writers, and checks them before each operation."""

import inspect
import re
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from notebook_platform.runtime.integrations.patches import Patch, first_argument
from notebook_platform.runtime.integrations.spark import formats, methods
from notebook_platform.runtime.integrations.spark.csv_writes import note_options
from notebook_platform.runtime.integrations.spark.databricks_sql.options import Use, uses_in
from notebook_platform.runtime.integrations.spark.databricks_sql.settings import check_read_options
from notebook_platform.runtime.integrations.spark.databricks_sql.syntax import Statement
from notebook_platform.runtime.integrations.spark.delta_options import (
    OVERWRITE_MODE,
    PLAIN_FORMATS,
    SESSION_OPTIONS,
    Columns,
    Operation,
    delta_options,
    refusal,
)
from notebook_platform.runtime.integrations.spark.errors import SparkError
from notebook_platform.runtime.integrations.spark.sql_text import quote_name

_SETTERS = {"format": "format", "using": "format", "mode": "mode", "queryName": "queryname"}
_REPLACE_METHODS = ("replace", "createOrReplace")
_CREATE_METHODS = ("saveAsTable", "toTable", "create", *_REPLACE_METHODS)
_FORMAT_METHODS = ("jdbc", *methods.FILE_FORMATS)
_MAY_HAVE_OPTIONS = re.compile(r"\b(?:INSERT\b|(?:WITH|OPTIONS|TBLPROPERTIES)\s*\()", re.IGNORECASE)
_PATH_METHODS = ("load", "save", "start", *_FORMAT_METHODS)


def patches() -> list[Patch]:
    check_read, check_write = partial(check_options, True), partial(check_options, False)
    return [
        Patch(methods.READER, ["option", "options", "format"], record_options),
        Patch(methods.READER, ["table", "load", *_FORMAT_METHODS], check_read),
        Patch(methods.WRITER, ["option", "options", "format", "mode"], record_options),
        Patch(methods.WRITER, ["saveAsTable", "insertInto", "save", *_FORMAT_METHODS], check_write),
        Patch(methods.WRITER, ["save", "csv"], note_options),
        Patch(
            methods.TABLE_WRITER, ["option", "options", "using", "tableProperty"], record_options
        ),
        Patch(methods.TABLE_WRITER, methods.V2_WRITES, check_write),
        Patch(methods.STREAM_READER, ["option", "options", "format"], record_options),
        Patch(methods.STREAM_READER, ["table", "load", *methods.FILE_FORMATS], check_read),
        Patch(methods.STREAM_WRITER, ["option", "options", "format", "queryName"], record_options),
        Patch(methods.STREAM_WRITER, ["toTable", "start"], check_write),
        Patch(methods.SESSION, ["sql"], _check_statement),
    ]


def record_options(original: Any, owner: Any, /, *arguments: Any, **keywords: Any) -> Any:
    """Wraps a setter, and keeps its value on the reader or the writer."""
    # The JVM's objects keep their options private.
    result = original(owner, *arguments, **keywords)
    first = first_argument(original, arguments, keywords)
    if setting := _SETTERS.get(original.__name__):
        if first is not None:
            vars(owner).setdefault("_given_settings", {})[setting] = first
        return result
    if original.__name__ in ("option", "tableProperty"):
        keywords = {first: keywords["value"] if "value" in keywords else arguments[1]}
    owner._given_options = _merged(owner, keywords)
    return result


def _merged(owner: Any, later: dict[str, Any]) -> dict[str, Any]:
    # Spark ignores the case of a name, so the order must show which spelling was set last.
    earlier = vars(owner).get("_given_options", {})
    return {name: value for name, value in earlier.items() if name not in later} | later


def options_of(owner: Any, keywords: dict[str, Any]) -> dict[str, Any]:
    """Returns the options of a call and of its reader or writer, by their names in lower case."""
    given = _merged(owner, keywords).items()
    return {name.lower(): value for name, value in given if value is not None}


def settings_of(original: Any, owner: Any, arguments: Any, keywords: Any) -> dict[str, Any]:
    """Returns a call's target, format, mode and arguments, by their names in lower case."""
    call = inspect.signature(original).bind(owner, *arguments, **keywords).arguments
    options = _merged(owner, keywords).items()
    places = ("path", "dbtable", "checkpointlocation", "queryname")
    targets = {name: value for name, value in options if name.lower() in places}
    layers = (targets, vars(owner).get("_given_settings", {}), call)
    return {
        name.lower(): value
        for layer in layers
        for name, value in layer.items()
        if value is not None
    }


def check_options(
    reads: bool, original: Any, owner: Any, /, *arguments: Any, **keywords: Any
) -> Any:
    """Wraps a read or a write, and refuses Delta's options on a target that is not Delta."""
    method, options = original.__name__, _merged(owner, keywords)
    if reads and method != "jdbc":
        check_read_options(options)
    elif method in ("saveAsTable", "insertInto"):
        options = _session_options(owner._spark) | options
    if delta_options(options, reads=reads) or method == "saveAsTable":
        given = settings_of(original, owner, arguments, keywords)
        operation = _operation(owner, method, given, options, reads=reads)
        if operation and (message := refusal(operation, options)):
            raise SparkError(message)
    return original(owner, *arguments, **keywords)


def _session_options(spark: Any) -> dict[str, Any]:
    conf = spark._jsparkSession.conf()
    return {key: conf.get(key) for key in SESSION_OPTIONS if conf.contains(key)}


def _check_statement(
    original: Any, spark: Any, sqlQuery: str, args: Any = None, **frames: Any
) -> Any:
    if isinstance(sqlQuery, str) and _MAY_HAVE_OPTIONS.search(sqlQuery):
        for use in uses_in(Statement(sqlQuery)):
            _check_use(spark, use)
    return original(spark, sqlQuery, args, **frames)


def _check_use(spark: Any, use: Use) -> None:
    reads, options = use.action == "read", use.options
    if reads:
        check_read_options(options)
    elif use.action != "define":
        options = _session_options(spark) | options
    if not delta_options(options, reads=reads):
        return
    of_files = use.table[0] if len(use.table) == 2 and use.table[0] in PLAIN_FORMATS else None
    operation = Operation(
        method="read" if reads else "insertInto",
        target=use.table[-1],
        format=use.format or formats.of_table(spark, use.table) or of_files or "delta",
        overwrites=use.action == "overwrite",
        is_partitioned=True,
        session_mode=spark.conf.get(OVERWRITE_MODE).lower(),
    )
    if message := refusal(operation, options):
        raise SparkError(message)


def _operation(
    owner: Any, method: str, given: dict[str, Any], options: dict[str, Any], *, reads: bool
) -> Operation | None:
    """Returns what a call is about to do, or `None` if there is nothing to check."""
    from pyspark.errors import AnalysisException

    spark = owner._spark
    session_mode = spark.conf.get(OVERWRITE_MODE).lower()
    if session_mode == "static" and not delta_options(options, reads=reads):
        return None
    named = given | vars(owner)
    keys = ("_table_name", "name", "tablename", "table", "dbtable", "paths", "path")
    target = next((named[key] for key in keys if named.get(key)), "this source")
    source = method if method in _FORMAT_METHODS else given.get("format")
    overwrites = method in _REPLACE_METHODS or str(given.get("mode")).lower() == "overwrite"
    operation = Operation(
        method="read" if reads else method,
        target=", ".join(target) if isinstance(target, list | tuple) else str(target),
        format=(source or spark.conf.get(formats.DEFAULT)).lower(),
        overwrites=bool(given.get("overwrite", overwrites)),
        columns=frozenset() if reads else _columns(owner._df),
        session_mode=session_mode,
    )
    if method not in _PATH_METHODS:
        return _with_table(spark, operation)
    is_folder = operation.format in PLAIN_FORMATS - {"jdbc"} and "path" in named
    if is_folder and "mergeschema" in delta_options(options, reads=reads):
        header = {name.lower(): value for name, value in options.items()}.get("header", False)
        with suppress(AnalysisException):
            stored = spark.read.load(target, operation.format, header=header)
            return replace(operation, stored_columns=_columns(stored))
    return operation


def _with_table(spark: Any, operation: Operation) -> Operation | None:
    """Returns the operation with its table's state, or `None` if Spark will not find the table."""
    from pyspark.errors import AnalysisException

    name, creates = operation.target, operation.method in _CREATE_METHODS
    parts = formats.lower_parts(name)
    if operation.format == "delta" and formats.of_table(spark, parts) == "delta":
        return None
    if creates and len(parts) == 1:
        # A temporary view of the same name would hide the table that is written.
        name = quote_name(spark._jsparkSession.catalog().currentDatabase(), parts[0])
    try:
        rows = _query(spark, f"DESCRIBE TABLE EXTENDED {name}").collect()
    except AnalysisException:
        if creates:
            return operation
        # A name such as parquet.`/data` stands for files.
        return replace(operation, format=parts[0]) if parts[0] in PLAIN_FORMATS else None
    labels = [row[0] for row in rows]
    details = dict(row[:2] for row in rows[labels.index("") :]) if "" in labels else {}
    stored = details.get("Provider", "view").lower()
    # An overwrite makes the table anew in the writer's format, even if it was a Delta table.
    is_remade = operation.method == "saveAsTable" and operation.overwrites and stored == "delta"
    return replace(
        operation,
        format=operation.format if is_remade else stored,
        stored_columns=_columns(_query(spark, f"TABLE {name}")),
        is_partitioned="# Partition Information" in labels,
    )


def _query(spark: Any, text: str) -> Any:
    """Runs a query whose names are the stored ones, past the patches that would map them."""
    from pyspark.sql import DataFrame

    return DataFrame(spark._jsparkSession.sql(text), spark)


def _columns(frame: Any) -> Columns:
    return frozenset((name.lower(), kind) for name, kind in frame.dtypes)
