"""Copies the outputs in a bucket, as they stood at one moment, straight into an archive."""

import io
from collections.abc import Iterator
from contextlib import suppress

from notebook_platform.backup.archive import ArchiveWriter
from notebook_platform.base.errors import NbpError
from notebook_platform.outputs.buckets import BucketStorage, open_bucket
from notebook_platform.outputs.environments import ActiveEnvironment
from notebook_platform.outputs.version_log import VersionLog

_BATCHES = "_batches"
_AT_ONCE = 64


class BucketCopy(VersionLog):
    """Nothing there is rewritten, so the length of each log is all that the moment needs."""

    def __init__(self, environment: ActiveEnvironment) -> None:
        super().__init__(BucketStorage(environment))
        self._environment = environment
        self._lengths: dict[str, int] = {}
        self._batches: dict[str, bytes] = {}

    def look(self) -> dict[str, int]:
        """Notes what is published now, and returns it in a form that two looks can compare."""
        self._lengths = {key: self._last_number(key) for key in self.keys()}
        self._batches = {}
        with self.storage.named_errors("back up the outputs"):
            for path in (f"{_BATCHES}/{name}" for name in self.storage.children(_BATCHES)):
                with suppress(FileNotFoundError):
                    self._batches[path] = self.storage.read([path])[0]
        found = self._lengths | dict.fromkeys(self._batches, 1)
        return {self.storage.address(path): number for path, number in found.items() if number}

    def write(self, archive: ArchiveWriter, place: str) -> None:
        """Adds what the last look saw."""
        with self.storage.named_errors("back up the outputs"):
            for path, content in self._batches.items():
                archive.add_bytes(f"{place}/{path}", content)
        for key, length in self._lengths.items():
            for path, content in self._log_files(key, length):
                archive.add_bytes(f"{place}/{path}", content)
            self._add_data(archive, place, key)
            # `nbp clean` marks versions before it deletes their files, so this is read last.
            if (oldest := self.oldest_kept(key)) > length > 0:
                raise NbpError(
                    f'`nbp clean` deleted version {length} of "{key}" in {self.storage.root} '
                    "while it was being copied. Back up again, and let `nbp clean` wait for that."
                )
            if length:
                archive.add_bytes(f"{place}/{key}/latest/{length}", b"")
                archive.add_bytes(f"{place}/{key}/kept_from/{oldest}", b"")

    def _log_files(self, key: str, length: int) -> Iterator[tuple[str, bytes]]:
        for first in range(1, length + 1, _AT_ONCE):
            numbers = range(first, min(first + _AT_ONCE, length + 1))
            paths = [f"{key}/versions/{number:010}.json" for number in numbers]
            with self.storage.named_errors(f'back up the output "{key}"'):
                contents = self.storage.read(paths)
            yield from zip(paths, contents, strict=True)

    def _add_data(self, archive: ArchiveWriter, place: str, key: str) -> None:
        root = open_bucket(self._environment, self.storage.root)
        prefix = f"{root.path.rstrip('/')}/"
        with self.storage.named_errors(f'back up the output "{key}"'):
            for write_id in self.storage.children(f"{key}/data"):
                found = root.fs.find(f"{prefix}{key}/data/{write_id}", detail=True)
                for path, details in found.items():
                    # An empty object can stand for a folder.
                    if path.endswith("/") or details["type"] != "file":
                        continue
                    name, size = f"{place}/{path.removeprefix(prefix)}", details["size"]
                    with suppress(FileNotFoundError), root.fs.open(path, "rb", size=size) as stream:
                        archive.add_stream(name, _Lasting(stream), size, 0o444, 0)


class _Lasting(io.BytesIO):
    """Reads an object, and ends early if it is deleted. Only an expired version's can be."""

    def __init__(self, stream: io.BufferedIOBase) -> None:
        super().__init__()
        self._stream = stream

    def read(self, size: int | None = -1) -> bytes:
        try:
            return self._stream.read(size)
        except FileNotFoundError:
            return b""
