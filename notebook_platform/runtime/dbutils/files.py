"""Implements `dbutils.fs` and `dlcutils.fs`."""

import os
import shutil
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from notebook_platform.base.atomic import draft_folder, draft_of
from notebook_platform.runtime.dbutils.storage import Storage, split_scheme
from notebook_platform.runtime.dbutils.unsupported import Utility

_NO_MOUNTS = "dbfs:/mnt is an ordinary folder here. Read cloud storage by its own address."


class FileInfo(NamedTuple):
    path: str
    name: str
    size: int
    modificationTime: int

    def isDir(self) -> bool:
        return self.name.endswith("/")

    def isFile(self) -> bool:
        return not self.isDir()


class Files(Utility):
    _name = "dbutils.fs"
    _remedies = dict.fromkeys(
        ("mount", "mounts", "unmount", "updateMount", "refreshMounts"), _NO_MOUNTS
    )
    _head_bytes = 65536

    def __init__(self, storage: Storage) -> None:
        self._storage = storage

    def ls(self, dir: str) -> list[FileInfo]:
        """Lists the entries of a folder, or the one file. A folder's name ends with a slash."""
        local = self._existing(dir)
        address = self._storage.locate(dir)[1]
        if not local.is_dir():
            return [_info(local, address)]
        entries = entries_of(local)
        return [_info(entry, f"{address.rstrip('/')}/{entry.name}") for entry in entries]

    def head(self, file: str, max_bytes: int | None = None, *, maxBytes: int | None = None) -> str:
        """Returns the start of a file, as text."""
        limit = next(n for n in (max_bytes, maxBytes, self._head_bytes) if n is not None)
        with self._existing(file).open("rb") as stream:
            return stream.read(limit).decode(errors="replace")

    def put(self, file: str, contents: str, overwrite: bool = False) -> bool:
        """Writes text as UTF-8."""
        local = self._changeable(file)
        if local.exists() and not overwrite:
            raise FileExistsError(
                f"{file} already exists (FileAlreadyExistsException). Pass overwrite=True."
            )
        with draft_of(local) as draft:
            draft.write_text(contents, encoding="utf-8", newline="")
        _forget_checksum(local)
        return True

    def mkdirs(self, dir: str) -> bool:
        """Makes a folder and its parents."""
        self._changeable(dir).mkdir(parents=True, exist_ok=True)
        return True

    def cp(self, from_: str, to: str, recurse: bool = False) -> bool:
        """Copies a file, or with `recurse` the contents of a folder."""
        for source, target in self._pairs(from_, to, recurse):
            _copy(source, target)
        return True

    def mv(self, from_: str, to: str, recurse: bool = False) -> bool:
        """Moves a file, or with `recurse` the contents of a folder."""
        self._removable(from_)
        self.cp(from_, to, recurse)
        return self.rm(from_, recurse)

    def rm(self, dir: str, recurse: bool = False) -> bool:
        """Removes a file, or with `recurse` a folder. Returns False if the path does not exist."""
        local = self._removable(dir)
        if not os.path.lexists(local):
            return False
        if local.is_symlink() or not local.is_dir():
            local.unlink()
            _forget_checksum(local)
        elif recurse or not any(local.iterdir()):
            shutil.rmtree(local)
        else:
            raise IsADirectoryError(f"{dir} is a folder that is not empty. Pass recurse=True.")
        return True

    def _changeable(self, path: str) -> Path:
        local, address = self._storage.locate(path)
        is_given = any(map(local.is_relative_to, self._storage.local_folders))
        if address.startswith("file:") and not (is_given or split_scheme(os.fspath(path))[0]):
            raise PermissionError(
                f"{path} is in the project's own folder, and dbutils.fs changes no local file "
                f"without file:. Write file:{path}."
            )
        layer = self._storage.layer
        if layer and not (is_given or local.resolve().is_relative_to(layer.resolve())):
            raise PermissionError(
                f"A scratch run or a debug session cannot change {path}, since that could be real "
                "data. Use a dbfs:/ path or a volume, or make it a real run."
            )
        return local

    def _removable(self, path: str) -> Path:
        local, root = self._changeable(path), self._storage.files_root
        # Running tasks have the first two mounted.
        if local in (root, root / "Volumes", self._storage.workspace, Path("/")):
            raise PermissionError(f"{path} is a root, and cannot be removed. Name a path in it.")
        return local

    def _existing(self, path: str) -> Path:
        local = self._storage.resolve(path)
        if local == self._storage.files_root:
            local.mkdir(parents=True, exist_ok=True)
        if not local.exists():
            # Notebooks test whether a path exists by looking for this name in the message.
            raise FileNotFoundError(f"{path} does not exist (java.io.FileNotFoundException).")
        return local

    def _pairs(self, from_: str, to: str, recurse: bool) -> list[tuple[Path, Path]]:
        self._existing(from_)
        self._changeable(to)
        return pairs_of(self._storage, from_, to, recurse)


