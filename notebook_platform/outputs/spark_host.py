"""Gives a kernel's Spark the project's settings and the managed outputs' files."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from notebook_platform.base.errors import NbpError
from notebook_platform.base.lazy_copies import make_copy, stand_in_for
from notebook_platform.outputs import tabular
from notebook_platform.outputs.errors import output_error
from notebook_platform.outputs.reader import Table, Tables
from notebook_platform.outputs.sql_text import identifier
from notebook_platform.outputs.storage import cached_folder
from notebook_platform.registry.project import Project
from notebook_platform.runtime.integrations.spark.scratch_copy import copy_catalog
from notebook_platform.runtime.session import HostError

# DuckDB's types that Spark cannot read from Parquet, or not exactly.
_NEAREST_TYPES = {
    "TIMESTAMP_NS": "TIMESTAMP",
    "TIMESTAMPTZ_NS": "TIMESTAMPTZ",
    "TIME": "VARCHAR",
    "TIME_NS": "VARCHAR",
    "TIME WITH TIME ZONE": "VARCHAR",
    "INTERVAL": "VARCHAR",
    "UUID": "VARCHAR",
    "HUGEINT": "DECIMAL(38, 0)",
}


@dataclass(frozen=True)
class SparkHost:
    tables: Tables

    def settings(
        self, name: str, task_conf: Mapping[str, str], compute: Mapping[str, str]
    ) -> dict[str, Any]:
        environment = self.tables.catalog.environment
        project, spark = environment.project, environment.project.platform.spark
        conf = {key: value.reveal(project.root) for key, value in spark.conf.items()}
        metastore = None
        if store := spark.metastore:
            jar = project.resolve(store.jar) if store.jar else None
            if jar and not jar.is_file():
                raise NbpError(f"{jar} does not exist. Correct spark.metastore in platform.yaml.")
            metastore = {
                "url": store.url,
                "user": store.user,
                "password": store.password and store.password.reveal(project.root),
                "jar": jar and str(jar),
                "state": str(project.state / "spark" / "schemas"),
            }
        make_copy(environment.files_root)
        if not metastore:
            copy_catalog(environment.spark_folder)
        return {
            "name": name,
            # A scratch run changes nothing in a metastore, and takes turns with the real runs.
            "folder": str(stand_in_for(environment.spark_folder)),
            "scratch": environment.scratch and str(environment.scratch),
            "database": environment.database.lower(),
            "default_catalog": project.platform.default_catalog,
            "schemas": list(project.platform.schemas),
            "conf": conf | dict(task_conf),
            "compute": dict(compute),
            "secret_keys": [key for key, value in spark.conf.items() if value.value is None],
            "metastore": metastore,
            "delta_jars": delta_jars(project),
        }

    def output(self, name: str, convert: bool) -> dict[str, Any] | None:
        """Returns an output's Parquet folder and partition columns, or `None` if it is no table."""
        table = self.tables.get(name)
        if table is None or not table.is_table:
            return None
        platform = self.tables.catalog.environment.project.platform
        key = table.name.lower()
        if platform.spark.metastore and self.tables.versions_read[key].is_scratch:
            raise output_error(
                "A scratch version of an output cannot be a table in a Hive metastore, where "
                f"everyone would see it. List it under inputs:, and read the folder input_{key}."
            )
        if convert or not _is_plain_parquet(table):
            return {"folder": str(_as_parquet(table)), "partitions": {}}
        return {"folder": str(table.rows.folder), "partitions": dict(table.rows.partitions)}


def delta_jars(project: Project) -> str | None:
    """Returns the mirror's URL or the folder's whole path, if the project names either."""
    named = project.platform.spark.delta_jars
    source = named and named.reveal(project.root)
    if not source or source.startswith(("http://", "https://")):
        return source or None
    if "://" in source:
        raise NbpError(
            "spark.delta_jars in platform.yaml is neither a mirror nor a folder. "
            "Give an address that starts with https:// or http://, or a plain path."
        )
    return str(project.resolve(source))


def make_archive(*recipe: Any) -> None:
    """Starts to make the archive of classes from which later JVMs start."""
    from notebook_platform.runtime.integrations.spark.jvm import archive

    archive.make_later(*recipe)


def interactive_handlers(tables: Callable[[], Tables]) -> dict[str, Callable[..., Any]]:
    """Returns Spark's handlers for a notebook in Jupyter. Each session reads outputs afresh."""

    @cache
    def host() -> SparkHost:
        return SparkHost(tables())

    def settings() -> dict[str, Any]:
        host.cache_clear()
        return host().settings("Interactive notebook", {}, {})

    def output(name: str, convert: bool) -> dict[str, Any] | None:
        try:
            return host().output(name, convert)
        except NbpError as error:
            # This is how a task's kernel gets a refusal from its step.
            raise HostError(str(error)) from None

    return {
        "spark_settings": settings,
        "spark_archive": make_archive,
        "spark_output_names": lambda: host().tables.names(),
        "spark_output": output,
    }


def _is_plain_parquet(table: Table) -> bool:
    """Returns whether Spark would read exactly these files. It silently skips some layouts."""
    depth = len(table.rows.partitions)
    return all(name.endswith(".parquet") and name.count("/") == depth for name in table.rows.data)


def _as_parquet(table: Table) -> Path:
    """Returns a cached Parquet copy, read as SQL tasks read it, so that both see the same rows."""
    import duckdb

    def convert(draft: Path) -> None:
        with tabular.connect() as connection:
            rows = connection.sql(table.query)
            kinds = zip(map(identifier, rows.columns), map(str, rows.types), strict=True)
            columns = (
                f"{name}::{_NEAREST_TYPES[kind]} AS {name}" if kind in _NEAREST_TYPES else name
                for name, kind in kinds
            )
            rows.project(", ".join(columns)).write_parquet(str(draft / "data.parquet"))

    try:
        view = table.rows.folder
        return cached_folder(view.with_name(f"{view.name}-parquet"), convert)
    except duckdb.Error as error:
        raise output_error(str(error).partition("\n")[0]) from None
