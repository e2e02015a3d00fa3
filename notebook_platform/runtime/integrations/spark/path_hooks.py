"""Patches PySpark and Delta to give each path the meaning that it has in the rest of the task."""

import os
import re
from functools import partial
from typing import Any

from notebook_platform.runtime.integrations.patches import Patch, first_argument
from notebook_platform.runtime.integrations.spark import methods, paths
from notebook_platform.runtime.integrations.spark.sql_paths import (
    PATH_OPTIONS,
    is_path,
    with_addresses,
)

_RDD_READS = (
    *("textFile", "wholeTextFiles", "pickleFile", "binaryFiles", "binaryRecords", "sequenceFile"),
    *("hadoopFile", "newAPIHadoopFile"),
)
_BUILDERS = (methods.READER, methods.WRITER, methods.STREAM_READER, methods.STREAM_WRITER)
_DELTA_BUILDER = "delta.tables:DeltaTableBuilder"
_CHECKPOINTS = "spark.sql.streaming.checkpointLocation"
_COMMA_OUTSIDE_BRACES = re.compile(r",(?![^{]*\})")

_python_sources: set[str] = set()
"""These open their paths in Python, which knows no `dbfs:` address."""


def patches() -> list[Patch]:
    one_path = partial(_named, paths.for_spark, ("path", "dirName"))
    return [
        *methods.naming_patches(_on_table),
        Patch(methods.SESSION, ["sql"], _sql),
        Patch(methods.TABLE_WRITER, ["__init__"], partial(_named, _in_name, ("table",))),
        Patch(methods.CONTEXT, _RDD_READS, partial(_named, _several, ("path", "name"))),
        Patch(methods.CONTEXT, ["setCheckpointDir"], one_path),
        *_writing(methods.RDD, methods.RDD_WRITES, one_path),
        *(one for owner in methods.MODEL_WRITERS for one in _writing(owner, ["save"], one_path)),
        Patch("pyspark.ml.util:JavaMLReader", ["load"], one_path),
        Patch("pyspark.ml.util:MLReadable", ["load"], one_path),
        Patch("pyspark.sql.datasource:DataSourceRegistration", ["register"], _register),
        *(Patch(owner, ["format"], _format) for owner in _BUILDERS),
        Patch(methods.TABLE_WRITER, ["using"], _format),
        *(Patch(owner, ["option"], _option) for owner in (*_BUILDERS, methods.TABLE_WRITER)),
        *(Patch(owner, ["options"], _call) for owner in (*_BUILDERS, methods.TABLE_WRITER)),
        Patch(methods.READER, ["load", *methods.FILE_FORMATS], _call),
        *_writing(methods.WRITER, ["save", *methods.FILE_FORMATS], _call),
        Patch(methods.WRITER, ["saveAsTable"], _call),
        Patch(methods.CATALOG, ["createTable", "refreshByPath"], _call),
        Patch(methods.STREAM_READER, ["load", *methods.FILE_FORMATS], _call),
        Patch(methods.STREAM_WRITER, ["start", "toTable"], _start),
    ]


def delta_patches() -> list[Patch]:
    table, path = methods.DELTA_TABLE, partial(_named, paths.for_spark)
    name = partial(_named, _in_name, ("identifier", "tableOrViewName"))
    return [
        Patch(table, ["forPath", "isDeltaTable"], partial(path, ("path", "identifier"))),
        Patch(table, ["forName", "convertToDelta"], name),
        Patch(
            table,
            ["clone", "cloneAtVersion", "cloneAtTimestamp"],
            partial(_named, _name_or_path, ("target",)),
        ),
        Patch(_DELTA_BUILDER, ["location"], partial(path, ("location",))),
        Patch(_DELTA_BUILDER, ["tableName"], name),
    ]


def _writing(owner: str, names: Any, wrapper: Any) -> list[Patch]:
    return [Patch(owner, names, _with_room), Patch(owner, names, wrapper)]


