"""Copies an environment's catalog and warehouse into a scratch layer. It needs no JVM."""

from contextlib import AbstractContextManager, ExitStack
from pathlib import Path

from notebook_platform.base.lazy_copies import make_copy
from notebook_platform.runtime.integrations.spark.store import CatalogStore


def copy_catalog(spark_folder: Path) -> None:
    make_copy(spark_folder, _steady)


def _steady(spark_folder: Path) -> AbstractContextManager[object]:
    """Holds the tables as a statement that reads them all would."""
    with ExitStack() as held:
        if (spark_folder / "catalog").is_dir():
            store = CatalogStore(spark_folder / "catalog")
            keys = store.keys()
            # Delta's log shows only whole commits, so its writers need not wait.
            needed = [key for key in keys if (store.read(key) or {}).get("provider") != "delta"]
            held.enter_context(store.locked(dict.fromkeys(needed, False)))
            for key in needed:
                store.roll_back(key)
        return held.pop_all()
