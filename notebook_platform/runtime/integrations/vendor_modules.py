"""Provides the modules from which Databricks code imports `dbutils`, `spark` and the like."""

import sys
from collections.abc import Mapping, Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

_SPARK_NAMES = ("spark", "sc", "sqlContext")
_OURS = ("databricks.sdk.runtime", "pyspark.dbutils")
_PARENTS = ("databricks", "databricks.sdk")


class VendorModules:
    """Imports our modules in place of the vendor's, which would try to sign in to a workspace."""

    def __init__(self, names: Mapping[str, Any]) -> None:
        self._names = names

    def install(self) -> None:
        others = [finder for finder in sys.meta_path if not isinstance(finder, VendorModules)]
        sys.meta_path[:] = [self, *others]
        for name in _OURS:
            sys.modules.pop(name, None)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        # An installed SDK or SQL connector keeps its own packages.
        if name in _OURS or (name in _PARENTS and not PathFinder.find_spec(name, path)):
            return ModuleSpec(name, self, is_package=name in _PARENTS)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ == "databricks.sdk.runtime":
            spark = import_module("notebook_platform.runtime.integrations.spark")
            names = {**self._names, **{name: getattr(spark, name) for name in _SPARK_NAMES}}
            vars(module).update(names, __all__=list(names))
        elif module.__name__ == "pyspark.dbutils":
            vars(module)["DBUtils"] = lambda spark=None: self._names["dbutils"]
        elif module.__name__ == "databricks.sdk":
            vars(module)["__getattr__"] = _missing_from_sdk


def _missing_from_sdk(name: str) -> Any:
    if not name[:1].isupper():
        raise AttributeError(name)
    raise ImportError(
        f"databricks.sdk.{name} needs the package databricks-sdk and a Databricks workspace. "
        "Notebook Platform provides only databricks.sdk.runtime."
    )
