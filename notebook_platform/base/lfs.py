"""Recognises the pointer that Git LFS leaves in place of a file that it has not fetched."""

import os
import re
from contextlib import suppress
from pathlib import Path

POINTER_CAUSE = "it is a Git LFS pointer, not the file itself. Run `git lfs pull`"
_POINTER = re.compile(r"version https://\S+\n(ext-.*\n)*oid sha256:[0-9a-f]{64}\nsize \d+\s*")
_SIZES = range(100, 1024)


def is_pointer_text(text: str) -> bool:
    return len(text) in _SIZES and bool(_POINTER.fullmatch(text))


def is_pointer(path: str | Path) -> bool:
    with suppress(OSError, ValueError):
        # A pipe has no size, and so is not opened.
        if os.stat(path).st_size in _SIZES:  # noqa: PTH116
            return is_pointer_text(Path(path).read_text("utf-8"))
    return False
