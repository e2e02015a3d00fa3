"""Follows the parts of platform.yaml that the server itself needs, while it runs."""

import os
import time
from contextlib import suppress
from pathlib import Path

from notebook_platform.registry.models.access import Access
from notebook_platform.registry.parser import platform_files
from notebook_platform.registry.project import URL_VARIABLE, Project


class Settings:
    """Keeps the last `url:` and `access:` that were valid, so a broken project keeps its UI."""

    def __init__(self, root: Path, max_age: float = 1) -> None:
        self.root, self._max_age = root, max_age
        self._read_at = float("-inf")
        self._texts: list[bytes] | None = None
        self._file_url: str | None = None
        self._access = Access()

    @property
    def urls(self) -> list[str]:
        """These are `url:` and `NBP_URL`, as far as they are set."""
        self._refresh()
        return [url for url in (self._file_url, os.environ.get(URL_VARIABLE)) if url]

    @property
    def access(self) -> Access:
        self._refresh()
        return self._access

    def _refresh(self) -> None:
        if time.monotonic() - self._read_at >= self._max_age:
            with suppress(Exception):
                self._read()
            self._read_at = time.monotonic()

    def _read(self) -> None:
        texts = [file.read_bytes() for file in platform_files(self.root)]
        if texts == self._texts:
            return
        self._texts, file = texts, Project(self.root).platform_file
        if not (platform := file.partial):
            return
        # The default names port 3000, where another program may be listening.
        self._file_url = platform.url if "url" in platform.model_fields_set else None
        if not file.errors:
            self._access = platform.access
        elif file.document and not file.document.problems:
            # A partial model lacks its bad keys, and a rule without its mistyped limit has none.
            self._access = Access.model_validate(file.document.data["access"])
