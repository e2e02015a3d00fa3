"""The file operations that the catalog needs, and their implementation for a local folder."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from notebook_platform.base.atomic import discard, draft_folder, flush, write_file
from notebook_platform.base.errors import NbpError
from notebook_platform.base.files import entries_in
from notebook_platform.outputs.errors import output_error


class Storage(ABC):
    """A folder or a bucket. Paths are relative to its root, with forward slashes."""

    def __init__(self, root: str) -> None:
        self.root = root

    def address(self, path: str) -> str:
        return f"{self.root}/{path}"

    @contextmanager
    def named_errors(self, action: str) -> Iterator[None]:
        """Turns a failure of the storage into an error that names it."""
        try:
            yield
        except NbpError:
            raise
        # The clients of the three clouds share no base class.
        except Exception as error:
            raise output_error(
                f"Cannot {action} in {self.root}: {type(error).__name__}: {error}. "
                "Check that the storage is reachable and has room, and that you may use it."
            ) from error

    @abstractmethod
    def exists(self, path: str) -> bool: ...

    @abstractmethod
    def read(self, paths: Sequence[str]) -> list[bytes]: ...

    @abstractmethod
    def children(self, folder: str) -> list[str]: ...

    @abstractmethod
    def create(self, path: str, content: bytes) -> bool:
        """Creates a file atomically, or returns `False` if it exists. One caller wins a race."""

    @abstractmethod
    def blank(self, path: str) -> None:
        """Frees a file's space and keeps its name taken."""

    @abstractmethod
    def remove(self, path: str) -> None:
        """Deletes a file or a folder, if it exists."""

    @abstractmethod
    def size(self, path: str) -> int: ...

    @property
    @abstractmethod
    def staging(self) -> Path:
        """The local folder that holds each running attempt's `location`."""

    @abstractmethod
    def store(self, staged: Path, files: Mapping[str, int], folder: str) -> None:
        """Durably puts a staged folder's files where a version can name them."""

    @abstractmethod
    def local(self, folder: str, files: Mapping[str, int]) -> Path:
        """Returns a folder on this machine that holds a stored folder's files."""


class LocalStorage(Storage):
    def exists(self, path: str) -> bool:
        # `Path.exists` can answer "no" when it was refused, which would read as an older version.
        try:
            Path(self.root, path).stat()
        except (FileNotFoundError, NotADirectoryError):
            return False
        return True

    def read(self, paths: Sequence[str]) -> list[bytes]:
        return [Path(self.root, path).read_bytes() for path in paths]

    def children(self, folder: str) -> list[str]:
        try:
            return sorted(child.name for child in Path(self.root, folder).iterdir())
        except (FileNotFoundError, NotADirectoryError):
            return []

    def create(self, path: str, content: bytes) -> bool:
        try:
            write_file(Path(self.root, path), content, durable=True, exclusive=True)
        except FileExistsError:
            return False
        return True

    def blank(self, path: str) -> None:
        os.truncate(Path(self.root, path), 0)

    def remove(self, path: str) -> None:
        discard(Path(self.root, path))

    def size(self, path: str) -> int:
        return size_of(Path(self.root, path))

    @property
    def staging(self) -> Path:
        # An output's name starts with a letter. Spark skips folders whose own name starts with _,
        # but not those inside one.
        return Path(self.root, "_staging")

    def store(self, staged: Path, files: Mapping[str, int], folder: str) -> None:
        target = Path(self.root, folder)
        target.parent.mkdir(parents=True, exist_ok=True)
        staged.rename(target)
        for name in files:
            (target / name).chmod((target / name).stat().st_mode & 0o555)
            flush(target / name)
        inner = {target / parent for name in files for parent in Path(name).parents}
        for changed in (*inner, *target.parents[:3]):
            flush(changed)

    def local(self, folder: str, files: Mapping[str, int]) -> Path:
        return Path(self.root, folder)


def cached_folder(
    folder: Path, fill: Callable[[Path], None], is_intact: Callable[[], bool] = lambda: True
) -> Path:
    """Returns a folder in the cache. If it is missing or was changed, `fill` makes it again."""
    if folder.is_dir() and not is_intact():
        discard(folder)
    if not folder.is_dir():
        with draft_folder(folder) as draft:
            fill(draft)
    # `nbp clean` keeps what was used lately.
    os.utime(folder)
    return folder


def link(source: Path, target: Path) -> None:
    try:
        target.hardlink_to(source)
    except OSError:
        # Hard links cross no volumes, and Linux allows them only to a file's owner.
        target.symlink_to(source)


def size_of(path: Path) -> int:
    files = (Path(folder, name) for folder, _, names in os.walk(path) for name in names)
    total = 0
    for file in files if path.is_dir() else [path]:
        with suppress(FileNotFoundError):
            total += file.lstat().st_size
    return total


def sizes_in(folder: Path) -> dict[str, int] | None:
    """Returns each file's size by its path, or `None` if one is a broken link or has just gone."""
    try:
        return {name: entry.stat().st_size for name, entry in entries_in(folder)}
    except FileNotFoundError:
        return None
