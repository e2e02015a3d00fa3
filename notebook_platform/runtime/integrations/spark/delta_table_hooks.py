"""Patches `DeltaTable` and its builders, so that their writes are locked and recorded as SQL's."""

import inspect
from typing import Any

from notebook_platform.runtime.integrations.patches import Patch, first_argument
from notebook_platform.runtime.integrations.spark import methods
from notebook_platform.runtime.integrations.spark.access_hooks import access_of, using
from notebook_platform.runtime.integrations.spark.driver import driver
from notebook_platform.runtime.integrations.spark.sql_text import quote_name

_CHANGES = (
    *("delete", "update", "vacuum", "restoreToVersion", "restoreToTimestamp"),
    *("upgradeTableProtocol", "addFeatureSupport", "dropFeatureSupport", "generate"),
)
_MERGER, _OPTIMIZER = "delta.tables:DeltaMergeBuilder", "delta.tables:DeltaOptimizeBuilder"
_BUILDER = "delta.tables:DeltaTableBuilder"
_MERGE_CLAUSES = (
    *("whenMatchedUpdate", "whenMatchedUpdateAll", "whenMatchedDelete", "withSchemaEvolution"),
    *("whenNotMatchedInsert", "whenNotMatchedInsertAll"),
    *("whenNotMatchedBySourceUpdate", "whenNotMatchedBySourceDelete"),
)


def patches() -> list[Patch]:
    return [
        Patch(methods.DELTA_TABLE, ["forName"], _for_name),
        Patch(methods.DELTA_TABLE, ["convertToDelta"], _convert),
        Patch(methods.DELTA_TABLE, ["toDF"], _read),
        Patch(methods.DELTA_TABLE, _CHANGES, _change),
        Patch(methods.DELTA_TABLE, ["clone", "cloneAtVersion", "cloneAtTimestamp"], _clone),
        Patch(methods.DELTA_TABLE, ["merge", "optimize"], _pass_on),
        Patch(_MERGER, _MERGE_CLAUSES, _pass_on),
        Patch(_MERGER, ["execute"], _change),
        Patch(_OPTIMIZER, ["where"], _pass_on),
        Patch(_OPTIMIZER, ["executeCompaction", "executeZOrderBy"], _change),
        Patch(_BUILDER, ["tableName", "location"], _note),
        Patch(_BUILDER, ["execute"], _build),
    ]


def _name_of(owner: Any) -> str:
    """Returns the table of a `DeltaTable`, or of one of its builders, as SQL names it."""
    if "_table_name" not in vars(owner):
        table = owner._jdt.table()
        if (entry := table.catalogTable()).isDefined():
            identifier = entry.get().identifier()
            owner._table_name = quote_name(identifier.database().get(), identifier.table())
        else:
            owner._table_name = quote_name("delta", table.path().toString())
    return str(owner._table_name)


def _for_name(original: Any, cls: Any, sparkSession: Any, tableOrViewName: str) -> Any:
    with using(sparkSession, f"DESCRIBE {tableOrViewName}"):
        return original(cls, sparkSession, tableOrViewName)


def _convert(original: Any, *arguments: Any, **options: Any) -> Any:
    given = inspect.signature(original).bind(*arguments, **options).arguments
    with using(given["sparkSession"], methods.WRITE.format(given["identifier"])):
        return original(*arguments, **options)


def _read(original: Any, table: Any) -> Any:
    with using(table._spark, methods.READ.format(_name_of(table))):
        return original(table)


def _change(original: Any, owner: Any, *arguments: Any, **options: Any) -> Any:
    with using(owner._spark, methods.WRITE.format(_name_of(owner))):
        return original(owner, *arguments, **options)


def _clone(original: Any, table: Any, *arguments: Any, **options: Any) -> Any:
    target = inspect.signature(original).bind(table, *arguments, **options).arguments["target"]
    name = quote_name("delta", target) if "/" in target and "`" not in target else target
    with using(table._spark, f"CREATE TABLE {name} CLONE {_name_of(table)}"):
        return original(table, *arguments, **options)


def _pass_on(original: Any, owner: Any, *arguments: Any, **options: Any) -> Any:
    builder = original(owner, *arguments, **options)
    builder._table_name = _name_of(owner)
    return builder


def _note(original: Any, builder: Any, *arguments: Any, **options: Any) -> Any:
    given = first_argument(original, arguments, options)
    vars(builder).setdefault("_given_names", {})[original.__name__] = given
    return original(builder, *arguments, **options)


def _build(original: Any, builder: Any) -> Any:
    given = vars(builder).get("_given_names", {})
    access = access_of(methods.WRITE.format(given.get("tableName", "")))
    access.location = given.get("location")
    with driver.using(builder._spark, access):
        return original(builder)
