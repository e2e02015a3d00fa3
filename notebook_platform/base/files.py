"""Lists and copies many files quickly."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

# Linux's request for a copy that shares its blocks. `fcntl` names it only from Python 3.12.
_FICLONE = 0x40049409


def entries_in(
    folder: str | Path, prefix: str = "", *, missing_ok: bool = False
) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Yields all that a folder holds at any depth, except folders, by its path there."""
    try:
        entries = list(os.scandir(folder))
    except (FileNotFoundError, NotADirectoryError):
        if missing_ok:
            return
        raise
    for entry in entries:
        if entry.is_dir(follow_symlinks=False):
            yield from entries_in(entry.path, f"{prefix}{entry.name}/", missing_ok=missing_ok)
        else:
            yield prefix + entry.name, entry


def copy_file(source: Path, target: Path) -> None:
    """Copies a file with its mode and times, which takes no space on XFS and Btrfs."""
    try:
        with source.open("rb") as reader, target.open("wb") as writer:
            fcntl.ioctl(writer, _FICLONE, reader.fileno())
    except OSError:
        shutil.copyfile(source, target)
    shutil.copystat(source, target)
