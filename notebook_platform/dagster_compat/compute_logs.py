"""Feeds a step's stdout and stderr tabs in the web UI.

Dagster captures a step's file descriptors and starts four processes that echo them to the console.
A task prints in its kernel, not in the step, so its step can write to the capture files directly.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from notebook_platform.runtime.integrations.patches import Patch, apply

_files: dict[str, TextIO] = {}


@contextmanager
def _open_capture(original: object, stream: TextIO, path: str) -> Iterator[None]:
    name = "stdout" if stream is sys.stdout else "stderr"
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with Path(path).open("a", encoding="utf-8", errors="replace") as _files[name]:
        yield
    del _files[name]


def capture_directly() -> None:
    """Makes `write` feed the capture files. Call it in a task's process, before its step."""
    module = "dagster._core.storage.local_compute_log_manager"
    apply(Patch(module, ["mirror_stream_to_file"], _open_capture))


def write(stream: str, text: str) -> None:
    file = _files.get(stream) or getattr(sys, stream)
    file.write(text)
    file.flush()
