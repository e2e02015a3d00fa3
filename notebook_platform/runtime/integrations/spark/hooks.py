"""The changes to PySpark that route its sessions, tables and paths through the platform."""

import inspect
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any

from notebook_platform.runtime.integrations.patches import first_argument, wrap
from notebook_platform.runtime.integrations.spark import delta, lazy, paths, properties
from notebook_platform.runtime.integrations.spark.driver import driver
from notebook_platform.runtime.integrations.spark.option_hooks import check_options
from notebook_platform.runtime.integrations.spark.sql_text import quote_name
from notebook_platform.runtime.integrations.spark.statements import (
    Access,
    analyse,
    without_or_replace,
)
from notebook_platform.runtime.integrations.spark.unity_names import NOTHING

_FORMATS = ("csv", "json", "orc", "parquet", "text", "xml")
_READ, _WRITE = "TABLE {}", "INSERT INTO {}"
# For each method, a statement that touches the catalog in the same way.
_CATALOG_METHODS = {
    **dict.fromkeys(("listTables", "listViews"), "SHOW TABLES IN {}"),
    **dict.fromkeys(("createTable", "dropTable", "dropView", "truncateTable"), _WRITE),
    **dict.fromkeys(("listPartitions", "recoverPartitions"), "SHOW PARTITIONS {}"),
    **dict.fromkeys(("getTable", "getTableProperties", "getCreateTableString"), _READ),
    **dict.fromkeys(("tableExists", "listColumns", "analyzeTable", "refreshTable"), _READ),
    **dict.fromkeys(("cacheTable", "uncacheTable", "isCached"), _READ),
    **dict.fromkeys(("getDatabase", "databaseExists", "setCurrentDatabase"), "USE {}"),
    **dict.fromkeys(("listDatabases", "listFunctions", "getFunction", "functionExists"), "{}"),
    "createDatabase": "CREATE DATABASE {}",
    "dropDatabase": "DROP DATABASE {}",
}
_SUBQUERY = re.compile(r"\b(from|table)\b", re.IGNORECASE)


def change_context(module: Any) -> None:
    wrap(module.SparkContext, "__init__", _new_context)


def change_context_lookup(module: Any) -> None:
    wrap(module, "get_active_spark_context", _started)


def change_estimators(module: Any) -> None:
    wrap(module.JavaWrapper, "_new_java_obj", _started)


def change_functions(module: Any) -> None:
    wrap(module, "_invoke_function", _started)
    wrap(module, "expr", _expression)


def change_session(module: Any) -> None:
    session = module.SparkSession
    wrap(session, "__init__", _new_session)
    wrap(session, "getActiveSession", _active_session)
    wrap(session, "active", _started)
    wrap(session, "sql", _sql)
    wrap(session, "table", partial(_on_table, _READ))


def change_catalog(module: Any) -> None:
    for method, statement in _CATALOG_METHODS.items():
        wrap(module.Catalog, method, partial(_on_table, statement))
    wrap(module.Catalog, "setCurrentCatalog", _set_catalog)


def change_readers_and_writers(module: Any) -> None:
    # These come first, so that the check sees local names and runs while the table is locked.
    check_options(module.DataFrameReader, module.DataFrameWriter, module.DataFrameWriterV2)
    for method in ("table", "changes"):
        wrap(module.DataFrameReader, method, partial(_on_table, _READ))
    for method in ("load", *_FORMATS):
        wrap(module.DataFrameReader, method, _read_path)
    for method in ("saveAsTable", "insertInto"):
        wrap(module.DataFrameWriter, method, partial(_on_table, _WRITE))
    for method in ("save", *_FORMATS):
        wrap(module.DataFrameWriter, method, _write_path)
    wrap(module.DataFrameWriterV2, "__init__", _new_table_writer)
    for method in ("create", "replace", "createOrReplace", "append", "overwrite"):
        wrap(module.DataFrameWriterV2, method, _write_with_table_writer)
    wrap(module.DataFrameWriterV2, "overwritePartitions", _write_with_table_writer)


