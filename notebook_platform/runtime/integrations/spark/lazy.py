"""Provides proxies for `spark`, `sc` and `sqlContext`, which start Spark on first use."""

import sys
import warnings
from collections.abc import Callable
from typing import Any

from notebook_platform.runtime.integrations.spark.errors import SparkError
from notebook_platform.runtime.integrations.spark.presence import NOT_INSTALLED

# IPython and other inspectors ask every object for these.
_PROBES = ("__", "_ipython_", "_repr_")


def start() -> Any:
    """Returns the task's SparkSession, and starts it if it is not running."""
    try:
        from pyspark.sql import SparkSession
    except ModuleNotFoundError as error:
        if error.name != "pyspark":
            raise
        raise SparkError(NOT_INSTALLED) from None
    running = SparkSession._instantiatedSession
    if running is not None and running._sc._jsc is not None:
        return running
    return SparkSession.builder.getOrCreate()


def _sql_context() -> Any:
    session = start()
    from pyspark.sql import SQLContext

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        return SQLContext(session.sparkContext, session)


class _Lazy:
    __slots__ = ("_class_name", "_real")
    _class_name: str
    _real: Callable[[], Any]

    def __init__(self, class_name: str, real: Callable[[], Any]) -> None:
        object.__setattr__(self, "_class_name", class_name)
        object.__setattr__(self, "_real", real)

    def __getattr__(self, name: str) -> Any:
        if name.startswith(_PROBES):
            raise AttributeError(name)
        return getattr(self._real(), name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._real(), name, value)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """Returns Spark's class for `isinstance`, whose caller has already imported it."""
        module, _, name = self._class_name.rpartition(".")
        return getattr(sys.modules.get(module), name, _Lazy)

    def __dir__(self) -> list[str]:
        return dir(self.__class__)

    def __repr__(self) -> str:
        return f"<{self._class_name}, which starts on first use>"

    def __reduce_ex__(self, protocol: Any) -> Any:
        raise TypeError(
            f"{self._class_name} works only in the notebook itself. "
            "Do not use it inside a UDF or another function that runs on the executors."
        )

    def __enter__(self) -> Any:
        return self._real().__enter__()

    def __exit__(self, *error: Any) -> Any:
        return self._real().__exit__(*error)


spark: Any = _Lazy("pyspark.sql.SparkSession", start)
sc: Any = _Lazy("pyspark.SparkContext", lambda: start().sparkContext)
sqlContext: Any = _Lazy("pyspark.sql.SQLContext", _sql_context)
