"""Starts a task's Spark driver on first use, and stops it when the task ends."""

import logging
import math
import os
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from notebook_platform.runtime.integrations.spark import delta, metastore, paths, properties
from notebook_platform.runtime.integrations.spark.catalog import SessionCatalog
from notebook_platform.runtime.integrations.spark.jvm import jars, start
from notebook_platform.runtime.integrations.spark.schema_names import SchemaNames
from notebook_platform.runtime.integrations.spark.sql_text import quote_name
from notebook_platform.runtime.integrations.spark.statements import Access
from notebook_platform.runtime.integrations.spark.writes.watch import TableWatch
from notebook_platform.runtime.session import current
from notebook_platform.runtime.startup import OWN_PACKAGES


def _quiet_error_logs() -> None:
    """Stops PySpark from logging each error as it is made, with the JVM's stack."""
    from pyspark.logger import PySparkLogger

    # Many are caught, such as that of a look for a table. One that is not shows the same message.
    for name in ("SQLQueryContextLogger", "DataFrameQueryContextLogger"):
        PySparkLogger.getLogger(name).setLevel(logging.CRITICAL)


class Driver:
    schemas: SchemaNames
    """Where each schema is stored. It is set before `catalog` is."""
    watch: TableWatch

    def __init__(self) -> None:
        self.settings: dict[str, Any] = {}
        self.properties: dict[str, str] = {}
        self.catalog: SessionCatalog | None = None
        self.unwatched_streams: list[Any] = []
        """The notebook has not asked how these streaming queries ended."""
        self._spark: Any = None
        self._mutex = threading.RLock()

    def launch(self, own: Mapping[str, str]) -> Any:
        """Starts the JVM, and returns the SparkConf for a context in it."""
        from pyspark import SparkConf

        _quiet_error_logs()
        session, java, home = current(), start.java(), start.spark_home()
        settings = self.settings = session.call("spark_settings")
        session.files_root.mkdir(parents=True, exist_ok=True)
        importable = filter(None, [*session.import_folders, os.environ.get(OWN_PACKAGES)])
        given = {
            "spark.app.name": settings["name"],
            "spark.executorEnv.PYTHONPATH": os.pathsep.join(importable),
            **properties.dbfs_properties(session.files_root),
            **paths.default_file_system(),
        }
        if session.scratch:
            # The task's own folder is deleted even if the JVM is killed with its shuffle files.
            given["spark.driver.defaultJavaOptions"] = f'"-Djava.io.tmpdir={session.scratch}"'
        if settings["metastore"]:
            metastore.ensure_schema(settings["metastore"], java, home)
            given |= metastore.metastore_properties(settings["metastore"])
        layered = settings | {"conf": properties.add(given, settings["conf"])}
        self.properties = properties.combine(layered, delta.without_packages(own))
        delta_jars = []
        if not delta.has_own_jars(self.properties, home):
            report = partial(print, file=sys.stderr, flush=True)
            delta_jars = jars.provide(jars.needed(), settings["delta_jars"], home, report)
        # The task's own interpreter, which has what %pip installed, exists only on this machine.
        is_local = self.properties["spark.master"].startswith("local")
        python = sys.executable if is_local else session.shared_python
        os.environ["PYSPARK_PYTHON"] = self.properties.get("spark.pyspark.python", python)
        if self.properties.get("spark.driver.bindAddress") == "127.0.0.1":
            os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
        public = properties.for_command_line(settings, self.properties)
        start.start(public, delta_jars, (settings["metastore"] or {}).get("jar"))
        # spark-submit has by now expanded some of them, such as spark.jars.
        conf = SparkConf()
        expanded = ("spark.jars", "spark.files", "spark.submit.pyFiles")
        for key, value in self.properties.items():
            if not (key in expanded and conf.contains(key)):
                conf.set(key, value)
        # Delta comes last, so that it adds to the extensions and jars of spark-defaults.conf.
        launched = dict(conf.getAll())
        return conf.setAll(list(delta.with_delta(launched, delta_jars).items() - launched.items()))

    def await_executors(self, context: Any) -> None:
        """Waits for the task's executors, and fails the task if they do not come in time."""
        # Spark itself waits for ever, and says nothing, when the cluster has no room for them.
        if not self.settings.get("executors"):
            return
        wanted, patience = self.settings["executors"]
        deadline = time.monotonic() + (patience or math.inf)
        while (registered := context._jsc.sc().getExecutorIds().size()) < wanted:
            if time.monotonic() > deadline or context._jsc.sc().isStopped():
                try:
                    current().call("spark_missing_executors", registered)
                finally:
                    context.stop()
            time.sleep(0.2)

    def attach(self, spark: Any) -> None:
        """Gives the first session of a context its catalog and its current database."""
        with self._mutex:
            if self._spark is not None and self._spark._sc is spark._sc:
                return
            self._spark, self.catalog = spark, None
            folder = Path(self.settings["folder"])
            self.schemas = SchemaNames(folder, self.settings["default_catalog"])
            database = self.settings["database"]
            is_built_in = self.properties.get(properties.IMPLEMENTATION) != "hive"
            catalog = SessionCatalog(
                spark,
                folder / ("catalog" if is_built_in else "metastore"),
                database,
                is_built_in=is_built_in,
            )
            with catalog.connection_lock():
                spark._jsparkSession.sql(f"CREATE DATABASE IF NOT EXISTS {quote_name(database)}")
            spark._jsparkSession.catalog().setCurrentDatabase(quote_name(database))
            self.watch = TableWatch(spark, catalog, self.schemas, self.settings)
            # What a called notebook writes is the task's own.
            current().before_call = self.watch.snapshots.release
            self.catalog = catalog

    @contextmanager
    def using(self, spark: Any, access: Access) -> Iterator[None]:
        if self.catalog is None:
            yield
            return
        with self.catalog.access(spark, access, self.watch.around):
            yield

    def finish(self, succeeded: bool) -> None:
        spark = self._spark
        if spark is None or spark._sc._jsc is None:
            return
        try:
            if succeeded:
                # Otherwise a stream would be cut short, or its failure lost, in a green task.
                for query in (*self.unwatched_streams, *spark.streams.active):
                    query.awaitTermination()
                if self.catalog:
                    self.catalog.store_untracked()
        finally:
            # A cluster gets its executors back at once. The JVM may be what failed the task.
            with suppress(Exception):
                spark.stop()


driver = Driver()
