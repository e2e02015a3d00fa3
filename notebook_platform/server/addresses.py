"""Finds the addresses, besides loopback, at which the server is meant to be reached."""

import os
import time
from contextlib import suppress

from notebook_platform.registry.project import find_project


class Addresses:
    """Follows `url:` in platform.yaml, which may be written long after the server starts."""

    def __init__(self, max_age: float = 2) -> None:
        self._max_age = max_age
        self._read_at = float("-inf")
        self._file_url: str | None = None

    def urls(self) -> list[str]:
        """Returns the last `url:` that could be read, and `NBP_URL`, as far as they are set."""
        if time.monotonic() - self._read_at >= self._max_age:
            self._read_at = time.monotonic()
            # People need the UI most when the project is broken.
            with suppress(Exception):
                self._read()
        return [url for url in (self._file_url, os.environ.get("NBP_URL")) if url]

    def _read(self) -> None:
        if platform := find_project().platform_file.partial:
            # The default names port 3000, where another program may be listening.
            self._file_url = platform.url if "url" in platform.model_fields_set else None
