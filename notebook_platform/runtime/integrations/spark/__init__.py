"""The extension that gives a task Spark. Until the task uses Spark, it only sets hooks."""

import sys
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

from notebook_platform.runtime.integrations.patches import after_import
from notebook_platform.runtime.integrations.spark.lazy import sc, spark, sqlContext
from notebook_platform.runtime.session import Session

__all__ = ["install", "sc", "spark", "sqlContext"]

# Each of these modules is changed by the function that is named for it, in the module `hooks`.
_CHANGED_MODULES = {
    "pyspark.core.context": "change_context",
    "pyspark.core.rdd": "change_rdd",
    "pyspark.sql.utils": "change_context_lookup",
    "pyspark.sql.session": "change_session",
    "pyspark.sql.catalog": "change_catalog",
    "pyspark.sql.readwriter": "change_readers_and_writers",
    "pyspark.sql.classic.dataframe": "change_data_frame",
    "pyspark.sql.functions.builtin": "change_functions",
    "pyspark.sql.streaming.query": "change_stream_queries",
    "pyspark.sql.streaming.readwriter": "change_stream_readers_and_writers",
    "pyspark.ml.util": "change_model_writers",
    "pyspark.ml.wrapper": "change_estimators",
    "delta.tables": "change_delta_tables",
}


def install(session: Session, settings: None) -> Callable[[bool], None]:
    for module, change in _CHANGED_MODULES.items():
        after_import(module, partial(_change, change))
    names = {"spark": spark, "sc": sc, "sqlContext": sqlContext}
    if session.shell is None:
        vars(sys.modules["__main__"]).update(names)
    else:
        session.shell.push(names, interactive=False)
        session.shell.register_magic_function(_sql, "cell", "sql")
    return _finish


def _change(name: str, module: Any) -> None:
    getattr(import_module(f"{__name__}.hooks"), name)(module)


def _sql(line: str, cell: str) -> None:
    """Runs the cell's statements on Spark. The last one's result is shown, and kept as `_sqldf`."""
    from notebook_platform.runtime.integrations.spark.sql_cells import run_cell

    run_cell(f"{line}\n{cell}" if line else cell)


def _finish(succeeded: bool) -> None:
    if module := sys.modules.get(f"{__name__}.driver"):
        module.driver.finish(succeeded)
