"""Lists, copies and removes the files in `dbfs:/` and its volumes."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO

from notebook_platform.access.audit import Act
from notebook_platform.access.roles import Action
from notebook_platform.base.errors import NbpError
from notebook_platform.outputs.scratch import find_to_look_at
from notebook_platform.runtime.dbutils import files
from notebook_platform.runtime.dbutils.storage import LOCAL, Storage, split_scheme
from notebook_platform.service.base import Service, ServiceModel


class FileEntry(ServiceModel):
    path: str
    is_folder: bool
    bytes: int
    modified: datetime


class CopiedFile(ServiceModel):
    source: str
    target: str
    bytes: int


class Files(Service):
    """A bare path is in DBFS, except that `copy` takes it for a local one outside the mounts."""

    def list(
        self, path: str = "dbfs:/", *, recursive: bool = False, environment: str | None = None
    ) -> "Entries":
        """Returns the entries of a folder, or the one file."""
        storage = self._storage(environment)
        with _explained():
            local, address = _stored(storage, path)
            if local == storage.files_root and not local.exists():
                return []
            _require(local, address)
            found = files.entries_of(local, recursive=recursive) if local.is_dir() else [local]
            return [_entry(one, storage.address(f"file:{one}")) for one in found]

    def open(self, path: str, *, environment: str | None = None) -> BinaryIO:
        """Opens a file for reading."""
        with _explained():
            local, address = _stored(self._storage(environment), path)
            _require(local, address)
            if local.is_dir():
                raise NbpError(f"{address} is a folder. Name a file in it.")
            return local.open("rb")

    def make_folder(self, path: str, *, environment: str | None = None) -> FileEntry:
        """Makes a folder and its parents, such as a volume that a job takes for granted."""
        with self._writing(f"make {path}", environment):
            local, address = _stored(self._storage(environment), path)
            local.mkdir(parents=True, exist_ok=True)
            return _entry(local, address)

    def remove(
        self, path: str, *, recursive: bool = False, environment: str | None = None
    ) -> FileEntry:
        """Removes a file or a folder, and returns what it was."""
        storage = self._storage(environment)
        with self._writing(f"remove {path}", environment):
            local, address = _stored(storage, path)
            _require(local, address)
            if local.is_dir() and not recursive and any(local.iterdir()):
                raise NbpError(f"{address} is a folder that is not empty. Add -r to remove it all.")
            entry = _entry(local, address)
            files.Files(storage).rm(address, recursive)
            return entry

    def copy(
        self,
        source: str | Path,
        target: str | Path,
        *,
        recursive: bool = False,
        overwrite: bool = False,
        environment: str | None = None,
    ) -> "Copies":
        """Copies a file, or a folder's contents. Nothing is written if one would be replaced."""
        storage = self._storage(environment)
        with self._writing(f"copy to {target}", environment) as act:
            start, end = (self._address(storage, path) for path in (source, target))
            if not end.startswith("dbfs:"):
                act.changes_nothing()
            if not (start.startswith("dbfs:") or end.startswith("dbfs:")):
                raise NbpError(
                    f"{source} and {target} are both on this machine. Start one with dbfs:/."
                )
            _require(local := storage.resolve(start), source)
            if local.is_dir() and not recursive:
                raise NbpError(f"{source} is a folder. Add -r to copy all that it holds.")
            into = "/" * (str(target).endswith("/") or end == "dbfs:/")
            pairs = files.pairs_of(storage, start, end + into, recursive)
            _refuse_clashes(storage, pairs, overwrite=overwrite)
            files.copy_together(pairs, overwrite=overwrite)
            return [
                CopiedFile(
                    source=_shown(storage, one),
                    target=_shown(storage, new),
                    bytes=new.stat().st_size,
                )
                for one, new in pairs
                if not one.is_dir()
            ]

    @contextmanager
    def _writing(self, what: str, environment: str | None) -> Iterator[Act]:
        # A mistaken address may hold a password, or a signature in its query.
        with (
            self._acting(Action.WRITE_FILES, re.sub(r"(?<=://).*", "...", what)) as act,
            _explained(),
        ):
            act.on(self._subject(None, environment))
            yield act

    def _storage(self, environment: str | None) -> Storage:
        return Storage(find_to_look_at(self._project, environment).files_root)

    def _address(self, storage: Storage, path: str | Path) -> str:
        if not str(path).strip():
            raise NbpError("The path is empty. Write dbfs:/ for the root of the storage.")
        if split_scheme(str(path))[0]:
            return _supported(storage.address(path))
        # A shell completes local paths, so /mnt/c/data is one here.
        whole = (self.working_folder / path).absolute()
        is_mounted = Storage(storage.files_root, bare_paths=lambda: LOCAL).is_mounted(whole)
        return storage.address(whole) if is_mounted else f"file:{whole}"


Entries = list[FileEntry]
Copies = list[CopiedFile]


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise NbpError(str(error)) from None
    except OSError as error:
        said = f"{error.filename2 or error.filename}: {error.strerror}." if error.errno else error
        raise NbpError(str(said)) from None


def _supported(address: str) -> str:
    if not address.startswith(("dbfs:", "file:")):
        raise NbpError(f"{address} is not in dbfs:/ or a volume. Use that storage's own tool.")
    return address


def _stored(storage: Storage, path: str) -> tuple[Path, str]:
    if _supported(storage.address(path)).startswith("file:"):
        raise NbpError(f"{path} is on this machine. Name a path in dbfs:/ or /Volumes/.")
    return storage.locate(path)


def _require(local: Path, shown: object) -> None:
    if not local.exists():
        raise NbpError(f"{shown} does not exist. Check the path, and the environment (--env).")


def _refuse_clashes(storage: Storage, pairs: list[tuple[Path, Path]], *, overwrite: bool) -> None:
    for source, target in pairs:
        if target.exists() and source.is_dir() != target.is_dir():
            kind = "folder" if target.is_dir() else "file"
            raise NbpError(f"{_shown(storage, target)} is a {kind}, and is in the way. Remove it.")
        if target.is_file() and not overwrite:
            raise NbpError(
                f"{_shown(storage, target)} exists already, so nothing was copied. "
                "Add --overwrite to replace it."
            )


def _shown(storage: Storage, local: Path) -> str:
    is_stored = local.is_relative_to(storage.files_root)
    return storage.address(local) if is_stored else str(local)


def _entry(local: Path, address: str) -> FileEntry:
    status, is_folder = local.stat(), local.is_dir()
    return FileEntry(
        path=address,
        is_folder=is_folder,
        bytes=0 if is_folder else status.st_size,
        modified=datetime.fromtimestamp(status.st_mtime, UTC),
    )
