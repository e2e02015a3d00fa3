"""Surrounds each statement with its folders' locks, its journal and the report of its tables."""

import re
import threading
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from notebook_platform.runtime.integrations.spark import paths, scratch_rules
from notebook_platform.runtime.integrations.spark.catalog import SessionCatalog
from notebook_platform.runtime.integrations.spark.schema_names import SchemaNames
from notebook_platform.runtime.integrations.spark.statements import Access
from notebook_platform.runtime.integrations.spark.store import Entry, Key
from notebook_platform.runtime.integrations.spark.writes.folders import (
    Folder,
    address_of,
    shown_address,
)
from notebook_platform.runtime.integrations.spark.writes.journal import Journal, State, Write
from notebook_platform.runtime.integrations.spark.writes.snapshots import Snapshots
from notebook_platform.runtime.session import current

_DEFINES_ONLY = re.compile(
    r"(DROP|ALTER|COMMENT|ANALYZE|REPAIR|MSCK) |CREATE (?!.*\b(SELECT|VALUES|FROM|CLONE) )"
)


class TableWatch:
    def __init__(
        self, spark: Any, catalog: SessionCatalog, schemas: SchemaNames, settings: dict[str, Any]
    ) -> None:
        self.snapshots = Snapshots(spark)
        self._thread = threading.local()
        """Has the `addresses` that a thread's statement writes."""
        self._batches: dict[threading.Thread, list[Write]] = {}
        """Has the writes of each `foreachBatch` function that is running."""
        self._catalog, self._schemas, self._settings = catalog, schemas, settings
        self._journal = None
        if settings.get("journal"):
            self._journal = Journal(Path(settings["journal"]), Path(settings["folder"]).parent)
        self._stream_sources: dict[str, str] = {}
        self._reported: set[tuple[str, str]] = set()
        self._turns: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._locks: dict[str, ExitStack] = {}
        self._holders: Counter[str] = Counter()
        self._mutex = threading.Lock()

    @contextmanager
    def around(
        self, spark: Any, access: Access, read: set[Key], written: set[Key]
    ) -> Iterator[None]:
        """Surrounds a statement that holds the catalog's locks on these tables."""
        if self._settings.get("scratch"):
            scratch_rules.check_statement(self._settings, spark, self._catalog, access)
        writes = list(self._writes(access, written))
        addresses = sorted({write.address for write in writes if write.address})
        with ExitStack() as stack:
            for address in addresses:
                stack.enter_context(self._turns[address])
                self._lock(address)
                stack.callback(self._unlock, address)
            # A task sees its own writes, and a stream's static side follows its table.
            self.snapshots.release(None if access.is_stream else addresses)
            if access.has_checkpoint:
                self._keep_stream_sources()
            for write in writes:
                if journal := self._journal:
                    definition = partial(self._definition, write.key)
                    stack.enter_context(journal.recording(write, definition))
            for batch in self._own_batches():
                batch.extend(write for write in writes if write.address)
            self._thread.addresses = addresses
            yield
        self._report_reads(spark, access, read)
        for write in writes:
            if not access.changes_anything or access.may_delete or write.changes_anything:
                self._report("written", write.name)

    @contextmanager
    def batch(self, *, has_checkpoint: bool) -> Iterator[None]:
        """Surrounds a `foreachBatch` function. If it returns, a checkpoint counts its writes."""
        writes = self._batches[threading.current_thread()] = []
        try:
            yield
        finally:
            del self._batches[threading.current_thread()]
        if self._journal and has_checkpoint:
            for write in writes:
                self._journal.keep(write)

    def _own_batches(self) -> list[list[Write]]:
        thread, batches = threading.current_thread(), self._batches.copy()
        if thread in batches:
            return [batches[thread]]
        # A function may hand its writes to other threads, and undoing those would lose rows.
        return [] if thread is threading.main_thread() else list(batches.values())

    def follow(self, query: Any) -> None:
        """Keeps the locks of the statement that starts a stream until the stream ends."""
        addresses = self._thread.addresses
        for address in addresses:
            self._lock(address)

        def wait() -> None:
            # The task learns of a failure through its own wait, or when it ends.
            with suppress(Exception):
                query._jsq.awaitTermination()
            for address in addresses:
                self._unlock(address)

        if addresses:
            threading.Thread(target=wait, name="nbp-stream", daemon=True).start()

    def hold_snapshots(self, frame: Any) -> None:
        """Holds a DataFrame's tables at their versions, except those that this task is writing."""
        self.snapshots.hold(frame, self._locks)

    def _writes(self, access: Access, keys: set[Key]) -> Iterator[Write]:
        def write(name: str, address: str | None, key: Key | None, may_delete: bool) -> Write:
            made = Write(name, address, key, self._settings.get("mark", ""), may_delete)
            if access.is_stream and address:
                made.is_kept, made.is_repeated = access.has_checkpoint, not access.has_checkpoint
            return made

        given, seen = _address_unless_staged(access.location), set()
        for key in sorted(keys):
            location, is_managed = self._catalog.definitions.location(key)
            address = given or (location and address_of(location))
            # An external table's files, which may be many, outlive its definition.
            is_spared = (access.location or not is_managed) and _DEFINES_ONLY.match(access.shape)
            if address in seen or (address and is_spared and not Folder(address).last_commit()):
                address = None
            seen.add(address)
            yield write(self._name(key), address, key, access.may_delete and not is_spared)
        by_path = {*map(_address_unless_staged, access.written_paths), None if keys else given}
        for address in filter(None, by_path - seen):
            yield write(shown_address(address), address, None, may_delete=False)

    def _definition(self, key: Key | None) -> Entry | None:
        return self._catalog.definition(key) if key else None

    def _report_reads(self, spark: Any, access: Access, keys: set[Key]) -> None:
        addresses = map(address_of, access.read_paths)
        found = {shown_address(one): one for one in addresses if Folder(one).last_commit()}
        for key in keys:
            name = self._name(key)
            if not access.is_stream and ("read", name) in self._reported:
                continue
            if (key.name,) in access.sources and is_temporary(spark, key.name):
                continue
            location = self._catalog.definitions.location(key)[0]
            found[name] = address_of(location) if location else ""
        for name, address in found.items():
            self._report("read", name, address)
            if access.is_stream and address:
                self._stream_sources[address] = name

    def _keep_stream_sources(self) -> None:
        """Notes that a checkpoint is about to count the rows of the tables read as streams."""
        for address, name in self._stream_sources.copy().items():
            if self._journal:
                self._journal.store(Write(name, address, after=State(), is_kept=True))

    def _name(self, key: Key) -> str:
        return self._schemas.table_name(key.database, key.name)

    def _report(self, kind: str, name: str, address: str = "") -> None:
        if "mark" in self._settings and (kind, name) not in self._reported:
            self._reported.add((kind, name))
            current().call("spark_table", kind, name)
            if kind == "read":
                current().call("spark_table_version", name, self._version_at(address))

    def _version_at(self, address: str) -> int | None:
        """Returns the version at which a DataFrame holds a Delta table, or else its latest."""
        if (held := self.snapshots.versions.get(address)) is not None:
            return held
        commit = Folder(address).last_commit() if address else None
        return commit[0] if commit else None

    def _lock(self, address: str) -> None:
        """Takes a folder's lock, which this process's statements and streams hold together."""
        with self._mutex:
            self._holders[address] += 1
            if address in self._locks:
                return
        held = ExitStack()
        try:
            held.enter_context(self._catalog.store.folder_locked(address))
        except BaseException:
            self._holders[address] -= 1
            raise
        self._locks[address] = held

    def _unlock(self, address: str) -> None:
        with self._mutex:
            self._holders[address] -= 1
            if not self._holders[address]:
                self._locks.pop(address).close()


def _address_unless_staged(path: str | None) -> str | None:
    """Returns a path's address, unless it is in an output's folder, which each attempt has anew."""
    if not path:
        return None
    address, staged = address_of(path), (address_of(str(one)) for one in paths.locations())
    return None if any(map(Path(address).is_relative_to, staged)) else address


def is_temporary(spark: Any, name: str) -> bool:
    """Returns whether a name is that of a temporary view, which hides a table of that name."""
    return bool(spark._jsparkSession.sessionState().catalog().getRawTempView(name).isDefined())
