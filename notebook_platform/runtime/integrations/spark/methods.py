"""Lists the classes and methods of PySpark and Delta that several features patch."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any

from notebook_platform.runtime.integrations.patches import Patch
from notebook_platform.runtime.integrations.spark.terms import Evaluate

SESSION = "pyspark.sql.session:SparkSession"
CATALOG = "pyspark.sql.catalog:Catalog"
FUNCTIONS = "pyspark.sql.functions.builtin"
FRAME = "pyspark.sql.classic.dataframe:DataFrame"
READER = "pyspark.sql.readwriter:DataFrameReader"
WRITER = "pyspark.sql.readwriter:DataFrameWriter"
TABLE_WRITER = "pyspark.sql.readwriter:DataFrameWriterV2"
STREAM_READER = "pyspark.sql.streaming.readwriter:DataStreamReader"
STREAM_WRITER = "pyspark.sql.streaming.readwriter:DataStreamWriter"
QUERY = "pyspark.sql.streaming.query:StreamingQuery"
CONTEXT, RDD = "pyspark.core.context:SparkContext", "pyspark.core.rdd:RDD"
MODEL_WRITERS = ("pyspark.ml.util:MLWriter", "pyspark.ml.util:JavaMLWriter")
DELTA_TABLE = "delta.tables:DeltaTable"

FILE_FORMATS = ("csv", "json", "orc", "parquet", "text", "xml")
V2_WRITES = ("create", "replace", "createOrReplace", "append", "overwrite", "overwritePartitions")
RDD_WRITES = (
    *("saveAsTextFile", "saveAsPickleFile", "saveAsSequenceFile", "saveAsHadoopFile"),
    "saveAsNewAPIHadoopFile",
)
READ, WRITE = "TABLE {}", "INSERT INTO {}"

# Each method takes a name first, and touches the catalog in the same way as its statement.
_NAMING = (
    (SESSION, ["table"], READ, ""),
    (FRAME, ["mergeInto"], READ, ""),
    (CATALOG, ["getTable", "tableExists", "listColumns", "refreshTable"], READ, ""),
    (CATALOG, ["cacheTable", "uncacheTable", "isCached"], READ, ""),
    (CATALOG, ["createTable"], WRITE, ""),
    (CATALOG, ["listTables"], "SHOW TABLES IN {}", ""),
    (CATALOG, ["recoverPartitions"], "SHOW PARTITIONS {}", ""),
    (CATALOG, ["getDatabase", "databaseExists", "setCurrentDatabase"], "USE {}", ""),
    (CATALOG, ["listDatabases", "listFunctions", "getFunction", "functionExists"], "{}", ""),
    (CATALOG, ["getTableProperties", "getCreateTableString", "analyzeTable"], READ, "4.2"),
    (CATALOG, ["dropTable", "dropView"], "DROP TABLE {}", "4.2"),
    (CATALOG, ["truncateTable"], WRITE, "4.2"),
    (CATALOG, ["listViews"], "SHOW TABLES IN {}", "4.2"),
    (CATALOG, ["listPartitions"], "SHOW PARTITIONS {}", "4.2"),
    (CATALOG, ["createDatabase"], "CREATE DATABASE {}", "4.2"),
    (CATALOG, ["dropDatabase"], "DROP DATABASE {}", "4.2"),
    (READER, ["table"], READ, ""),
    (READER, ["changes"], READ, "4.2"),
    (WRITER, ["saveAsTable", "insertInto"], WRITE, ""),
    (STREAM_READER, ["table"], READ, ""),
    (STREAM_WRITER, ["toTable"], WRITE, ""),
)


def naming_patches(wrapper: Callable[..., Any]) -> list[Patch]:
    """Sends each method that takes a name to `wrapper(statement, original, *arguments)`."""
    return [
        Patch(owner, names, partial(wrapper, statement), since=since)
        for owner, names, statement, since in _NAMING
    ]


def bind_call(original: Any, arguments: Any, options: Any) -> tuple[inspect.BoundArguments, str]:
    """Returns a method's call, and the name of its first parameter after `self`."""
    call = inspect.signature(original).bind(*arguments, **options)
    return call, [*call.signature.parameters, ""][1]


def session_of(owner: Any) -> Any:
    """Returns the session of a reader, a writer, a DataFrame or a catalog."""
    held = vars(owner)
    return held.get("_spark") or held.get("_sparkSession") or held.get("_session") or owner


def evaluator(sql: Any, spark: Any, args: Any, frames: dict[str, Any]) -> Evaluate:
    """Returns what evaluates the constant expressions of one call of `SparkSession.sql`."""

    @cache
    def evaluate(expression: str) -> str | None:
        with suppress(Exception):
            value = sql(spark, f"SELECT {expression}", args, **frames).head()[0]
            return None if value is None else str(value)
        return None

    return evaluate
