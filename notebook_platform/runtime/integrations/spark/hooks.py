"""Patches PySpark to route its sessions, tables and paths through the platform."""

import inspect
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any

from notebook_platform.runtime.dbutils.display import display
from notebook_platform.runtime.integrations.patches import Patch, first_argument
from notebook_platform.runtime.integrations.spark import delta, lazy, paths, properties
from notebook_platform.runtime.integrations.spark.csv_writes import note_options
from notebook_platform.runtime.integrations.spark.driver import driver
from notebook_platform.runtime.integrations.spark.option_hooks import (
    FILE_FORMATS,
    check_options,
    record_options,
)
from notebook_platform.runtime.integrations.spark.sql_text import quote_name
from notebook_platform.runtime.integrations.spark.statements import (
    Access,
    analyse,
    without_or_replace,
)
from notebook_platform.runtime.integrations.spark.unity_names import NOTHING

_V2_WRITES = ("create", "replace", "createOrReplace", "append", "overwrite", "overwritePartitions")
_READ, _WRITE = "TABLE {}", "INSERT INTO {}"
_SUBQUERY = re.compile(r"\b(from|table)\b", re.IGNORECASE)


def pyspark_patches() -> list[Patch]:
    """Returns every patch of PySpark. Of two on one method, the later one is called first."""
    session, catalog = "pyspark.sql.session:SparkSession", "pyspark.sql.catalog:Catalog"
    functions, frame = "pyspark.sql.functions.builtin", "pyspark.sql.classic.dataframe:DataFrame"
    query = "pyspark.sql.streaming.query:StreamingQuery"
    reader = "pyspark.sql.readwriter:DataFrameReader"
    writer = "pyspark.sql.readwriter:DataFrameWriter"
    table_writer = "pyspark.sql.readwriter:DataFrameWriterV2"
    stream_reader = "pyspark.sql.streaming.readwriter:DataStreamReader"
    stream_writer = "pyspark.sql.streaming.readwriter:DataStreamWriter"
    check_read, check_write = partial(check_options, True), partial(check_options, False)
    # Each is made with a statement that touches the catalog in the same way as the method.
    read, write = partial(_on_table, _READ), partial(_on_table, _WRITE)
    tables = partial(_on_table, "SHOW TABLES IN {}")
    partitions = partial(_on_table, "SHOW PARTITIONS {}")
    database, name = partial(_on_table, "USE {}"), partial(_on_table, "{}")
    return [
        Patch("pyspark.core.context:SparkContext", ["__init__"], _new_context),
        Patch("pyspark.core.rdd:RDD", ["saveAsTextFile"], _write_path),
        Patch("pyspark.sql.utils", ["get_active_spark_context"], _start_first),
        Patch("pyspark.ml.wrapper:JavaWrapper", ["_new_java_obj"], _start_first),
        Patch("pyspark.ml.util:MLWriter", ["save"], _write_path),
        Patch("pyspark.ml.util:JavaMLWriter", ["save"], _write_path),
        Patch(functions, ["_invoke_function"], _start_first),
        Patch(functions, ["expr"], _expression),
        Patch(session, ["__init__"], _new_session),
        Patch(session, ["getActiveSession"], _active_session),
        Patch(session, ["active"], _start_first),
        Patch(session, ["sql"], _sql),
        Patch(session, ["table"], read),
        Patch(frame, ["display"], _display, adds=True),
        Patch(frame, ["mergeInto"], read),
        Patch(frame, ["filter", "selectExpr"], _expression),
        Patch(catalog, ["getTable", "tableExists", "listColumns", "refreshTable"], read),
        Patch(catalog, ["cacheTable", "uncacheTable", "isCached"], read),
        Patch(catalog, ["createTable"], write),
        Patch(catalog, ["listTables"], tables),
        Patch(catalog, ["recoverPartitions"], partitions),
        Patch(catalog, ["getDatabase", "databaseExists", "setCurrentDatabase"], database),
        Patch(catalog, ["listDatabases", "listFunctions", "getFunction", "functionExists"], name),
        Patch(catalog, ["setCurrentCatalog"], _set_catalog),
        Patch(catalog, ["getTableProperties", "getCreateTableString"], read, since="4.2"),
        Patch(catalog, ["analyzeTable"], read, since="4.2"),
        Patch(catalog, ["dropTable", "dropView", "truncateTable"], write, since="4.2"),
        Patch(catalog, ["listViews"], tables, since="4.2"),
        Patch(catalog, ["listPartitions"], partitions, since="4.2"),
        Patch(catalog, ["createDatabase"], partial(_on_table, "CREATE DATABASE {}"), since="4.2"),
        Patch(catalog, ["dropDatabase"], partial(_on_table, "DROP DATABASE {}"), since="4.2"),
        # The checks come first, so that they see local names and run while the table is locked.
        Patch(reader, ["option", "options", "format"], record_options),
        Patch(reader, ["table", "load", "jdbc", *FILE_FORMATS], check_read),
        Patch(reader, ["table"], read),
        Patch(reader, ["changes"], read, since="4.2"),
        Patch(reader, ["load", *FILE_FORMATS], _read_path),
        Patch(writer, ["option", "options", "format", "mode"], record_options),
        Patch(writer, ["saveAsTable", "insertInto", "save", "jdbc", *FILE_FORMATS], check_write),
        Patch(writer, ["saveAsTable", "insertInto"], write),
        Patch(writer, ["save", "csv"], note_options),
        Patch(writer, ["save", *FILE_FORMATS], _write_path),
        Patch(table_writer, ["option", "options", "using"], record_options),
        Patch(table_writer, _V2_WRITES, check_write),
        Patch(table_writer, _V2_WRITES, _write_with_table_writer),
        Patch(table_writer, ["__init__"], _new_table_writer),
        Patch(stream_reader, ["option", "options", "format"], record_options),
        Patch(stream_reader, ["table", "load", *FILE_FORMATS], check_read),
        Patch(stream_reader, ["table"], read),
        Patch(stream_reader, ["load"], _read_path),
        Patch(stream_writer, ["option", "options", "format"], record_options),
        Patch(stream_writer, ["toTable", "start"], check_write),
        Patch(stream_writer, ["toTable"], write),
        Patch(stream_writer, ["start"], _read_path),
        Patch(stream_writer, ["_sq"], _new_stream),
        Patch(query, ["awaitTermination", "processAllAvailable", "exception"], _watch_stream),
    ]


def delta_patch() -> Patch:
    return Patch("delta.tables:DeltaTable", ["forName"], _delta_table)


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


def _start_first(original: Any, *arguments: Any, **options: Any) -> Any:
    """Starts Spark before a call that needs it, such as `col("x")` above any use of `spark`."""
    from pyspark import SparkContext

    if SparkContext._active_spark_context is None:
        lazy.start()
    return original(*arguments, **options)


def _active_session(original: Any, cls: Any) -> Any:
    # The task's own code expects a session, as on a cluster. A library only asks if there is one.
    caller = sys._getframe(2).f_code.co_filename
    if not re.search(r"(site|dist)-packages|pyspark", caller):
        return _start_first(original, cls)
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
    """Returns the table that a CREATE OR REPLACE TABLE must drop first, if there is one."""
    # Spark has that statement only for Delta, but our catalog can undo a drop.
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
    display(frame)
