"""Keeps users' code from changing published files through the folder that it reads.

A view links to the published files. They are read-only, but that does not stop root, which is
what most containers run as. So a file that this process could write is handed over as a copy.
"""

import fcntl
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from notebook_platform.base.atomic import discard, draft_folder
from notebook_platform.base.errors import ErrorCode, TaskError
from notebook_platform.outputs.storage import link

# Linux's request for a copy that shares its blocks. `fcntl` names it only from Python 3.12.
_FICLONE = 0x40049409


@contextmanager
def private_folder(view: Path) -> Iterator[Path]:
    """The view's files in a folder that no other reader sees, deleted afterwards."""
    folder = view.with_name(f"{view.name}-{secrets.token_hex(8)}")
    try:
        _reproduce(view, folder)
        yield folder
    finally:
        discard(folder)


def lasting_folder(view: Path) -> Path:
    """For a reader whose end is unknown. A copy is shared, and made again if it was changed."""
    stamps = _stamps(view)
    if not any(os.access(view / name, os.W_OK) for name in stamps):
        return view
    folder = view.with_name(f"{view.name}-copy")
    if folder.is_dir() and _stamps(folder) != stamps:
        discard(folder)
    if not folder.is_dir():
        _reproduce(view, folder)
    os.utime(folder)
    return folder


def _stamps(folder: Path) -> dict[Path, tuple[int, int]]:
    found = {file.relative_to(folder): file.stat() for file in folder.rglob("*") if file.is_file()}
    return {name: (status.st_size, status.st_mtime_ns) for name, status in found.items()}


def _reproduce(view: Path, folder: Path) -> None:
    try:
        with draft_folder(folder) as draft:
            shutil.copytree(view, draft, copy_function=_link_or_copy, dirs_exist_ok=True)
    except OSError as error:
        # `copytree` lists every file that failed.
        cause = error.args[0][0][2] if isinstance(error, shutil.Error) else error
        raise TaskError(
            ErrorCode.OUTPUT_ERROR,
            f"Cannot make the input folder {folder}: {cause}. Check that its disk has room.",
        ) from None


def _link_or_copy(source: str, target: str) -> None:
    if not os.access(source, os.W_OK):
        link(Path(source).resolve(), Path(target))
        return
    try:
        with Path(source).open("rb") as reader, Path(target).open("wb") as writer:
            fcntl.ioctl(writer, _FICLONE, reader.fileno())
    except OSError:
        shutil.copyfile(source, target)
    shutil.copystat(source, target)
