"""Names the data that a project writes, and that is outside it and so not in its backup."""

import os
from collections.abc import Collection, Iterator
from pathlib import Path
from urllib.parse import urlsplit

from notebook_platform.outputs.environments import ActiveEnvironment
from notebook_platform.tables.catalog import TableCatalog


def outside_data(environment: ActiveEnvironment, copied: Collection[str]) -> Iterator[str]:
    """Yields a phrase for each such thing in an environment, given the folders that are copied."""
    platform, catalog = environment.project.platform, TableCatalog(environment)
    suffix = f' of the environment "{environment.name}"' if platform.environments else ""
    inherited = None if platform.environments else os.environ.get("MLFLOW_TRACKING_URI")
    if address := environment.settings.mlflow_url or inherited:
        yield f"The MLflow store{suffix}, at {without_login(address)}"
    if platform.spark.metastore:
        yield "The Hive metastore that spark.metastore names, and its tables outside the project"
    if "spark.sql.warehouse.dir" in platform.spark.conf:
        yield "The warehouse that spark.sql.warehouse.dir names, unless it is in the project"
    for table in catalog.tables():
        if table.format != "view" and not (table.folder and is_inside(table.folder, copied)):
            place = f", at {without_login(table.address)}" if table.address else ""
            yield f"The rows of the table {table.name}{suffix}{place}"


def is_inside(path: str | Path, folders: Collection[str]) -> bool:
    real = Path(os.path.realpath(path))
    return any(real.is_relative_to(folder) for folder in folders)


def without_login(address: str) -> str:
    """Returns an address without the parts that can hold a password."""
    host = urlsplit(address).netloc
    return address.replace(host, host.rpartition("@")[2], 1).partition("?")[0]
