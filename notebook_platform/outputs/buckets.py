"""Stores managed outputs in S3, GCS or Azure."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from notebook_platform.outputs.environments import ActiveEnvironment
from notebook_platform.outputs.errors import output_error
from notebook_platform.outputs.storage import Storage, cached_folder, sizes_in
from notebook_platform.registry.environment_secrets import refuse_foreign_sign_in
from notebook_platform.registry.models.outputs import STORAGE_EXTRAS

_PROBE = "_conditional_writes"


def open_bucket(environment: ActiveEnvironment, address: str) -> Any:
    """Returns an address's `UPath`, with the environment's `storage_options` for that cloud."""
    from upath import UPath

    extra = STORAGE_EXTRAS.get(address.partition("://")[0])
    options: dict[str, Any] = {}
    if extra == STORAGE_EXTRAS.get(environment.storage.partition("://")[0]):
        for name, secret in environment.settings.storage_options.items():
            text = secret.reveal(environment.project.root)
            options[name] = {"true": True, "false": False}.get(text.lower(), text)
    refuse_foreign_sign_in(environment.project.platform, environment.name, extra, options)
    try:
        # Another machine may publish at any moment, so no listing may be remembered.
        root = UPath(address, **options, use_listings_cache=False, skip_instance_cache=True)
        root.fs  # noqa: B018
    except ImportError:
        raise output_error(
            f"The storage {address} needs a package that is not installed. "
            f'Run: pip install "notebook-platform[{extra}]"'
        ) from None
    return root


class BucketStorage(Storage):
    """A bucket. Tasks use local copies, so that every library works with no cloud set-up."""

    def __init__(self, environment: ActiveEnvironment) -> None:
        super().__init__(environment.storage)
        self._environment = environment

    @cached_property
    def _root(self) -> Any:
        return open_bucket(self._environment, self.root)

    def _key(self, path: str) -> str:
        return f"{self._root.path.rstrip('/')}/{path}".rstrip("/")

    def _each(self, operation: str, calls: Sequence[tuple[Any, ...]]) -> list[Any]:
        """Runs transfers side by side. fsspec's own bulk calls read `[` and `*` as patterns."""
        from concurrent.futures import ThreadPoolExecutor

        function = getattr(self._root.fs, operation)
        with ThreadPoolExecutor(8) as pool:
            return list(pool.map(lambda arguments: function(*arguments), calls))

    def exists(self, path: str) -> bool:
        # `fs.exists` can answer "no" when it was refused, and that would read as an older version.
        try:
            self._root.fs.info(self._key(path))
        except FileNotFoundError:
            return False
        return True

    def read(self, paths: Sequence[str]) -> list[bytes]:
        return self._each("cat_file", [(self._key(path),) for path in paths])

    def children(self, folder: str) -> list[str]:
        try:
            keys = {key.rstrip("/") for key in self._root.fs.ls(self._key(folder), detail=False)}
        except FileNotFoundError:
            return []
        return sorted(key.rpartition("/")[2] for key in keys - {self._key(folder)})

    def create(self, path: str, content: bytes) -> bool:
        # A server that ignores the condition would let one publisher erase another's version.
        if self._put_new(_PROBE, b"1") and self._put_new(_PROBE, b"1"):
            raise output_error(
                f"The server of {self.root} ignores conditional writes (If-None-Match), so "
                "publishing there could lose data. Upgrade it, or use other storage."
            )
        return self._put_new(path, content)

    def _put_new(self, path: str, content: bytes) -> bool:
        try:
            self._root.fs.pipe_file(self._key(path), content, mode="create")
        except Exception:
            # Servers and clients report a failed condition in many ways.
            if self.exists(path):
                return False
            raise
        return True

    def blank(self, path: str) -> None:
        self._root.fs.pipe_file(self._key(path), b"")

    def remove(self, path: str) -> None:
        with suppress(FileNotFoundError):
            self._each("rm_file", [(key,) for key in self._root.fs.find(self._key(path))])

    def size(self, path: str) -> int:
        found = self._root.fs.find(self._key(path), detail=True)
        return sum(details["size"] for details in found.values())

    @property
    def staging(self) -> Path:
        return self._environment.folder / "staging"

    def store(self, staged: Path, files: Mapping[str, int], folder: str) -> None:
        uploads = [(str(staged / name), self._key(f"{folder}/{name}")) for name in files]
        self._each("put_file", uploads)

    def local(self, folder: str, files: Mapping[str, int]) -> Path:
        def download(draft: Path) -> None:
            for name in files:
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
            downloads = [(self._key(f"{folder}/{name}"), str(draft / name)) for name in files]
            # The caller names the file that is missing.
            with suppress(FileNotFoundError):
                self._each("get_file", downloads)
            for file in filter(Path.is_file, draft.rglob("*")):
                file.chmod(0o444)

        target = self._environment.project.cache / "downloads" / folder.rpartition("/")[2]
        return cached_folder(target, download, lambda: sizes_in(target) == files)
