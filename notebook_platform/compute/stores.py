"""Keeps the ledger where every run worker sees it, and forgets holders that have died."""

import errno
import fcntl
import time
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import IO, Any

from notebook_platform.base.atomic import write_file
from notebook_platform.base.errors import NbpError
from notebook_platform.base.locks import locked, try_lock
from notebook_platform.base.records import dump_record, load_record
from notebook_platform.compute.ledger import Claim

POD_CHECK_SECONDS = 2
_DISK_OUTAGES = (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.ESTALE)

PodCheck = Callable[[Claim], bool]
"""Returns whether any pod of a claim may still run."""


class LedgerUnreachable(NbpError):
    """The ledger cannot be used just now. A later try may work."""


class LedgerStore(ABC):
    """Stores the ledger. A holder counts as alive while it has a lock, which its death frees.

    Steps that it forked inherit that lock, so its claims last for as long as any of them runs.
    Pods inherit nothing, so their claims last until the cluster says that they are gone.
    """

    def __init__(self, folder: Path, has_pods: PodCheck = lambda claim: False) -> None:
        self.holder = uuid.uuid4().hex
        self.has_pods = has_pods
        self._folder = folder
        self._holder_lock: IO[str] | None = None
        self._is_listed = False
        self._orphans: list[Claim] = []
        """The claims that were last kept only for the pods of a dead holder."""
        self._without_pods: set[str] = set()
        self._next_pod_check = 0.0

    @contextmanager
    def claims(self) -> Iterator[list[Claim]]:
        """Locks the ledger, yields the claims that still count, and saves any changes to them."""
        with self._opened() as stored:
            before, claims = _document(stored), self._in_force(stored)
            yield claims
            holders = {claim.holder for claim in claims}
            if self.holder in holders:
                self._is_listed = True
                self._take_holder_lock()
            if (after := _document(claims)) != before:
                self._write(dump_record(after))
            gone = {claim.holder for claim in stored} - holders - {self.holder}
        self._is_listed = self.holder in holders
        for holder in gone:
            self._remove_holder_file(holder)

    def current(self) -> list[Claim]:
        """Returns the claims that still count, even if the ledger cannot be written."""
        with suppress(LedgerUnreachable), self.claims():
            pass
        with self._opened() as stored:
            return self._in_force(stored)

    def close(self) -> None:
        """Frees this holder's lock, so that it no longer counts as alive."""
        if self._holder_lock:
            # Otherwise the free lock stays, to tell the others that what is listed has ended.
            if not self._is_listed:
                self._remove_holder_file(self.holder)
            fcntl.flock(self._holder_lock, fcntl.LOCK_UN)
            self._holder_lock.close()
            self._holder_lock = None

    @contextmanager
    def _opened(self) -> Iterator[list[Claim]]:
        # The cluster is asked first, since a slow answer must not keep the ledger locked.
        if self._orphans and time.monotonic() >= self._next_pod_check:
            self._without_pods = {one.id for one in self._orphans if not self.has_pods(one)}
            self._next_pod_check = time.monotonic() + POD_CHECK_SECONDS
        try:
            with self._exclusive():
                yield _claims(self._read() or dump_record({"claims": []}))
        except OSError as error:
            if error.errno not in _DISK_OUTAGES:
                raise
            raise LedgerUnreachable(
                f"{self._folder}, which holds the quota ledger: {error.strerror}."
            ) from None

    def _in_force(self, claims: Sequence[Claim]) -> list[Claim]:
        others = {claim.holder for claim in claims} - {self.holder}
        dead = {holder for holder in others if not self._is_alive(holder)}
        self._orphans = [
            claim
            for claim in claims
            if claim.holder in dead and claim.may_have_pods and claim.id not in self._without_pods
        ]
        return [claim for claim in claims if claim.holder not in dead or claim in self._orphans]

    def _holder_file(self, holder: str) -> Path:
        return self._folder / f"{holder}.holder"

    def _remove_holder_file(self, holder: str) -> None:
        with suppress(OSError):
            self._holder_file(holder).unlink()

    def _take_holder_lock(self) -> None:
        if self._holder_lock is None:
            self._folder.mkdir(parents=True, exist_ok=True)
            self._holder_lock = self._holder_file(self.holder).open("a")
            fcntl.flock(self._holder_lock, fcntl.LOCK_EX)

    def _has_file_lock(self, holder: str) -> bool | None:
        """Returns whether a holder has the lock on its file, or `None` if it has no file here."""
        try:
            with self._holder_file(holder).open() as file:
                return not try_lock(file, shared=True)
        except FileNotFoundError:
            return None

    @abstractmethod
    def _exclusive(self) -> AbstractContextManager[None]: ...

    @abstractmethod
    def _read(self) -> str | None: ...

    @abstractmethod
    def _write(self, text: str) -> None: ...

    @abstractmethod
    def _is_alive(self, holder: str) -> bool: ...


def _document(claims: Sequence[Claim]) -> dict[str, Any]:
    # The workers of an earlier release outlive an upgrade, and refuse a claim with a new field.
    listed = [
        {key: value for key, value in asdict(claim).items() if key != "namespace"}
        for claim in claims
    ]
    namespaces = {claim.id: claim.namespace for claim in claims if claim.namespace}
    return {"claims": listed, "namespaces": namespaces} if namespaces else {"claims": listed}


def _claims(text: str) -> list[Claim]:
    document = load_record(text, "The quota ledger", NbpError)
    claims = [Claim(**fields) for fields in document["claims"]]
    for claim in claims:
        claim.namespace = document.get("namespaces", {}).get(claim.id)
    return claims


class FileStore(LedgerStore):
    """Keeps the ledger in a file, for the processes of one machine."""

    def _exclusive(self) -> AbstractContextManager[None]:
        return locked(self._folder / "ledger.lock")

    def _read(self) -> str | None:
        file = self._folder / "ledger.json"
        return file.read_text("utf-8") if file.exists() else None

    def _write(self, text: str) -> None:
        write_file(self._folder / "ledger.json", text)

    def _is_alive(self, holder: str) -> bool:
        return bool(self._has_file_lock(holder))
