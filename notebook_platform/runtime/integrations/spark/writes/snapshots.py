"""Holds each DataFrame at the version that its Delta tables had when it was made.

Delta would read the latest version at each action, so two counts could differ. It offers no way to
hold a version and let go of it later, so this sets the two fields that make a read a time travel.
"""

import threading
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import Any

from notebook_platform.runtime.integrations.spark.writes.folders import address_of


class Snapshots:
    def __init__(self, spark: Any) -> None:
        self._jvm = spark._jvm
        self._held: dict[str, list[Any]] = defaultdict(list)
        """Has weak references to the file indexes that are held, by their table's address."""
        self.versions: dict[str, int] = {}
        """The version of each table that its first DataFrame reads, by the table's address."""
        self._mutex = threading.Lock()
        self._fields: dict[str, Any] = {}

    def hold(self, frame: Any, except_for: Collection[str]) -> None:
        for address, index in delta_indexes(frame):
            with self._mutex:
                if address not in except_for and not index.isTimeTravelQuery():
                    self._field(index, "snapshotAtAnalysis").set(index, index.getSnapshotToScan())
                    self._field(index, "isTimeTravelQuery").setBoolean(index, True)
                    self._held[address].append(self._jvm.java.lang.ref.WeakReference(index))
                if address not in self.versions:
                    self.versions[address] = index.getSnapshotToScan().version()

    def release(self, addresses: Collection[str] | None = None) -> None:
        """Lets the DataFrames of some tables, or of all, follow them again."""
        with self._mutex:
            for address in list(self._held) if addresses is None else addresses:
                for reference in self._held.pop(address, ()):
                    if (index := reference.get()) is not None:
                        self._field(index, "isTimeTravelQuery").setBoolean(index, False)

    def _field(self, index: Any, name: str) -> Any:
        if name not in self._fields:
            self._fields[name] = index.getClass().getDeclaredField(name)
            self._fields[name].setAccessible(True)
        return self._fields[name]


def delta_indexes(frame: Any) -> Iterator[tuple[str, Any]]:
    """Yields the address and the file index of each Delta table that a DataFrame reads."""
    root = frame._jdf.queryExecution().analyzed()
    for plan in (root, *_items(root.subqueriesAll())):
        for leaf in _items(plan.collectLeaves()):
            if leaf.nodeName() == "LogicalRelation" and _is(leaf.relation(), "HadoopFsRelation"):
                index = leaf.relation().location()
                if _is(index, "TahoeLogFileIndex"):
                    yield address_of(index.path().toString()), index


def _items(sequence: Any) -> list[Any]:
    return [sequence.apply(position) for position in range(sequence.size())]


def _is(value: Any, class_name: str) -> bool:
    # Delta makes its relation as an unnamed subclass.
    kind = value.getClass()
    return class_name in (kind.getSimpleName(), kind.getSuperclass().getSimpleName())
