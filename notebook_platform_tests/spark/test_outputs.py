"""Spark reads an output as other readers do, as a table and as a plain folder."""

import json
import shutil
from datetime import datetime
from pathlib import Path

import pytest

from notebook_platform_tests.outputs.model import exercise
from notebook_platform_tests.outputs.publishers import catalog_of, publish, table
from notebook_platform_tests.spark.sessions import SMALL, Failure, SparkProcess, require_spark

pytestmark = pytest.mark.service

# A session reads each output at one version, so this makes it look again.
FORGET = """
    from notebook_platform.runtime import session
    from notebook_platform.runtime.integrations.spark.outputs import OutputTables
    import gc
    [outputs] = [one for one in gc.get_objects() if type(one) is OutputTables]
    def forget():
        session.current().call("spark_settings")
        outputs._entries.clear()
        outputs._unreadable.clear()
"""


@pytest.fixture(scope="module")
def spark(module_sandbox):
    require_spark()
    module_sandbox.write("platform.yaml", f"spark: {{conf: {{{SMALL}}}}}")
    publish(catalog_of(module_sandbox), [1])
    with SparkProcess(module_sandbox.root) as session:
        session.sql("SELECT 1")
        session.run(FORGET)
        yield session


@pytest.fixture
def catalog(module_sandbox, spark):
    catalog = catalog_of(module_sandbox)
    shutil.rmtree(catalog.storage.root)
    spark.run("forget()")
    return catalog


@pytest.mark.parametrize(
    ("mode", "is_windowed"),
    [("replace", True), ("replace_range", True), ("append", False), ("merge", True)],
)
def test_spark_agrees_with_the_model(module_sandbox, spark, catalog, mode, is_windowed):
    def records(frame):
        rows = map(json.loads, spark.run(f"forget(); {frame}.toJSON().collect()"))
        return [
            row | {"seen": datetime.fromisoformat(row["seen"])} if "seen" in row else row
            for row in rows
        ]

    spark.run("from pyspark.sql.functions import col")
    # JSON would cut a timestamp to milliseconds.
    exact = ".withColumn('seen', col('seen').cast('string'))"
    readers = {
        "table": lambda _: records(f"spark.table('orders'){exact}"),
        "folder": lambda _: records(f"spark.read.parquet({str(table(catalog).folder)!r}){exact}"),
    }
    assert exercise(module_sandbox, mode, is_windowed, 1, 1, readers).total() >= 7


def test_a_missing_file_is_named_and_fails_only_what_reads_it(spark, catalog):
    publish(catalog, [1], "append")
    publish(catalog, [2], "append")
    file = next(Path(catalog.storage.root).glob("orders/data/*/*"))
    file.unlink()
    for code in (
        "spark.table('orders').count()",
        "spark.catalog.tableExists('main.orders')",
        "spark.sql('SELECT n FROM main.Orders WHERE n = 1').count()",
    ):
        with pytest.raises(Failure) as raised:
            spark.run(code)
        assert str(file) in str(raised.value)
    assert spark.sql("SELECT 1 AS orders") == [[1]]