def change_stream_readers_and_writers(module: Any) -> None:
    check_options(module.DataStreamReader, module.DataStreamWriter)
    wrap(module.DataStreamReader, "table", partial(_on_table, _READ))
    wrap(module.DataStreamReader, "load", _read_path)
    wrap(module.DataStreamWriter, "toTable", partial(_on_table, _WRITE))
    wrap(module.DataStreamWriter, "start", _read_path)
    wrap(module.DataStreamWriter, "_sq", _new_stream)


def change_stream_queries(module: Any) -> None:
    for method in ("awaitTermination", "processAllAvailable", "exception"):
        wrap(module.StreamingQuery, method, _watch_stream)


def change_data_frame(module: Any) -> None:
    module.DataFrame.display = _display
    wrap(module.DataFrame, "mergeInto", partial(_on_table, _READ))
    for method in ("filter", "selectExpr"):
        wrap(module.DataFrame, method, _expression)


def change_rdd(module: Any) -> None:
    wrap(module.RDD, "saveAsTextFile", _write_path)


def change_model_writers(module: Any) -> None:
    for writer in (module.MLWriter, module.JavaMLWriter):
        wrap(writer, "save", _write_path)


def change_delta_tables(module: Any) -> None:
    wrap(module.DeltaTable, "forName", _delta_table)


def _new_context(original: Any, *arguments: Any, **options: Any) -> None:
    call = inspect.signature(original).bind(*arguments, **options)
    given = call.arguments
    own = dict(given["conf"].getAll()) if given.get("conf") else {}
    for name, key in (("master", "spark.master"), ("appName", "spark.app.name")):
        if value := given.pop(name, None):
            own[key] = value
    original(**{**given, "conf": driver.launch(own)})
    driver.await_executors(given["self"])


def _new_session(
    original: Any, spark: Any, sparkContext: Any, jsparkSession: Any = None, options: Any = None
) -> None:
    context = sparkContext._real() if sparkContext is lazy.sc else sparkContext
    kept = properties.without_fixed(driver.settings, options or {})
    original(spark, context, jsparkSession, kept)
    driver.attach(spark)


def _started(original: Any, *arguments: Any, **options: Any) -> Any:
    """For what works only once Spark runs, such as `col("x")` above the first use of `spark`."""
    from pyspark import SparkContext

    if SparkContext._active_spark_context is None:
        lazy.start()
    return original(*arguments, **options)


def _active_session(original: Any, cls: Any) -> Any:
    # The task's own code expects a session, as on a cluster. A library only asks if there is one.
    caller = sys._getframe(2).f_code.co_filename
    if not re.search(r"(site|dist)-packages|pyspark", caller):
        return _started(original, cls)
    return original(cls)


def _sql(original: Any, spark: Any, sqlQuery: str, args: Any = None, **frames: Any) -> Any:
    @cache
    def evaluate(expression: str) -> str | None:
        with suppress(Exception):
            return str(original(spark, f"SELECT {expression}", args, **frames).head()[0])
        return None

    if not isinstance(sqlQuery, str) or not driver.names:
        return original(spark, sqlQuery, args, **frames)
    text = sqlQuery
    if "${" in text and not frames:
        text = spark._jvm.org.apache.spark.sql.internal.VariableSubstitution().substitute(text)
    if (local := driver.names.rewrite(text, evaluate)) == NOTHING:
        return original(spark, "SELECT 1 WHERE false").select()
    sqlQuery = sqlQuery if local == text else local
    access = analyse(local, evaluate)
    with driver.using(spark, access):
        if table := _table_to_replace(spark, access):
            original(spark, f"DROP TABLE IF EXISTS {table}")
            sqlQuery = without_or_replace(sqlQuery)
        return original(spark, sqlQuery, args, **frames)


