"""Turns Delta on where its jars are present, and says what is missing where they are not."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from notebook_platform.runtime.integrations.spark.errors import SparkError
from notebook_platform.runtime.integrations.spark.properties import add

_EXTENSION = "io.delta.sql.DeltaSparkSessionExtension"
_CATALOG = {"spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog"}
_NAMING_JARS = ("spark.jars", "spark.jars.packages", "spark.driver.extraClassPath")
_ASKED_FOR_DELTA = re.compile(
    r"Failed to find the data source: delta\b|The table or view `delta`\.`[^`]*/",
    re.IGNORECASE,
)
_NEEDS_DELTA = re.compile(
    r"(?P<what>MERGE INTO|UPDATE) TABLE is not supported"
    r"|does not support (?P<operation>DELETE|UPDATE|MERGE INTO|time travel)"
    r"|(?P<travel>Cannot time travel|UNSUPPORTED_FEATURE.TIME_TRAVEL)"
)
_REMEDY = (
    "Put the delta-spark and delta-storage jars for your Spark in its jars folder, or name them "
    "in platform.yaml, under spark.conf, in spark.jars or spark.jars.packages. Or use Parquet, "
    "which needs nothing."
)


def with_delta(properties: Mapping[str, str], spark_home: Path) -> dict[str, str]:
    is_named = any("delta-spark" in properties.get(key, "") for key in _NAMING_JARS)
    if not is_named and not any(spark_home.glob("jars/*delta-spark*.jar")):
        return dict(properties)
    return add(_CATALOG | dict(properties), {"spark.sql.extensions": _EXTENSION})


def is_on(properties: Mapping[str, str]) -> bool:
    return _EXTENSION in properties.get("spark.sql.extensions", "")


@contextmanager
def explained(properties: Mapping[str, str]) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if is_on(properties) or isinstance(error, SparkError):
            raise
        missing = (
            "its jars are" if find_spec("delta") else "its jars and the package delta-spark are"
        )
        if _ASKED_FOR_DELTA.search(text := str(error)):
            raise SparkError(f"Delta is not available: {missing} missing. {_REMEDY}") from None
        if found := _NEEDS_DELTA.search(text):
            what = found["what"] or found["operation"] or "Time travel"
            message = f"{what} needs a Delta table, and for Delta {missing} missing. {_REMEDY}"
            raise SparkError(message) from None
        raise
