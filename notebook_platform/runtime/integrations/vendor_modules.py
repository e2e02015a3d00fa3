"""Provides the modules from which Databricks code imports `dbutils`, `spark` and the like."""

import sys
from collections.abc import Mapping, Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from notebook_platform.runtime.integrations.patches import after_import
from notebook_platform.runtime.integrations.spark.presence import NOT_INSTALLED, has_spark

REPLACED_PACKAGES = ("databricks-connect", "databricks-dlt")
"""These are never installed: one would overwrite PySpark, and the other's tables do nothing."""
_OURS = (
    "databricks.connect",
    "databricks.connect.session",
    "databricks.sdk.runtime",
    "databricks.sql",
    "pyspark.dbutils",
)
_UNLESS_INSTALLED = (
    "databricks",
    "databricks.sdk",
    "databricks.sdk.config",
    "databricks.sdk.core",
    "databricks.sdk.dbutils",
)
PROVIDED_MODULES = (*_OURS, *_UNLESS_INSTALLED)


class VendorModules:
    """Imports our modules in place of the vendor's, which would try to sign in to a workspace."""

    def __init__(self, names: Mapping[str, Any]) -> None:
        self._names = names

    def install(self) -> None:
        others = [finder for finder in sys.meta_path if not isinstance(finder, VendorModules)]
        sys.meta_path[:] = [self, *others]
        for name in _OURS:
            sys.modules.pop(name, None)
        # An installed SDK keeps its data classes and errors, and loses only its clients.
        after_import("databricks.sdk", lambda sdk: _stand_ins().disconnect(sdk, self._names))

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name == "databricks.connect" and not has_spark():
            # Code tries this import to learn whether it can have a session.
            raise ModuleNotFoundError(NOT_INSTALLED, name=name)
        if name in _OURS or (name in _UNLESS_INSTALLED and not PathFinder.find_spec(name, path)):
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        members = _stand_ins().members_of(module.__name__, self._names)
        vars(module).update(members, __all__=[name for name in members if name[0] != "_"])
        if module.__name__ == "databricks.sdk.runtime":
            vars(module).update(_stand_ins().NO_CREDENTIALS)


def udf(*arguments: Any, **options: Any) -> Any:
    """Calls `pyspark.sql.functions.udf`, which a Databricks notebook has with no import."""
    return import_module("pyspark.sql.functions").udf(*arguments, **options)


def _stand_ins() -> Any:
    return import_module("notebook_platform.runtime.integrations.workspace")
