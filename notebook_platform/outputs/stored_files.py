"""Finds a write's published files on this machine, and keeps what is derived from them."""

import hashlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from notebook_platform.base.atomic import flush
from notebook_platform.outputs.errors import output_error
from notebook_platform.outputs.manifest import Write
from notebook_platform.outputs.storage import Storage, cached_folder

PARSED = ".nbp-rows"
"""The folder in a write that holds a Parquet file for each of its CSV or JSON files."""


def data_folder(name: str, write_id: str) -> str:
    return f"{name.lower()}/data/{write_id}"


@dataclass(frozen=True)
class StoredFiles:
    storage: Storage
    cache: Path

    def folder(self, name: str, write: Write) -> Path:
        """Returns the local folder of a write's files, each of which is checked to be whole."""
        folder, files = data_folder(name, write.id), write.files | write.parsed
        with self.storage.named_errors(f'read the output "{name}"'):
            local = self.storage.local(folder, files)
            damaged = [file for file, size in files.items() if _size(f"{local}/{file}") != size]
        if damaged:
            raise output_error(
                f'The file {self.storage.address(folder)}/{damaged[0]} of the output "{name}" was '
                "changed or deleted after it was published. Run its task again, or use "
                "`nbp outputs rollback`."
            )
        return local

    def derived(
        self,
        name: str,
        identity: Sequence[object],
        fill: Callable[[Path], None],
        is_intact: Callable[[Path], bool],
    ) -> Path:
        """Returns the cached folder that `fill` makes of the things that `identity` names."""
        text = "\n".join(map(str, (self.storage.root, *identity)))
        folder = self.cache / f"{name.lower()}-{hashlib.sha256(text.encode()).hexdigest()[:20]}"
        with self.storage.named_errors(f'read the output "{name}"'):
            return cached_folder(folder, fill, lambda: is_intact(folder))

    def derived_file(
        self, name: str, identity: Sequence[object], write: Callable[[Path], None]
    ) -> Path:
        """Returns a cached, read-only file. Its name is its size, which shows that it is whole."""

        def fill(draft: Path) -> None:
            write(draft / "file")
            (draft / "file").chmod(0o444)
            flush(draft / "file")
            (draft / "file").rename(draft / str(_size(draft / "file")))

        def is_intact(folder: Path) -> bool:
            return [file.name == str(_size(file)) for file in folder.iterdir()] == [True]

        return next(self.derived(name, identity, fill, is_intact).iterdir())


def _size(file: Path | str) -> int | None:
    try:
        return os.stat(file).st_size  # noqa: PTH116
    except (FileNotFoundError, NotADirectoryError):
        return None