def _table_to_replace(spark: Any, access: Access) -> str | None:
    """Spark has CREATE OR REPLACE TABLE only for Delta, but our catalog can undo a drop."""
    if not access.shape.startswith("CREATE OR REPLACE TABLE ") or len(access.targets) != 1:
        return None
    if not (driver.catalog and driver.catalog.is_built_in) or delta.is_on(driver.properties):
        return None
    catalog, name = spark._jsparkSession.catalog(), access.targets[0].name
    name = (catalog.currentCatalog(), catalog.currentDatabase())[: max(0, 3 - len(name))] + name
    in_plugin = name[0] != "spark_catalog" or spark.conf.get(f"spark.sql.catalog.{name[1]}", None)
    return None if in_plugin else quote_name(*name)


def _session_of(owner: Any) -> Any:
    held = vars(owner)
    return held.get("_spark") or held.get("_sparkSession") or held.get("_session") or owner


def _using(spark: Any, statement: str) -> Any:
    return driver.using(spark, analyse(statement, lambda expression: None))


def _local_name(statement: str, name: Any) -> Any:
    if not isinstance(name, str) or not driver.names:
        return name
    opening = statement.removesuffix("{}")
    return driver.names.rewrite(opening + name, lambda expression: None).removeprefix(opening)


def _on_table(statement: str, original: Any, *arguments: Any, **options: Any) -> Any:
    call = inspect.signature(original).bind(*arguments, **options)
    owner, first = [*call.signature.parameters, ""][:2]
    name = _local_name(statement, call.arguments.get(first))
    if name is not None:
        call.arguments[first] = name
    with _using(_session_of(call.arguments[owner]), statement.format(name)):
        return original(*call.args, **call.kwargs)


def _set_catalog(original: Any, catalog: Any, catalogName: str) -> None:
    catalog._sparkSession.sql(f"USE CATALOG {quote_name(catalogName)}")


def _expression(original: Any, *arguments: Any, **options: Any) -> Any:
    texts = [text for text in arguments if isinstance(text, str) and _SUBQUERY.search(text)]
    if not texts:
        return original(*arguments, **options)
    with _using(lazy.start(), " ".join(texts)):
        return original(*arguments, **options)


def _delta_table(original: Any, cls: Any, sparkSession: Any, tableOrViewName: str) -> Any:
    name = _local_name(_READ, tableOrViewName)
    with _using(sparkSession, _READ.format(name)):
        return original(cls, sparkSession, name)


def _new_table_writer(original: Any, writer: Any, df: Any, table: str) -> None:
    writer._table_name = _local_name(_WRITE, table)
    original(writer, df, writer._table_name)


def _write_with_table_writer(original: Any, writer: Any, *arguments: Any, **options: Any) -> Any:
    with _using(writer._spark, _WRITE.format(writer._table_name)):
        return original(writer, *arguments, **options)


def _read_path(original: Any, reader: Any, *arguments: Any, **options: Any) -> Any:
    count = len(arguments) if original.__qualname__ == "DataFrameReader.parquet" else 1
    arguments = (*map(paths.for_spark, arguments[:count]), *arguments[count:])
    if "path" in options:
        options["path"] = paths.for_spark(options["path"])
    with delta.explained(driver.properties):
        return original(reader, *arguments, **options)


def _write_path(original: Any, writer: Any, *arguments: Any, **options: Any) -> Any:
    with paths.room_for(first_argument(original, arguments, options)):
        return _read_path(original, writer, *arguments, **options)


def _new_stream(original: Any, *arguments: Any) -> Any:
    query = original(*arguments)
    driver.unwatched_streams.append(query)
    return query


def _watch_stream(original: Callable[..., Any], query: Any, *arguments: Any, **options: Any) -> Any:
    try:
        return original(query, *arguments, **options)
    finally:
        if not query.isActive:
            others = (one for one in driver.unwatched_streams if one.runId != query.runId)
            driver.unwatched_streams = list(others)


def _display(frame: Any, *arguments: Any, **options: Any) -> None:
    from notebook_platform.runtime.dbutils.display import display

    display(frame)
