"""Finds the built-in catalog's tables by their names, from the definitions that Spark stored."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote, urlsplit

from notebook_platform.base.errors import NbpError, suggest
from notebook_platform.base.lazy_copies import stand_in_for
from notebook_platform.outputs.environments import ActiveEnvironment
from notebook_platform.runtime.integrations.spark.schema_names import SchemaNames
from notebook_platform.runtime.integrations.spark.store import CatalogStore, Entry, Key

IN_METASTORE = (
    "The catalog's tables are in a Hive metastore (spark.metastore in platform.yaml), which only "
    "Spark can read. Use a notebook, or a SQL task with dialect: databricks."
)
_ON_SPARK = "Read it in a notebook, or in a SQL task with dialect: databricks."


class UnreadableTable(NbpError):
    """A table or a column that only Spark can read."""

    def __init__(self, name: str, cause: str) -> None:
        super().__init__(f"{name} cannot be read without Spark: {cause.rstrip('.')}. {_ON_SPARK}")


@dataclass(frozen=True)
class StoredTable:
    """A table or a view, as it was defined when it was looked up."""

    name: str
    key: Key
    entry: Entry
    address: str | None
    folder: Path | None
    """The table's folder, if it is on this machine."""

    @property
    def format(self) -> str:
        """`view`, or the provider, such as `delta` or `parquet`."""
        return "view" if self.entry["type"] == "VIEW" else str(self.entry["provider"]).lower()

    def local_folder(self) -> Path:
        if self.folder is None:
            place = f"its files are at {self.address}, and not on local disk or dbfs:/"
            raise UnreadableTable(self.name, place)
        return self.folder


class TableCatalog:
    """An environment's tables. Looking at them makes no file, and takes no lock."""

    def __init__(self, environment: ActiveEnvironment) -> None:
        self.environment = environment
        self._platform = environment.project.platform
        self._folder = stand_in_for(environment.spark_folder)
        self._schemas = SchemaNames(self._folder, self._platform.default_catalog)

    @property
    def is_built_in(self) -> bool:
        return self._platform.spark.metastore is None

    def require_built_in(self) -> None:
        if not self.is_built_in:
            raise NbpError(IN_METASTORE)

    @cached_property
    def _store(self) -> CatalogStore | None:
        is_there = self.is_built_in and (self._folder / "catalog").is_dir()
        return CatalogStore(self._folder / "catalog") if is_there else None

    def keys(self) -> set[Key]:
        return {key for key in self._store.keys() if key.kind == "table"} if self._store else set()  # noqa: SIM118

    def key_of(self, parts: Sequence[str]) -> Key:
        """Returns what a name of one, two or three parts means to a new Spark session."""
        catalog = parts[0] if len(parts) == 3 else None
        schema = parts[-2] if len(parts) > 1 else self._schemas.home(self.environment.database)[1]
        return Key("table", self._schemas.stored(catalog, schema), parts[-1].lower())

    def name_of(self, key: Key) -> str:
        return self._schemas.table_name(key.database, key.name)

    def find(self, key: Key) -> StoredTable | None:
        entry = self._store.read(key) if self._store else None
        if entry is None:
            return None
        address = None if entry["type"] == "VIEW" else self._address(key, entry)
        folder = self._local(address) if address else None
        return StoredTable(self.name_of(key), key, entry, address, folder)

    def tables(self) -> list[StoredTable]:
        return sorted(filter(None, map(self.find, self.keys())), key=lambda table: table.name)

    def alike(self, last_part: str) -> list[str]:
        """Returns the whole names of the tables whose own name is nearest to this one."""
        keys = self.keys()
        nearest = get_close_matches(last_part, {key.name for key in keys}, n=1)
        return sorted(self.name_of(key) for key in keys if key.name in nearest)

    def missing(self, key: Key) -> NbpError:
        """Returns the error for a table that is not there."""
        name, alike = self.name_of(key), self.alike(key.name)
        hint = suggest(name, alike) if alike else "`nbp tables` lists the tables."
        place = f'the environment "{self.environment.name}"'
        return NbpError(f"There is no table {name} in {place}. {hint}")

    @contextmanager
    def settled(self, key: Key) -> Iterator[StoredTable]:
        """Yields a table that no write is halfway through, and keeps it so meanwhile."""
        table = self.find(key)
        # Delta's log shows only whole commits, so its readers need not wait for a writer.
        if table and table.format == "delta":
            yield table
            return
        if self._store is None or key not in self.keys():
            raise self.missing(key)
        with self._store.locked({key: False}):
            self._store.roll_back(key)
            if (table := self.find(key)) is None:
                raise self.missing(key)
            yield table

    def spark_property(self, name: str) -> str | None:
        given = self._platform.spark.conf.get(name)
        return given.reveal(self.environment.project.root) if given else None

    def _address(self, key: Key, entry: Entry) -> str | None:
        if entry["location"] or entry["type"] != "MANAGED":
            # A bucket's address can hold its key.
            return entry["location"] and unquote(re.sub(r"//[^/]*:[^/]*@", "//", entry["location"]))
        root = self.spark_property("spark.sql.warehouse.dir") or f"file:{self._folder}/warehouse"
        database = "" if key.database == "default" else f"/{key.database}.db"
        return f"{root.rstrip('/')}{database}/{key.name}"

    def _local(self, address: str) -> Path | None:
        scheme = urlsplit(address).scheme
        path = address.removeprefix(f"{scheme}:")
        if scheme == "dbfs":
            return stand_in_for(self.environment.files_root) / path.lstrip("/")
        if scheme in ("file", ""):
            return self.environment.project.root / re.sub("^/+", "/", path)
        return None
