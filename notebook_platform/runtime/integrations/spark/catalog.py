"""Keeps a session's catalog in step with other tasks', one statement at a time."""

import re
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from notebook_platform.runtime.integrations.spark.definitions import Definitions
from notebook_platform.runtime.integrations.spark.errors import SparkError
from notebook_platform.runtime.integrations.spark.outputs import OutputTables
from notebook_platform.runtime.integrations.spark.sql_text import quote_name
from notebook_platform.runtime.integrations.spark.statements import Access, Target
from notebook_platform.runtime.integrations.spark.store import CatalogStore, Key

TRACKS_PARTITIONS = "spark.sql.hive.manageFilesourcePartitions"
_STALE = "stale"


class SessionCatalog:
    """Locks, restores and stores definitions. A Hive metastore needs only locks and outputs."""

    def __init__(self, spark: Any, folder: Path, database: str, *, is_built_in: bool) -> None:
        self.is_built_in = is_built_in
        self._store = CatalogStore(folder)
        self._definitions = Definitions(spark)
        self._outputs = OutputTables(spark, self._definitions, database, is_shared=not is_built_in)
        self._revisions: dict[Key, str | None] = {}
        """Holds the revision of each stored definition that the session has."""
        self._behind_views: dict[str, set[str]] = {}
        self._mutex = threading.RLock()
        self._thread = threading.local()

    @contextmanager
    def access(self, spark: Any, access: Access) -> Iterator[None]:
        """Shows a statement the current state of what it names, and stores what it changes."""
        if getattr(self._thread, "is_inside", False):
            yield
            return
        current = spark._jsparkSession.catalog().currentDatabase().lower()
        targets = {key for target in access.targets if (key := _key(target, current))}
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
            with self._store.locked(locks, whole=whole):
                with self._mutex:
                    for key in sorted(needed | self._store.keys() if whole else needed):
                        if key not in outputs:
                            self._pull(key)
                    self._outputs.register(outputs)
                with (
                    self._outputs.explaining(outputs, access.words),
                    self._transaction(targets, whole),
                    self._partitions(spark, access, current),
                ):
                    yield
        finally:
            self._thread.is_inside = False

    def connection_lock(self) -> AbstractContextManager[None]:
        """Returns the lock that keeps new sessions from racing to make a metastore's databases."""
        return self._store.locked({Key("database", "default"): True})

    def store_untracked(self) -> None:
        """Stores what was made without going through PySpark, as Delta's own builders do."""
        if not self.is_built_in:
            return
        for key in sorted(self._own_keys() - self._revisions.keys()):
            with self._store.locked({key: True}):
                if self._store.read(key) is None and not self._outputs.is_made_here(key):
                    self._push(key)

    def _mentioned(self, access: Access) -> tuple[set[Key], set[str]]:
        """Returns the stored definitions that a statement needs, and every name it leads to."""
        known = self._store.keys() | self._revisions.keys()
        # Tables are restored only when named, so a session's start does not grow with the catalog.
        needed = {key for key in known if key.kind != "table" and self._is_behind(key)}
        words: set[str] = set()
        fresh = set(access.words)
        while fresh:
            words |= fresh
            named = {key for key in known if key.name in fresh}
            needed |= named
            behind = [self._behind_views.get(word, ()) for word in fresh]
            behind += [(self._store.read(key) or {}).get("mentions", ()) for key in named]
            fresh = {word for group in behind for word in group} - words
        return known if access.reads_anything else needed, words

    def _is_behind(self, key: Key) -> bool:
        return (self._store.read(key) or {}).get("revision") != self._revisions.get(key)

    def _pull(self, key: Key) -> None:
        if not self.is_built_in:
            return
        self._store.roll_back(key)
        entry = self._store.read(key)
        revision = entry["revision"] if entry else None
        if revision == self._revisions.get(key):
            return
        if entry is None:
            self._definitions.forget(key)
        else:
            if not self._definitions.exists(database := Key("database", key.database)):
                self._definitions.put(database, self._store.read(database) or {})
            self._definitions.put(key, entry)
        self._revisions[key] = revision

    def _push(self, key: Key) -> None:
        self._revisions[key] = self._store.write(key, self._definitions.describe(key))

    def _own_keys(self) -> set[Key]:
        return {key for key in self._definitions.keys() if not self._outputs.holds(key)}  # noqa: SIM118

    @contextmanager
    def _transaction(self, targets: set[Key], whole: bool) -> Iterator[None]:
        if not self.is_built_in:
            yield
            return
        tables = sorted(key for key in targets if key.kind == "table")
        for key in tables:
            self._store.begin(key, self._data_to_protect(key))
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
            self._store.commit(key)

    def _push_changes(self) -> None:
        for key in sorted(self._own_keys() | self._store.keys()):
            if not self._outputs.holds(key):
                self._push(key)

    def _data_to_protect(self, key: Key) -> Path | None:
        entry = self._store.read(key) or {"type": "MANAGED", "provider": ""}
        # Others may write to an external table's folder, and Delta has its own transactions.
        if entry["type"] != "MANAGED" or (entry["provider"] or "").lower() == "delta":
            return None
        return self._definitions.managed_folder(key) if re.fullmatch(r"\w+", key.name) else None

    @contextmanager
    def _partitions(self, spark: Any, access: Access, current: str) -> Iterator[None]:
        """Lists a table's partitions for the length of a statement that is about them.

        At other times Spark finds them from the folders, while the table is locked. From a list it
        would read them only once the query runs, and take a folder deleted by then for empty.
        """
        name = access.partitions_of
        key = _key(Target("table", name), current) if name else None
        entry = self._store.read(key) if key and self.is_built_in else None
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


def _key(target: Target, current: str) -> Key | None:
    """Returns a target's key, or `None` if the target is in another catalog."""
    name = target.name
    size = 1 if target.kind == "database" else 2
    if len(name) > size and name[0] == "spark_catalog":
        name = name[1:]
    if len(name) > size:
        return None
    return Key(target.kind, *(name if len(name) == size else (current, *name)))
