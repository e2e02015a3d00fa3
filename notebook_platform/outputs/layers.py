"""Storage that only reads another, and storage that lies over another and takes its writes."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NoReturn

from notebook_platform.outputs.errors import output_error
from notebook_platform.outputs.storage import LocalStorage, Storage

_FORK = "fork"


class ReadOnlyStorage(Storage):
    """Another environment's storage, or the real one under a scratch layer."""

    def __init__(self, storage: Storage) -> None:
        super().__init__(storage.root)
        self._storage = storage

    def address(self, path: str) -> str:
        return self._storage.address(path)

    def exists(self, path: str) -> bool:
        return self._storage.exists(path)

    def read(self, paths: Sequence[str]) -> list[bytes]:
        return self._storage.read(paths)

    def children(self, folder: str) -> list[str]:
        return self._storage.children(folder)

    def size(self, path: str) -> int:
        return self._storage.size(path)

    def local(self, folder: str, files: Mapping[str, int]) -> Path:
        return self._storage.local(folder, files)

    def create(self, path: str, content: bytes) -> bool:
        self._refuse()

    def blank(self, path: str) -> None:
        self._refuse()

    def remove(self, path: str) -> None:
        self._refuse()

    @property
    def staging(self) -> Path:
        self._refuse()

    def store(self, staged: Path, files: Mapping[str, int], folder: str) -> None:
        self._refuse()

    def _refuse(self) -> NoReturn:
        raise output_error(f"{self.root} is only read from here, and cannot be changed.")


class LayeredStorage(LocalStorage):
    """A folder that shows the outputs below it, until it forks one in order to write it.

    A forked output's log is that below up to the fork, and this folder's from there on. Its data
    is in either. So an append or a merge builds on the real rows, and copies none.
    """

    def __init__(self, root: str, below: Storage) -> None:
        super().__init__(root)
        self._below = below
        self._forks: dict[str, int] = {}

    def fork(self, key: str, number: int) -> None:
        """Parts an output from the one below after a version, unless that has been done."""
        self.create(f"{key}/{_FORK}", str(number).encode())

    def fork_of(self, key: str) -> int | None:
        """Returns the last version that an output shares with the one below, if they parted."""
        if key not in self._forks and super().exists(path := f"{key}/{_FORK}"):
            self._forks[key] = int(super().read([path])[0])
        return self._forks.get(key)

    def address(self, path: str) -> str:
        return self._below.address(path) if self._is_below(path) else super().address(path)

    def exists(self, path: str) -> bool:
        return self._below.exists(path) if self._is_below(path) else super().exists(path)

    def read(self, paths: Sequence[str]) -> list[bytes]:
        lower = list(filter(self._is_below, paths))
        found = dict(zip(lower, self._below.read(lower), strict=True))
        return [
            found[path] if path in found else Path(self.root, path).read_bytes() for path in paths
        ]

    def children(self, folder: str) -> list[str]:
        if not folder:
            return sorted({*super().children(""), *self._below.children("")})
        key, _, part = folder.partition("/")
        if self._is_below(folder):
            return self._below.children(folder)
        fork = self.fork_of(key)
        return super().children(folder) or ([str(fork)] if fork and part == "latest" else [])

    def local(self, folder: str, files: Mapping[str, int]) -> Path:
        if self._is_below(folder):
            return self._below.local(folder, files)
        return super().local(folder, files)

    def _is_below(self, path: str) -> bool:
        key, part, name = [*path.split("/"), "", ""][:3]
        # An output's name starts with a letter. The batches below are not this layer's to finish.
        if key.startswith("_"):
            return False
        if (fork := self.fork_of(key)) is None or part == "kept_from":
            return True
        if part == "versions" and name:
            return int(name.removesuffix(".json")) <= fork
        return part == "data" and not (super().exists(path) or (self.staging / name).exists())
