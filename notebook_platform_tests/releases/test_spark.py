"""Spark tables that a release wrote."""

import pytest

from notebook_platform_tests.releases.release import FORMAT_1, journaled_notebook, released
from notebook_platform_tests.spark.sessions import QUICK_JVM, SMALL, require_spark

pytestmark = pytest.mark.service

WRITE = """
    note("write")
    frame = spark.createDataFrame([(1, "fi"), (2, "se")], "id INT, country STRING")
    frame.write.partitionBy("country").saveAsTable("orders")
    frame.write.parquet(location)
    spark.sql("CREATE SCHEMA shop.sales")
    spark.sql("CREATE TABLE shop.sales.prices (id INT, price DECIMAL(5, 2)) COMMENT 'In euros'")
    spark.sql("INSERT INTO shop.sales.prices VALUES (1, 9.5), (3, 0.25)")
    spark.sql("CREATE VIEW priced AS SELECT id, price FROM orders JOIN sales.prices USING (id)")
    frame.write.option("path", "dbfs:/external").saveAsTable("external_orders")
"""
READ = """
    def read(table):
        return sorted([str(value) for value in row] for row in spark.table(table).collect())

    tables = ["orders", "shop.sales.prices", "priced", "external_orders", "published"]
    keep("found", {table: read(table) for table in tables})
    keep("comment", spark.catalog.getTable("sales.prices").description)
    keep("partitions", sorted(row[0] for row in spark.sql("SHOW PARTITIONS orders").collect()))

    spark.sql("INSERT INTO orders VALUES (3, 'fi')")
    more = spark.createDataFrame([(4, "no")], "id INT, country STRING")
    more.write.mode("append").partitionBy("country").saveAsTable("orders")
    keep("appended", {table: read(table) for table in ["orders", "priced"]})

    spark.sql("INSERT OVERWRITE shop.sales.prices VALUES (2, 7)")
    keep("overwritten", read("shop.sales.prices"))
"""


@pytest.fixture(scope="module")
def values(module_sandbox):
    """What a task of the current code found."""
    require_spark()
    sandbox = module_sandbox
    sandbox.write("platform.yaml", f"spark: {{conf: {{{SMALL}}}}}")
    sandbox.workflow("write", "tasks: [{name: write, notebook: write.ipynb, outputs: [Published]}]")
    sandbox.workflow("read", "tasks: [{name: read, notebook: read.ipynb}]")
    journaled_notebook(sandbox, "write.ipynb", WRITE)
    journaled_notebook(sandbox, "read.ipynb", READ)
    with released(sandbox, FORMAT_1) as release:
        release.nbp("run", "write", env=QUICK_JVM)
    return sandbox.json("run", "read", env=QUICK_JVM)["tasks"]["read"]["values"]


def test_tables_views_and_outputs_are_read(values):
    orders = [["1", "fi"], ["2", "se"]]
    assert values["found"] == {
        "orders": orders,
        "shop.sales.prices": [["1", "9.50"], ["3", "0.25"]],
        "priced": [["1", "9.50"]],
        "external_orders": orders,
        "published": orders,
    }
    assert values["comment"] == "In euros"
    assert values["partitions"] == ["country=fi", "country=se"]


def test_a_table_is_appended_to(values):
    assert values["appended"] == {
        "orders": [["1", "fi"], ["2", "se"], ["3", "fi"], ["4", "no"]],
        "priced": [["1", "9.50"], ["3", "0.25"]],
    }


def test_a_table_is_overwritten(values):
    assert values["overwritten"] == [["2", "7.00"]]
