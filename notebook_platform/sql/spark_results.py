"""Runs a SQL task's statement on Spark, and gives its result in the forms that DuckDB's has."""

from collections.abc import Sequence
from datetime import UTC, datetime, tzinfo
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from notebook_platform.base.json_values import json_value
from notebook_platform.runtime.integrations.spark.sql_text import quote_name
from notebook_platform.sql.results import QueryResult

_CHANGE_COUNT = "num_affected_rows"
# PySpark cannot collect these intervals, and Parquet has no type for a bare NULL.
_NEAREST_TYPES = {"YearMonthIntervalType": "string", "CalendarIntervalType": "string"}
_NEAREST_TYPES |= {"NullType": "int"}


def execute(
    spark: Any, statement: str, row_limit: int, save_to: Path | None = None
) -> QueryResult | None:
    """Runs a statement to its end. A query's rows also go to `save_to`, if that is empty."""
    frame = spark.sql(statement)
    if not frame.columns or (frame.columns[0] == _CHANGE_COUNT and frame.isLocal()):
        return None
    frame = _storable(frame)
    if save_to and not any(save_to.iterdir()):
        # The rows that are shown must be those that are saved, even if they are random.
        frame = frame.localCheckpoint()
        frame.write.parquet(str(save_to))
    rows = frame.limit(row_limit + 1).collect()
    # `count()` would leave out the columns, and so an error in a row that is not shown.
    count = len(rows) if len(rows) <= row_limit else frame._jdf.rdd().count()
    zone = _zone(spark) if "timestamp" in frame.schema.simpleString() else None
    values = [list(_plain(row, frame.schema, zone).values()) for row in rows[:row_limit]]
    return QueryResult(frame.columns, json_value(values), count)


def distinct_names(names: Sequence[str]) -> list[str]:
    """Numbers a repeated column as DuckDB does: `id`, `id_1`."""
    found: dict[str, str] = {}
    for name in names:
        candidates = (f"{name}_{n}" if n else name for n in range(len(names)))
        free = next(one for one in candidates if one.lower() not in found)
        found[free.lower()] = free
    return list(found.values())


def _storable(frame: Any) -> Any:
    if (names := distinct_names(frame.columns)) != frame.columns:
        frame = frame.toDF(*names)
    for field in frame.schema:
        if nearest := _NEAREST_TYPES.get(type(field.dataType).__name__):
            frame = frame.withColumn(field.name, frame[quote_name(field.name)].cast(nearest))
    return frame


def _zone(spark: Any) -> tzinfo:
    # Java's own spelling is a region or an offset, whichever of Spark's forms was set.
    setting = spark.conf.get("spark.sql.session.timeZone")
    dates = spark._jvm.org.apache.spark.sql.catalyst.util.DateTimeUtils
    name = dates.getZoneId(setting).normalized().getId()
    is_offset = name == "Z" or name[0] in "+-"
    return (datetime.strptime(name, "%z").tzinfo or UTC) if is_offset else ZoneInfo(name)


def _plain(value: Any, kind: Any, zone: tzinfo | None) -> Any:
    match None if value is None else type(kind).__name__:
        case "StructType":
            fields = zip(distinct_names(kind.names), kind, value, strict=True)
            return {name: _plain(one, field.dataType, zone) for name, field, one in fields}
        case "ArrayType":
            return [_plain(one, kind.elementType, zone) for one in value]
        case "MapType":
            return {key: _plain(one, kind.valueType, zone) for key, one in value.items()}
        case "TimestampType":
            # PySpark gives the machine's local time.
            return value.astimezone(zone)
        case "BinaryType":
            return bytes(value)
        case "VariantType":
            return value.toPython()
    return value