class DlcFiles(Files):
    _name = "dlcutils.fs"
    _head_bytes = 1024
    mkdir = Files.mkdirs

    def rsync(self, from_: str, to: str) -> bool:
        """Copies the files that are new or changed. It removes nothing."""
        from filecmp import cmp

        for source, target in self._pairs(from_, to, recurse=True):
            if not (target.is_file() and cmp(source, target, shallow=False)):
                _copy(source, target)
        return True


def entries_of(folder: Path, *, recursive: bool = False) -> list[Path]:
    """Returns what a listing shows of a folder."""
    found = folder.rglob("*") if recursive else folder.iterdir()
    return sorted(entry for entry in found if entry.exists() and not _is_checksum(entry))


def pairs_of(storage: Storage, from_: str, to: str, recurse: bool) -> list[tuple[Path, Path]]:
    """Returns each source of a copy with its target, and checks them all before any is written."""
    resolve = storage.resolve
    if not (source := resolve(from_)).is_dir():
        into = str(to).endswith("/") or resolve(to).is_dir()
        pairs = [(source, resolve(f"{to}/{source.name}" if into else to))]
    elif not recurse:
        raise IsADirectoryError(f"{from_} is a folder. Pass recurse=True.")
    else:
        entries = (entry for entry in sorted(source.rglob("*")) if not _is_checksum(entry))
        names = [".", *(entry.relative_to(source) for entry in entries)]
        pairs = [(resolve(f"{from_}/{name}"), resolve(f"{to}/{name}")) for name in names]
    if any(target.resolve().is_relative_to(source.resolve()) for _, target in pairs):
        raise ValueError(f"That would copy {from_} onto or into itself. Choose another target.")
    if link := next((path for path, _ in pairs[1:] if path.is_symlink() and path.is_dir()), None):
        raise ValueError(f"{from_} holds {link.name}, a link to a folder. Copy that by itself.")
    return pairs


def copy_together(pairs: list[tuple[Path, Path]], *, overwrite: bool) -> None:
    """Copies so that no file shows before all are read. A new folder appears whole."""
    (top, new), *rest = pairs
    if top.is_dir() and not new.exists():
        with draft_folder(new) as draft:
            for source, target in rest:
                _copy(source, draft / target.relative_to(new))
            if new.exists():
                raise FileExistsError(f"Something else made {new} during the copy. Try again.")
        return
    with ExitStack() as drafts:
        for source, target in pairs:
            if source.is_dir():
                target.mkdir(parents=True, exist_ok=True)
            else:
                draft = drafts.enter_context(draft_of(target, exclusive=not overwrite))
                shutil.copyfile(source, draft)
    for _, target in pairs:
        _forget_checksum(target)


def _info(local: Path, address: str) -> FileInfo:
    status = local.stat()
    slash, size = ("/", 0) if local.is_dir() else ("", status.st_size)
    return FileInfo(address + slash, local.name + slash, size, status.st_mtime_ns // 1_000_000)


def _copy(source: Path, target: Path) -> None:
    if source.is_dir():
        target.mkdir(parents=True, exist_ok=True)
    else:
        with draft_of(target) as draft:
            shutil.copyfile(source, draft)
        _forget_checksum(target)


def _is_checksum(file: Path) -> bool:
    """Returns whether Hadoop keeps this file beside one that it wrote, and hides it."""
    return file.name.startswith(".") and file.name.endswith(".crc")


def _forget_checksum(file: Path) -> None:
    # Spark refuses to read a file that no longer fits it.
    with suppress(OSError):
        file.with_name(f".{file.name}.crc").unlink()
