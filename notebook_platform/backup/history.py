"""Defines how a backup takes the history of runs, whatever database holds it."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from notebook_platform.backup.archive import ArchiveWriter
from notebook_platform.backup.manifest import TableDump

PAUSE_SECONDS = 3.0
"""The longest that a writer of history waits. The least patient one gives up after five."""


class HistoryBusy(Exception):
    """Someone else kept the history locked."""


class HistoryCopy(ABC):
    database: Literal["sqlite", "postgresql"]

    def __init__(self) -> None:
        self._mutex = threading.Lock()
        self._is_paused = False

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Makes the history's writers wait, until the block ends or `PAUSE_SECONDS` have passed.

        A step logs its intent before it publishes, so publishing soon comes to rest too.
        """
        timer = threading.Timer(PAUSE_SECONDS, self._end_pause)
        timer.start()
        try:
            with self._mutex:
                self._is_paused = True
                self._lock()
            yield
        finally:
            timer.cancel()
            timer.join()
            self._end_pause()

    def pin(self) -> bool:
        """Fixes the state that `write` copies, unless the pause has run out."""
        with self._mutex:
            if self._is_paused:
                self._pin()
            return self._is_paused

    def _end_pause(self) -> None:
        with self._mutex:
            self._is_paused = False
            self._unlock()

    @abstractmethod
    def _lock(self) -> None:
        """Keeps writers out, or raises `HistoryBusy`."""

    @abstractmethod
    def _unlock(self) -> None: ...

    @abstractmethod
    def _pin(self) -> None: ...

    @abstractmethod
    def run_ids(self) -> list[str]:
        """Returns the runs in the pinned state."""

    @abstractmethod
    def write(self, archive: ArchiveWriter, work: Path, others: Collection[str]) -> list[TableDump]:
        """Adds the pinned state to an archive. It may leave out the events of `others`."""

    @abstractmethod
    def close(self) -> None: ...
