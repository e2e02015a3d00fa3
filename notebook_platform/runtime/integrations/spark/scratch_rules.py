"""Refuses each write of a scratch run or a debug session that its layer would not take."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from notebook_platform.runtime.integrations.spark.catalog import SessionCatalog, key_of
from notebook_platform.runtime.integrations.spark.errors import SparkError
from notebook_platform.runtime.integrations.spark.sql_paths import FILE_SOURCES
from notebook_platform.runtime.integrations.spark.statements import Access
from notebook_platform.runtime.integrations.spark.store import Key
from notebook_platform.runtime.integrations.spark.writes.folders import Folder, address_of

_STORES_NOTHING = ("noop", "console", "memory")
_UNKNOWABLE = re.compile(r"CALL |GENERATE |(\w+ : )?BEGIN .*\b(LOCATION|OPTIONS|DIRECTORY) ")
_ONLY_IF_NEW = re.compile(r"CREATE (\w+ )+?IF NOT EXISTS ")
_NO_ROWS = re.compile(r"CREATE (EXTERNAL )?TABLE (?!.*\b(SELECT|VALUES|FROM|CLONE|TABLE) )")
_FORMAT = re.compile(r"(?:CREATE|REPLACE) (?:(?!SELECT )\S+ )*?USING (\w+) ")


def refusal(what: str, remedy: str = "Skip this write, or make it a real run") -> SparkError:
    return SparkError(
        f"A scratch run or a debug session cannot {what}, since that could change real data. "
        f"Nothing was written. {remedy}."
    )


def require_inside(settings: Mapping[str, Any], path: str, table: str = "") -> None:
    """Raises if there is a layer, and the path is outside it. The task's `location` is inside."""
    layer = settings.get("scratch")
    if layer and not Path(address_of(path)).is_relative_to(os.path.realpath(layer)):
        raise refusal(
            f"write to {table and f'{table}, which is stored in '}{path}",
            "Write to a managed table, a dbfs:/ path or a volume, or make it a real run",
        )


def require_files(source: str) -> None:
    """Raises for a format that writes to another system."""
    if source.lower().rpartition(".")[2] not in (*FILE_SOURCES, *_STORES_NOTHING):
        raise refusal(f'write in the format "{source}"')


def check_statement(
    settings: Mapping[str, Any], spark: Any, catalog: SessionCatalog, access: Access
) -> None:
    """Checks a statement whose tables are locked, and whose definitions are up to date."""
    shape = access.shape
    drops_schema = shape.startswith("DROP ") and any(
        target.kind == "database" for target in access.targets
    )
    if _UNKNOWABLE.match(shape) or (access.changes_anything and not drops_schema):
        raise refusal("run a statement that does not plainly name what it changes")
    for path in access.written_paths:
        require_inside(settings, path)
    current = spark._jsparkSession.catalog().currentDatabase().lower()
    for target in access.targets:
        key, name = key_of(target, current), ".".join(target.name)
        if key is None:
            raise refusal(f"change {name}, which is in another catalog")
        exists = catalog.definitions.exists(key)
        if (exists and _ONLY_IF_NEW.match(shape)) or (not exists and shape.startswith("DROP ")):
            continue
        if not catalog.is_built_in:
            raise refusal(f"change {name}, which is in a Hive metastore")
        if key.kind == "table":
            _check_table(settings, catalog, access, key, name)
        elif key.kind == "database" and drops_schema:
            _check_schema_drop(settings, catalog, key)
    if access.location and not access.targets:
        require_inside(settings, access.location)


def _check_table(
    settings: Mapping[str, Any], catalog: SessionCatalog, access: Access, key: Key, name: str
) -> None:
    location, is_managed = catalog.definitions.location(key)
    if access.shape.startswith("DROP ") and not is_managed:
        return
    named = _FORMAT.match(access.shape)
    source = named[1] if named else (catalog.definition(key) or {}).get("provider") or "delta"
    # Naming data that is already there writes nothing but the layer's own definition.
    if _NO_ROWS.match(access.shape):
        has_log = access.location and Folder(address_of(access.location)).last_commit()
        if has_log or (source.lower() != "delta" and (access.location or _is_other_system(source))):
            return
    require_files(source)
    for path in filter(None, (access.location, location)):
        require_inside(settings, path, name)


def _is_other_system(source: str) -> bool:
    return source.lower() not in FILE_SOURCES


def _check_schema_drop(settings: Mapping[str, Any], catalog: SessionCatalog, schema: Key) -> None:
    # Spark deletes the schema's own folder, which is where a new table would be.
    tables = (key for key in catalog.definitions.keys() if key.kind == "table")  # noqa: SIM118
    for key in {Key("table", schema.database, "_"), *tables}:
        location, is_managed = catalog.definitions.location(key)
        if key.database == schema.database and location and is_managed:
            require_inside(settings, location.removesuffix("/_"), schema.database)
