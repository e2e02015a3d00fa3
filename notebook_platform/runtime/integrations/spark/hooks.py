"""Gathers the patches of PySpark and Delta. Of two on one method, the later one is called first."""

from notebook_platform.runtime.integrations.patches import Patch
from notebook_platform.runtime.integrations.spark import (
    access_hooks,
    delta_table_hooks,
    format_hooks,
    name_hooks,
    option_hooks,
    path_hooks,
    scratch_hooks,
    session_hooks,
    show_create,
)
from notebook_platform.runtime.integrations.spark.auto_loader import hooks as auto_loader_hooks
from notebook_platform.runtime.integrations.spark.databricks_sql import hooks as databricks_hooks


def pyspark_patches() -> list[Patch]:
    return [
        *session_hooks.patches(),
        *show_create.patches(),
        # The checks see stored names and whole paths, and run while the table is locked.
        *option_hooks.patches(),
        *format_hooks.patches(),
        *scratch_hooks.patches(),
        *access_hooks.patches(),
        *path_hooks.patches(),
        *name_hooks.patches(),
        *databricks_hooks.patches(),
        *auto_loader_hooks.patches(),
    ]


def delta_patches() -> list[Patch]:
    return [
        *delta_table_hooks.patches(),
        *path_hooks.delta_patches(),
        *name_hooks.delta_patches(),
        *databricks_hooks.delta_patches(),
    ]