def _with_room(original: Any, writer: Any, /, *arguments: Any, **options: Any) -> Any:
    with paths.room_for(first_argument(original, arguments, options)):
        return original(writer, *arguments, **options)


def _named(change: Any, names: Any, original: Any, /, *arguments: Any, **options: Any) -> Any:
    """Applies `change` to the arguments that have one of the names."""
    call, _ = methods.bind_call(original, arguments, options)
    call.arguments.update(
        {one: change(call.arguments[one]) for one in call.arguments.keys() & names}
    )
    return original(*call.args, **call.kwargs)


def _several(path: Any) -> Any:
    if not isinstance(path, str):
        return paths.for_spark(path)
    return ",".join(paths.for_spark(_COMMA_OUTSIDE_BRACES.split(path)))


def _in_name(name: Any) -> Any:
    if not isinstance(name, str):
        return name
    return with_addresses(f"TABLE {name}", paths.for_spark).removeprefix("TABLE ")


def _name_or_path(target: Any) -> Any:
    is_name = isinstance(target, str) and ("`" in target or "/" not in target)
    return _in_name(target) if is_name else paths.for_spark(target)


def _sql(original: Any, spark: Any, sqlQuery: str, args: Any = None, **frames: Any) -> Any:
    if isinstance(sqlQuery, str):
        sqlQuery = with_addresses(sqlQuery, paths.for_spark)
    return original(spark, sqlQuery, args, **frames)


def _on_table(statement: str, original: Any, /, *arguments: Any, **options: Any) -> Any:
    call, first = methods.bind_call(original, arguments, options)
    if first in call.arguments:
        call.arguments[first] = _in_name(call.arguments[first])
    return original(*call.args, **call.kwargs)


def _register(original: Any, registration: Any, dataSource: Any) -> None:
    original(registration, dataSource)
    _python_sources.add(dataSource.name().lower())


def _format(original: Any, owner: Any, /, *arguments: Any, **options: Any) -> Any:
    owner._path_source = first_argument(original, arguments, options)
    return original(owner, *arguments, **options)


def _value(source: str | None, key: Any, value: Any) -> Any:
    """Returns an argument or an option of a source, as an address if it is a path."""
    key = str(key).lower()
    if key in ("path", "paths"):
        if isinstance(value, (list, tuple)):
            return [_value(source, key, one) for one in value]
        value = os.fspath(value) if isinstance(value, os.PathLike) else value
        if not isinstance(value, str) or not is_path(value, source):
            return value
        return value if str(source).lower() in _python_sources else paths.for_spark(value)
    return paths.for_spark(value) if key in PATH_OPTIONS else value


def _option(original: Any, owner: Any, /, key: Any, value: Any) -> Any:
    return original(owner, key, _value(vars(owner).get("_path_source"), key, value))


def _call(original: Any, owner: Any, /, *arguments: Any, **options: Any) -> Any:
    """Wraps a method of a reader or a writer that takes paths as arguments and as options."""
    call, _ = methods.bind_call(original, (owner, *arguments), options)
    given = call.arguments
    source = given.get("format") or given.get("source") or vars(owner).get("_path_source")
    if original.__name__ in methods.FILE_FORMATS:
        source = original.__name__
    names = ["paths"] * len(arguments) if "paths" in given else list(given)[1:]
    placed = zip(names, arguments)  # noqa: B905
    return original(
        owner,
        *(_value(source, name, value) for name, value in placed),
        **{name: _value(source, name, value) for name, value in options.items()},
    )


def _start(original: Any, writer: Any, /, *arguments: Any, **options: Any) -> Any:
    # SQL, the builder and platform.yaml can all set this, and only a stream's start reads it.
    conf = writer._spark.conf
    if (folder := conf.get(_CHECKPOINTS, None)) and (address := paths.for_spark(folder)) != folder:
        conf.set(_CHECKPOINTS, address)
    return _call(original, writer, *arguments, **options)
