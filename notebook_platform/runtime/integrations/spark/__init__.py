"""Gives a task Spark. Until the task uses Spark, it only sets import hooks."""

import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

from notebook_platform.runtime.integrations.patches import after_import, apply, apply_on_import
from notebook_platform.runtime.integrations.spark.lazy import sc, spark, sqlContext
from notebook_platform.runtime.integrations.spark.presence import has_spark
from notebook_platform.runtime.session import Session

__all__ = ["install", "sc", "spark", "sqlContext"]
_NAMES = {"spark": spark, "sc": sc, "sqlContext": sqlContext}


def install(session: Session, settings: None) -> Callable[[bool], None]:
    apply_on_import("pyspark", lambda: _hooks().pyspark_patches())
    # A project's own package may be called delta, so only this module shows that it is Delta Lake.
    after_import("delta.tables", lambda module: apply(*_hooks().delta_patches()))
    # Without Spark the names stay undefined, so that code which looks for them runs as it would
    # on a laptop.
    if session.shell is None:
        vars(sys.modules["__main__"]).update(_NAMES if has_spark() else {})
        return _finish
    if has_spark():
        session.shell.push(_NAMES, interactive=False)
    else:
        _define_once_installed(session.shell)
    session.shell.register_magic_function(_sql, "cell", "sql")
    return _finish


def _define_once_installed(shell: Any) -> None:
    def define() -> None:
        if has_spark():
            shell.events.unregister("pre_execute", define)
            free = {name: value for name, value in _NAMES.items() if name not in shell.user_ns}
            shell.push(free, interactive=False)

    shell.events.register("pre_execute", define)


def _hooks() -> Any:
    return import_module(f"{__name__}.hooks")


def _sql(line: str, cell: str) -> None:
    """Runs the cell's statements on Spark. The last one's result is shown, and kept as `_sqldf`."""
    from notebook_platform.runtime.integrations.spark.sql_cells import run_cell

    run_cell(f"{line}\n{cell}" if line else cell)


def _finish(succeeded: bool) -> None:
    if module := sys.modules.get(f"{__name__}.driver"):
        module.driver.finish(succeeded)
