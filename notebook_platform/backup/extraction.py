"""Checks a backup's file to its last byte, and only then unpacks it."""

import os
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path
from typing import BinaryIO

from notebook_platform.backup.archive import (
    CHECKSUM_ENTRY,
    CHUNK,
    FORMAT_ENTRY,
    MANIFEST_ENTRY,
    is_backup,
    new_digest,
)
from notebook_platform.backup.manifest import PARTS, PROJECT, Manifest
from notebook_platform.base.errors import NbpError
from notebook_platform.base.records import load_record

_TRAILER_SIZE = 4 * tarfile.BLOCKSIZE
_REMEDY = "Nothing was restored. Copy the file again, or use another backup."


class CheckedArchive:
    """A backup whose format, checksum and paths are all in order."""

    def __init__(self, file: Path, stream: BinaryIO) -> None:
        self._file, self._stream = file, stream
        self.size = os.fstat(stream.fileno()).st_size
        self.files = 0
        # The format comes first, since a newer one may have another kind of checksum.
        record = os.pread(stream.fileno(), tarfile.BLOCKSIZE, tarfile.BLOCKSIZE).rstrip(b"\0")
        load_record(record, file, lambda _: self._damaged("its format is unreadable"), NbpError)
        self._check_bytes()
        try:
            self.manifest = self._check_entries()
        except (tarfile.TarError, ValueError, ArithmeticError):
            raise self._damaged("its list of contents is unreadable") from None

    def unpack(self, folder: Path) -> dict[str, str]:
        """Writes the parts into an empty folder, and returns the links that belong among them.

        No link is made here, so that nothing can be written through one.
        """
        links, made = {}, ""
        for entry in self._entries():
            if entry.name.partition("/")[0] not in PARTS:
                continue
            path = f"{folder}/{entry.name}"
            if (parent := path.rpartition("/")[0]) != made:
                Path(made := parent).mkdir(parents=True, exist_ok=True)
            if entry.issym():
                links[entry.name] = entry.linkname
            elif entry.isdir():
                Path(path).mkdir(exist_ok=True)
                Path(path).chmod(entry.mode & 0o2777 | 0o700)
            else:
                self._unpack_file(entry, path)
        return links

    def _unpack_file(self, entry: tarfile.TarInfo, path: str) -> None:
        with open(path, "xb") as target:  # noqa: PTH123
            for chunk in self._chunks(entry.offset_data, entry.size):
                target.write(chunk)
            target.flush()
            os.fchmod(target.fileno(), entry.mode & 0o777)
            if modified := _modified(entry):
                os.utime(target.fileno(), ns=(modified, modified))

    def _chunks(self, start: int, size: int) -> Iterator[bytes]:
        end = start + size
        while start < end:
            if not (chunk := os.pread(self._stream.fileno(), min(CHUNK, end - start), start)):
                raise self._damaged("it is cut off")
            start += len(chunk)
            yield chunk

    def _check_bytes(self) -> None:
        body = max(self.size - _TRAILER_SIZE, 0)
        trailer = os.pread(self._stream.fileno(), _TRAILER_SIZE, body)
        if not trailer.startswith(f"{CHECKSUM_ENTRY}\0".encode()):
            raise self._damaged("it does not end in its checksum, so it was cut off or added to")
        with new_digest() as digest:
            for chunk in self._chunks(0, body):
                digest.add(chunk)
            if digest.trailer() != trailer:
                raise self._damaged("its content does not match its checksum")

    def _check_entries(self) -> Manifest:
        text, links = b"", set[str]()
        for entry in self._entries():
            if entry.name == MANIFEST_ENTRY:
                text = b"".join(self._chunks(entry.offset_data, entry.size))
            elif entry.name not in (FORMAT_ENTRY, CHECKSUM_ENTRY):
                if not _is_safe(entry, links):
                    raise self._damaged(f"its entry {entry.name!r} has no place in a project")
                _modified(entry)
                self.files += entry.isreg()
                if entry.issym():
                    links.add(entry.name)
        manifest = Manifest.model_validate_json(text)
        names = (table.name for table in manifest.tables)
        for path in (*manifest.places.values(), *manifest.storages.values(), *names):
            if path and not _stays_inside(path):
                raise self._damaged(f"its path {path!r} has no place in a project")
        return manifest

    def _entries(self) -> Iterator[tarfile.TarInfo]:
        self._stream.seek(0)
        with tarfile.open(fileobj=self._stream, mode="r:", encoding="utf-8") as archive:
            while entry := archive.next():
                # It would remember every entry.
                archive.members.clear()  # type: ignore[attr-defined]
                yield entry

    def _damaged(self, cause: str) -> NbpError:
        return NbpError(f"The backup {self._file} is damaged: {cause}. {_REMEDY}")


@contextmanager
def checked_archive(file: Path) -> Iterator[CheckedArchive]:
    if not file.is_file():
        cause = "is not a plain file" if file.exists() else "does not exist"
        raise NbpError(f"The backup {file} {cause}. Name a file that `nbp backup` wrote.")
    with file.open("rb") as stream:
        if not is_backup(file):
            raise NbpError(
                f"{file} is not a backup, or its start is damaged. Name a file that `nbp backup` "
                "wrote, and decompress it first if it has been compressed."
            )
        yield CheckedArchive(file, stream)


def _modified(entry: tarfile.TarInfo) -> int:
    return int(Decimal(entry.pax_headers.get("mtime", 0)) * 10**9)


def _stays_inside(path: str) -> bool:
    return "\0" not in path and not {"", ".", ".."} & set(path.split("/"))


def _is_safe(entry: tarfile.TarInfo, links: set[str]) -> bool:
    parts = entry.name.split("/")
    if parts[0] not in PARTS or not _stays_inside(entry.name):
        return False
    if links and any("/".join(parts[:end]) in links for end in range(2, len(parts) + 1)):
        return False
    if entry.issym():
        # The restore itself writes into `.nbp` and into the folders at its top.
        is_state = parts[1:2] == [".nbp"] and len(parts) <= 3
        return parts[0] == PROJECT and len(parts) > 1 and not is_state
    return entry.type in (tarfile.REGTYPE, tarfile.DIRTYPE)
