"""Writes a backup's file, which is a plain tar archive that ends in its own checksum.

nbp-backup.json    the format, which is first so that it can be read whatever follows
project/...        and the other parts
manifest.json
sha256             the digest of every byte before this entry
"""

import hashlib
import os
import stat
import tarfile
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from notebook_platform.backup.manifest import Manifest
from notebook_platform.base.records import dump_record

FORMAT_ENTRY, MANIFEST_ENTRY, CHECKSUM_ENTRY = "nbp-backup.json", "manifest.json", "sha256"
CHUNK = 1 << 20


class Digest:
    """Hashes each chunk in a thread, while the caller reads or writes the next."""

    def __init__(self, pool: ThreadPoolExecutor) -> None:
        self._pool, self._hash = pool, hashlib.sha256()
        self._last: Future[None] | None = None

    def add(self, chunk: bytes) -> None:
        if self._last:
            self._last.result()
        self._last = self._pool.submit(self._hash.update, chunk)

    def trailer(self) -> bytes:
        """Returns the last bytes of an archive that began with these chunks."""
        text = f"{self._pool.submit(self._hash.hexdigest).result()}\n".encode()
        return _record(CHECKSUM_ENTRY, text) + bytes(2 * tarfile.BLOCKSIZE)


@contextmanager
def new_digest() -> Iterator[Digest]:
    with ThreadPoolExecutor(1) as pool:
        yield Digest(pool)


class ArchiveWriter:
    """Unlike `tarfile`'s own writer, it keeps no list of entries, and keeps nanoseconds."""

    def __init__(self, stream: BinaryIO, digest: Digest) -> None:
        self._stream, self._digest = stream, digest
        self._pending: list[bytes] = []
        self._pending_size = 0
        self.files = 0
        self._write(_record(FORMAT_ENTRY, dump_record({}).encode()))

    def add_folder(self, name: str, mode: int) -> None:
        self._write(_header(name, tarfile.DIRTYPE, mode))

    def add_link(self, name: str, target: str) -> None:
        self._write(_header(name, tarfile.SYMTYPE, 0o777, target=target))

    def add_bytes(self, name: str, content: bytes) -> None:
        self.files += 1
        self._write(_record(name, content))

    def add_file(self, name: str, file: str | Path) -> int:
        """Adds a file, and returns when it was last written, as of the end of the reading."""
        with open(file, "rb", buffering=0) as stream:  # noqa: PTH123
            status = os.fstat(stream.fileno())
            mode = stat.S_IMODE(status.st_mode)
            self.add_stream(name, stream, status.st_size, mode, status.st_mtime_ns)
            return os.fstat(stream.fileno()).st_mtime_ns

    def add_stream(self, name: str, stream: BinaryIO, size: int, mode: int, modified: int) -> None:
        self.files += 1
        self._write(_header(name, tarfile.REGTYPE, mode, size, modified))
        left = size
        while left:
            # The header has promised this size, also for a file that is cut short meanwhile.
            chunk = stream.read(min(left, CHUNK)) or bytes(min(left, CHUNK))
            self._write(chunk)
            left -= len(chunk)
        self._write(bytes(-size % tarfile.BLOCKSIZE))

    def finish(self, manifest: Manifest) -> None:
        self._write(_record(MANIFEST_ENTRY, dump_record(manifest.model_dump(mode="json")).encode()))
        self._flush()
        self._stream.write(self._digest.trailer())

    def _write(self, data: bytes) -> None:
        self._pending.append(data)
        self._pending_size += len(data)
        if self._pending_size >= CHUNK:
            self._flush()

    def _flush(self) -> None:
        chunk = b"".join(self._pending)
        self._pending, self._pending_size = [], 0
        self._digest.add(chunk)
        self._stream.write(chunk)


def is_backup(file: str | Path) -> bool:
    """Returns whether a file begins as a backup does."""
    start = f"{FORMAT_ENTRY}\0".encode()
    with suppress(OSError), Path(file).open("rb") as stream:
        return stream.read(len(start)) == start
    return False


def _record(name: str, content: bytes) -> bytes:
    padding = bytes(-len(content) % tarfile.BLOCKSIZE)
    return _header(name, tarfile.REGTYPE, 0o600, len(content)) + content + padding


def _header(
    name: str, kind: bytes, mode: int, size: int = 0, modified: int = 0, target: str = ""
) -> bytes:
    entry = tarfile.TarInfo(name)
    entry.type, entry.mode, entry.size, entry.linkname = kind, mode, size, target
    if modified > 0:
        # Triggers and ingestions know a file by its exact time, which a float cannot hold.
        entry.mtime, fraction = divmod(modified, 10**9)
        entry.pax_headers = {"mtime": f"{entry.mtime}.{fraction:09}"}
    return entry.tobuf(tarfile.PAX_FORMAT, "utf-8", "surrogateescape")
