"""Runs a small Spark task with Delta, and with the last commit that wrote Parquet."""

from pathlib import Path

from benchmarks.earlier import at_commit
from benchmarks.measuring import Command
from benchmarks.projects import Bench

BEFORE_DELTA = "4ec5226"
SMALL_JOB = """
from pyspark.sql import Window, functions as F

orders = spark.range(10_000).select("id", (F.col("id") % 100).alias("customer"))
customers = spark.range(100).select(F.col("id").alias("customer"), (F.col("id") % 5).alias("area"))
totals = orders.groupBy("customer").agg(F.sum("id").alias("total")).join(customers, "customer")
ranked = totals.withColumn("rank", F.rank().over(Window.partitionBy("area").orderBy("total")))
ranked.write.mode("overwrite").saveAsTable("ranked")
assert len(spark.table("ranked").where("rank = 1").collect()) == 5
"""


def small_task(folder: Path, *, before_delta: bool) -> Command:
    """Returns the task's `nbp run`, in a project of its own. It checks which format it wrote."""
    bench = Bench(folder)
    log = "glob.glob('.nbp/**/_delta_log', recursive=True, include_hidden=True)"
    check = f"import glob\nassert bool({log}) != {before_delta}"
    command = bench.ours(1, bench.notebook("job", SMALL_JOB, check))
    return at_commit(command, BEFORE_DELTA) if before_delta else command
