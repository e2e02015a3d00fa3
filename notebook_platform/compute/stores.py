"""Keeps the ledger where every run worker sees it, and forgets holders that have died."""

import fcntl
import uuid
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import IO

from notebook_platform.base.atomic import write_file
from notebook_platform.base.errors import NbpError
from notebook_platform.base.locks import locked, try_lock
from notebook_platform.base.records import dump_record, load_record
from notebook_platform.compute.ledger import Claim


class LedgerUnreachable(NbpError):
    """The ledger cannot be used just now. A later try may work."""


class LedgerStore(ABC):
    """Stores the ledger. A holder counts as alive while it has a lock, which its death frees.

    Steps that it forked inherit that lock, so its claims last for as long as any of them runs.
    """

    def __init__(self) -> None:
        self.holder = uuid.uuid4().hex

    @contextmanager
    def claims(self) -> Iterator[list[Claim]]:
        """Locks the ledger, yields the living holders' claims, and saves any changes to them."""
        with self._exclusive():
            stored = self._read() or dump_record({"claims": []})
            document = load_record(stored, "The quota ledger", NbpError)
            claims = [Claim(**fields) for fields in document["claims"]]
            others = {claim.holder for claim in claims} - {self.holder}
            dead = {holder for holder in others if not self._is_alive(holder)}
            claims = [claim for claim in claims if claim.holder not in dead]
            yield claims
            if any(claim.holder == self.holder for claim in claims):
                self._take_holder_lock()
            if (listed := [asdict(claim) for claim in claims]) != document["claims"]:
                self._write(dump_record({"claims": listed}))

    @abstractmethod
    def close(self) -> None:
        """Frees this holder's lock, so that it no longer counts as alive."""

    @abstractmethod
    def _exclusive(self) -> AbstractContextManager[None]: ...

    @abstractmethod
    def _read(self) -> str | None: ...

    @abstractmethod
    def _write(self, text: str) -> None: ...

    @abstractmethod
    def _take_holder_lock(self) -> None: ...

    @abstractmethod
    def _is_alive(self, holder: str) -> bool: ...


class FileStore(LedgerStore):
    """Keeps the ledger in a file, for the processes of one machine."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder
        self._holder_lock: IO[str] | None = None

    def close(self) -> None:
        if self._holder_lock:
            self._holder_file(self.holder).unlink(missing_ok=True)
            self._holder_lock.close()
            self._holder_lock = None

    def _holder_file(self, holder: str) -> Path:
        return self._folder / f"{holder}.holder"

    def _exclusive(self) -> AbstractContextManager[None]:
        return locked(self._folder / "ledger.lock")

    def _read(self) -> str | None:
        file = self._folder / "ledger.json"
        return file.read_text("utf-8") if file.exists() else None

    def _write(self, text: str) -> None:
        write_file(self._folder / "ledger.json", text)

    def _take_holder_lock(self) -> None:
        if self._holder_lock is None:
            self._holder_lock = self._holder_file(self.holder).open("a")
            fcntl.flock(self._holder_lock, fcntl.LOCK_EX)

    def _is_alive(self, holder: str) -> bool:
        with self._holder_file(holder).open("a") as file:
            if not try_lock(file):
                return True
        self._holder_file(holder).unlink(missing_ok=True)
        return False
