"""Patches the writes that name no table of the catalog, so that a scratch layer contains them."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from notebook_platform.runtime.integrations.patches import Patch, first_argument
from notebook_platform.runtime.integrations.spark import methods, paths
from notebook_platform.runtime.integrations.spark.driver import driver
from notebook_platform.runtime.integrations.spark.option_hooks import options_of, settings_of
from notebook_platform.runtime.integrations.spark.scratch_rules import (
    refusal,
    require_files,
    require_inside,
)
from notebook_platform.runtime.integrations.spark.sql_text import name_parts, quote_name
from notebook_platform.runtime.integrations.spark.statements import analyse
from notebook_platform.runtime.integrations.spark.terms import terms_of
from notebook_platform.runtime.integrations.spark.writes.snapshots import delta_indexes

_WRITTEN_OPTIONS = ("path", "location", "checkpointlocation")
_DIRECTORY = re.compile(r"\bINSERT OVERWRITE (?:LOCAL )?DIRECTORY (')?")


def patches() -> list[Patch]:
    def checked(owner: str, names: Any, check: Callable[..., None]) -> Patch:
        return Patch(owner, names, partial(_checked, check))

    return [
        checked(methods.WRITER, ["save", "saveAsTable", *methods.FILE_FORMATS], _check_writer),
        checked(methods.WRITER, ["insertInto"], _check_insert),
        checked(methods.WRITER, ["jdbc"], _refuse),
        checked(methods.TABLE_WRITER, methods.V2_WRITES, _check_writer),
        checked("pyspark.sql.merge:MergeIntoWriter", ["merge"], _check_merge),
        checked(methods.STREAM_WRITER, ["start", "toTable"], _check_writer),
        checked(methods.STREAM_READER, ["load", *methods.FILE_FORMATS], _check_stream_source),
        checked(methods.SESSION, ["sql"], _check_sql),
        checked(methods.CONTEXT, ["setCheckpointDir"], _check_path),
        checked(methods.RDD, methods.RDD_WRITES, _check_path),
        checked(methods.RDD, ["saveAsHadoopDataset", "saveAsNewAPIHadoopDataset"], _refuse),
        *(checked(owner, ["save"], _check_path) for owner in methods.MODEL_WRITERS),
    ]


def _checked(
    check: Callable[..., None], original: Any, owner: Any, /, *arguments: Any, **options: Any
) -> Any:
    if driver.settings.get("scratch"):
        check(original, owner, arguments, options)
    return original(owner, *arguments, **options)


def _refuse(original: Any, *unused: Any) -> None:
    raise refusal(f"write with {original.__name__}()")


def _check_path(original: Any, owner: Any, arguments: Any, options: Any) -> None:
    require_inside(driver.settings, str(first_argument(original, arguments, options)))


def _check_writer(original: Any, writer: Any, arguments: Any, options: Any) -> None:
    given = options_of(writer, options) | settings_of(original, writer, arguments, options)
    method, conf = original.__name__, writer._spark.conf
    if method in ("start", "toTable") and "checkpointlocation" not in given:
        given["checkpointlocation"] = conf.get("spark.sql.streaming.checkpointLocation", None)
    if method in ("save", "start") and not given.get("format"):
        given["format"] = conf.get("spark.sql.sources.default")
    if method not in methods.FILE_FORMATS and given.get("format"):
        require_files(str(given["format"]))
    for path in filter(None, map(given.get, _WRITTEN_OPTIONS)):
        require_inside(driver.settings, paths.for_spark(path))


def _check_stream_source(original: Any, reader: Any, arguments: Any, options: Any) -> None:
    given = options_of(reader, options) | settings_of(original, reader, arguments, options)
    written = [given.get("schematrackinglocation")]
    if str(given.get("cleansource", "off")).lower() != "off":
        written += [given.get("path"), given.get("sourcearchivedir")]
    for path in filter(None, written):
        require_inside(driver.settings, paths.for_spark(path))


def _check_insert(original: Any, writer: Any, arguments: Any, options: Any) -> None:
    _check_view(writer._spark, name_parts(first_argument(original, arguments, options)))


def _check_sql(original: Any, spark: Any, arguments: Any, options: Any) -> None:
    statement, values = first_argument(original, arguments, options), [*arguments, None][1]
    frames = {name: one for name, one in options.items() if name not in ("sqlQuery", "args")}
    evaluate = methods.evaluator(original, spark, options.get("args", values), frames)
    if not isinstance(statement, str):
        return
    access = analyse(statement, evaluate)
    if not access.shape.startswith(("CREATE ", "REPLACE ", "DROP ", "ALTER VIEW ")):
        for target in access.targets:
            _check_view(spark, target.name)
    for found in _DIRECTORY.finditer(access.shape):
        if not found[1]:
            raise refusal("write to a DIRECTORY that only its options name")
        terms = list(terms_of(statement, evaluate))
        require_inside(driver.settings, terms[access.shape.count(" ", 0, found.start(1))].text)


def _check_merge(original: Any, writer: Any, *unused: Any) -> None:
    _check_view(writer._spark, name_parts(writer._table_name))


def _check_view(spark: Any, name: Any) -> None:
    """Checks a write to a temporary view, which changes whatever the view reads."""
    catalog = spark._jsparkSession.sessionState().catalog()
    if not name or not catalog.isTempView(spark._jvm.PythonUtils.toSeq(list(name))):
        return
    if not (tables := list(delta_indexes(spark.table(quote_name(*name))))):
        raise refusal(f"write through the temporary view {'.'.join(name)}", "Name the table")
    for address, _ in tables:
        require_inside(driver.settings, address)
