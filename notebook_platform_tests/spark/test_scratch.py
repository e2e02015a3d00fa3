"""A scratch run's Spark beside the real data, which the shared session has written."""

import hashlib

import pytest

from notebook_platform_tests.spark.sessions import QUICK_JVM

pytestmark = pytest.mark.service

REAL = """
    spark.sql("CREATE SCHEMA kept")
    spark.range(2).write.saveAsTable("kept.managed")
    spark.range(2).write.format("parquet").saveAsTable("kept.plain")
    spark.range(2).write.save("dbfs:/kept/by_path")
    spark.range(2).write.saveAsTable("kept.far", path=f"file:{far}/delta")
    spark.range(2).write.saveAsTable("kept.far_plain", "parquet", path=f"file:{far}/plain")
    spark.sql(f"CREATE SCHEMA kept_far LOCATION 'file:{far}/schema'")
    None
"""
TASK = """
    from delta.tables import DeltaTable

    rows, sql, new = spark.range(1), spark.sql, f"file:{far}/new"
    rows.write.mode("append").saveAsTable("kept.managed")
    sql("INSERT OVERWRITE kept.plain VALUES (7)")
    rows.write.mode("append").save("dbfs:/kept/by_path")
    rows.write.parquet(location)
    sql(f"CREATE TABLE kept.named USING delta LOCATION 'file:{far}/delta'")
    sql("CREATE TABLE IF NOT EXISTS kept.far (id BIGINT)")
    names = ("kept.managed", "kept.plain", "delta.`dbfs:/kept/by_path`", "kept.named")
    dbutils.jobs.taskValues.set("counts", [spark.table(name).count() for name in names])
    sql("DROP TABLE kept.managed")
    sql("DROP TABLE kept.named")
    spark.table("kept.far").createTempView("of_delta")
    spark.read.parquet(f"file:{far}/plain").createTempView("of_files")
    stream = spark.readStream.format("rate").load().writeStream.trigger(availableNow=True)
    loader = spark.readStream.format("cloudFiles").option("cloudFiles.format", "parquet")
    writes = [
        'rows.write.mode("append").saveAsTable("kept.far")',
        'rows.write.insertInto("kept.far_plain")',
        'rows.write.insertInto("of_files")',
        'rows.write.saveAsTable("kept.other", path=new)',
        'rows.writeTo("kept.other").tableProperty("location", new).create()',
        'rows.write.saveAsTable("kept_far.other")',
        'rows.write.save(new)',
        'rows.write.csv(new)',
        'rows.write.format("json").option("PATH", new).save()',
        'rows.write.parquet("/Workspace/new")',
        'rows.write.format("jdbc").save()',
        'rows.write.jdbc("jdbc:derby:memory:none", "t")',
        'rows.rdd.saveAsTextFile(new)',
        'rows.mergeInto("of_delta", rows.id > 5).whenMatched().delete().merge()',
        'DeltaTable.forPath(spark, f"file:{far}/delta").delete()',
        'DeltaTable.forName(spark, "kept.far").vacuum()',
        'DeltaTable.create(spark).location(new).addColumn("id", "INT").execute()',
        'stream.format("parquet").start("dbfs:/kept/sink", checkpointLocation=new)',
        'spark.readStream.option("cleanSource", "delete").text(f"file:{far}/plain")',
        'loader.option("cloudFiles.schemaLocation", new).load(f"file:{far}/plain")',
        *(f"sql({statement!r})" for statement in [
            "DELETE FROM kept.far",
            "DELETE FROM of_delta",
            "WITH one AS (SELECT 1L) INSERT INTO of_files TABLE one",
            "ALTER TABLE kept.far ADD COLUMN more INT",
            f"UPDATE delta.`file:{far}/delta` SET id = 9",
            f"CREATE TABLE kept.other (id INT) LOCATION '{new}'",
            f"CREATE TABLE kept.other USING parquet OPTIONS (path '{new}') AS SELECT 1 AS id",
            "CREATE TABLE kept.other USING jdbc AS SELECT 1 AS id",
            f"INSERT OVERWRITE DIRECTORY '{new}' USING csv SELECT 1",
            f"INSERT OVERWRITE DIRECTORY USING csv OPTIONS (path '{new}') SELECT 1",
            f"COPY INTO kept.far FROM 'file:{far}/plain' FILEFORMAT = PARQUET",
            "EXECUTE IMMEDIATE 'DELETE FROM kept.far'",
            "DROP SCHEMA kept_far CASCADE",
        ]),
    ]
    not_refused = {}
    for write in writes:
        try:
            exec(write)
            not_refused[write] = "it ran"
        except Exception as error:
            if "A scratch run or a debug session cannot" not in str(error):
                not_refused[write] = str(error)[:300]
    dbutils.jobs.taskValues.set("not_refused", not_refused)
"""


def contents(*folders):
    paths = (path for folder in folders for path in (folder, *folder.rglob("*")))
    return {path: path.is_dir() or hashlib.sha256(path.read_bytes()).digest() for path in paths}


def test_a_write_goes_to_the_layer_or_is_refused(one, spark_project, tmp_path):
    far, state = tmp_path.resolve() / "far", spark_project.root / ".nbp"
    one.run(f"far = {str(far)!r}")
    one.run(REAL)
    spark_project.notebook("kept.ipynb", f"far = {str(far)!r}", TASK)
    spark_project.workflow("kept", "tasks: [{name: a, notebook: kept.ipynb, outputs: [{name: K}]}]")
    real = far, state / "files/kept", state / "spark/warehouse/kept.db"
    before = contents(*real, state / "spark/catalog/definitions")

    run = spark_project.json("run", "kept", "--scratch", env=QUICK_JVM)

    assert run["tasks"]["a"]["values"] == {"counts": [3, 1, 3, 2], "not_refused": {}}
    assert contents(*real, state / "spark/catalog/definitions") == before
    assert not (spark_project.root / "new").exists()
    one.run('spark.sql("DROP SCHEMA kept CASCADE"); spark.sql("DROP SCHEMA kept_far"); None')
