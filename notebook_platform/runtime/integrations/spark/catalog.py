"""Keeps a session's catalog in step with other tasks', one statement at a time."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from notebook_platform.runtime.integrations.spark.definitions import Definitions
from notebook_platform.runtime.integrations.spark.errors import SparkError
from notebook_platform.runtime.integrations.spark.outputs import OutputTables
from notebook_platform.runtime.integrations.spark.sql_text import quote_name
from notebook_platform.runtime.integrations.spark.statements import Access, Target
from notebook_platform.runtime.integrations.spark.store import CatalogStore, Entry, Key, in_turn
from notebook_platform.runtime.integrations.spark.writes.folders import address_of, is_local

TRACKS_PARTITIONS = "spark.sql.hive.manageFilesourcePartitions"
_STALE = "stale"
Around = Callable[[Any, Access, set[Key], set[Key]], AbstractContextManager[None]]
"""Surrounds a statement inside its locks, given the tables that it reads and that it changes."""


class SessionCatalog:
    """Locks, restores and stores definitions. A Hive metastore needs only locks and outputs."""

    def __init__(self, spark: Any, folder: Path, database: str, *, is_built_in: bool) -> None:
        self.is_built_in = is_built_in
        self.store = CatalogStore(folder)
        self.definitions = Definitions(spark)
        self._outputs = OutputTables(spark, self.definitions, database, is_shared=not is_built_in)
        self._revisions: dict[Key, str | None] = {}
        """Holds the revision of each stored definition that the session has."""
        self._behind_views: dict[str, set[str]] = {}
        self._mutex = threading.RLock()
        self._thread = threading.local()

    def access(self, spark: Any, access: Access, around: Around) -> AbstractContextManager[None]:
        """Shows a statement the current state of what it names, and stores what it changes."""
        return in_turn(lambda: self._access(spark, access, around))

    @contextmanager
    def _access(self, spark: Any, access: Access, around: Around) -> Iterator[None]:
        if getattr(self._thread, "is_inside", False):
            yield
            return
        current = spark._jsparkSession.catalog().currentDatabase().lower()
        targets = {key for target in access.targets if (key := key_of(target, current))}
        whole = access.changes_anything
        with self._mutex:
            self._outputs.refuse_writes(targets)
            read, words = self._mentioned(access)
            outputs = self._outputs.mentioned(None if access.reads_anything else words)
            self._behind_views.update(dict.fromkeys(access.temporary_views, words))
        needed = (read | targets) - outputs
        locks = {key: key in targets for key in needed}
        locks |= dict.fromkeys(outputs, not self.is_built_in)
        self._thread.is_inside = True
        try:
            with self.store.locked(locks, whole=whole):
                with self._mutex:
                    for key in sorted(needed | self.store.keys() if whole else needed):
                        if key not in outputs:
                            self._pull(key)
                    self._outputs.register(outputs)
                sources = {key_of(Target("table", name), current) for name in access.sources}
                found = {key for key in sources if key and self._is_table(key)} - outputs
                changed = self._changed_tables(access, targets)
                with (
                    self._outputs.explaining(outputs, access.words),
                    around(spark, access, found, changed),
                    self._transaction(targets, access),
                    self._partitions(spark, access, current),
                ):
                    yield
        finally:
            self._thread.is_inside = False

    def connection_lock(self) -> AbstractContextManager[None]:
        """Returns the lock that keeps new sessions from racing to make a metastore's databases."""
        return self.store.locked({Key("database", "default"): True})

    def definition(self, key: Key) -> Entry | None:
        return self.store.definition(key) if self.is_built_in else self.definitions.describe(key)

    def _is_table(self, key: Key) -> bool:
        return bool(self._revisions.get(key) if self.is_built_in else self.definitions.exists(key))

    def _changed_tables(self, access: Access, targets: set[Key]) -> set[Key]:
        keys = targets | self._own_keys() if access.changes_anything else targets
        dropped = {key.database for key in targets if key.kind == "database"}
        if access.changes_anything and access.may_delete and dropped:
            keys = {key for key in keys if key.database in dropped}
        return {key for key in keys if key.kind == "table"}

    def store_untracked(self) -> None:
        """Stores what was made without going through PySpark, as Delta's own builders do."""
        if not self.is_built_in:
            return
        for key in sorted(self._own_keys() - self._revisions.keys()):
            with self.store.locked({key: True}):
                if self.store.read(key) is None and not self._outputs.is_made_here(key):
                    self._push(key)

    def _mentioned(self, access: Access) -> tuple[set[Key], set[str]]:
        """Returns the stored definitions that a statement needs, and every name it leads to."""
        known = self.store.keys() | self._revisions.keys()
        # Tables are restored only when named, so a session's start does not grow with the catalog.
        needed = {key for key in known if key.kind != "table" and self._is_behind(key)}
        words: set[str] = set()
        fresh = set(access.words)
        while fresh:
            words |= fresh
            named = {key for key in known if key.name in fresh}
            needed |= named
            behind = [self._behind_views.get(word, ()) for word in fresh]
            behind += [(self.store.read(key) or {}).get("mentions", ()) for key in named]
            fresh = {word for group in behind for word in group} - words
        return known if access.reads_anything else needed, words

    def _is_behind(self, key: Key) -> bool:
        return (self.store.read(key) or {}).get("revision") != self._revisions.get(key)

    def _pull(self, key: Key) -> None:
        if not self.is_built_in:
            return
        self.store.roll_back(key)
        entry = self.store.read(key)
        revision = entry["revision"] if entry else None
        if revision == self._revisions.get(key):
            return
        if entry is None:
            self.definitions.forget(key)
        else:
            if not self.definitions.exists(database := Key("database", key.database)):
                self.definitions.put(database, self.store.read(database) or {})
            self.definitions.put(key, entry)
        self._revisions[key] = revision

    def _push(self, key: Key) -> None:
        self._revisions[key] = self.store.write(key, self.definitions.describe(key))

    def _own_keys(self) -> set[Key]:
        return {key for key in self.definitions.keys() if not self._outputs.holds(key)}  # noqa: SIM118

    @contextmanager
    def _transaction(self, targets: set[Key], access: Access) -> Iterator[None]:
        whole = access.changes_anything
        if not self.is_built_in:
            yield
            return
        tables = sorted(key for key in targets if key.kind == "table")
        for key in tables:
            self.store.begin(key, self._data_to_protect(key, access))
        try:
            yield
        except BaseException as error:
            self._revisions.update(dict.fromkeys(tables, _STALE))
            # After an interrupt Spark may still be writing, so the table's next user rolls back.
            if isinstance(error, Exception):
                with self._mutex:
                    for key in tables:
                        self._pull(key)
                    if whole:
                        self._push_changes()
            raise
        with self._mutex:
            for key in sorted(targets):
                is_stale = self._revisions.get(key) == _STALE
                self._push(key)
                if is_stale:
                    self._revisions[key] = _STALE
            if whole:
                self._push_changes()
        for key in tables:
            self.store.commit(key)

    def _push_changes(self) -> None:
        for key in sorted(self._own_keys() | self.store.keys()):
            if not self._outputs.holds(key):
                self._push(key)

    def _data_to_protect(self, key: Key, access: Access) -> Path | None:
        # Delta has its own transactions, and others may write to an external table's folder.
        is_delta = ((self.store.read(key) or {}).get("provider") or "").lower() == "delta"
        if is_delta and not access.may_delete:
            return None
        location, is_managed = self.definitions.location(key)
        address = address_of(location) if location and is_managed else ""
        return Path(address) if is_local(address) else None

    @contextmanager
    def _partitions(self, spark: Any, access: Access, current: str) -> Iterator[None]:
        """Lists a table's partitions for the length of a statement that is about them.

        At other times Spark finds them from the folders, while the table is locked. From a list it
        would read them only once the query runs, and take a folder deleted by then for empty.
        """
        name = access.partitions_of
        key = key_of(Target("table", name), current) if name else None
        entry = self.store.read(key) if key and self.is_built_in else None
        if not key or not entry or not entry["partitionedBy"]:
            yield
            return
        drops_external = entry["type"] == "EXTERNAL" and " DROP " in access.shape
        if drops_external or " LOCATION " in access.shape:
            raise SparkError(
                "In the built-in catalog a table's partitions are its folders, so one cannot be "
                "elsewhere, or be dropped and keep its files. Move the folder, or set "
                "spark.metastore in platform.yaml."
            )
        before = spark.conf.get(TRACKS_PARTITIONS)
        spark.conf.set(TRACKS_PARTITIONS, "true")
        try:
            spark._jsparkSession.catalog().recoverPartitions(quote_name(key.database, key.name))
            yield
        finally:
            spark.conf.set(TRACKS_PARTITIONS, before)
            self._revisions[key] = _STALE


def key_of(target: Target, current: str) -> Key | None:
    """Returns a target's key, or `None` if the target is in another catalog."""
    name = target.name
    size = 1 if target.kind == "database" else 2
    if len(name) > size and name[0] == "spark_catalog":
        name = name[1:]
    if len(name) > size:
        return None
    return Key(target.kind, *(name if len(name) == size else (current, *name)))
