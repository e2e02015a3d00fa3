"""Keeps users' code from changing published files through the folder that it reads.

A view links to the published files. They are read-only, but that does not stop root, which is
what most containers run as. So a file that this process could write is handed over as a copy.
"""

import fcntl
import os
import secrets
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from notebook_platform.base.atomic import discard
from notebook_platform.outputs.errors import output_error
from notebook_platform.outputs.storage import cached_folder, link

# Linux's request for a copy that shares its blocks. `fcntl` names it only from Python 3.12.
_FICLONE = 0x40049409


@contextmanager
def private_folder(view: Path) -> Iterator[Path]:
    """Yields a copy of a view that no other reader sees, and deletes it afterwards."""
    folder = view.with_name(f"{view.name}-{secrets.token_hex(8)}")
    try:
        yield _copy(view, folder, lambda: False)
    finally:
        discard(folder)


def lasting_folder(view: Path) -> Path:
    """Returns a view, or a shared copy of a writable one, for a reader whose end is unknown."""
    stamps = _stamps(view)
    if not any(os.access(view / name, os.W_OK) for name in stamps):
        return view
    folder = view.with_name(f"{view.name}-copy")
    # The copy is made again if a reader has changed it.
    return _copy(view, folder, lambda: _stamps(folder) == stamps)


def _stamps(folder: Path) -> dict[Path, tuple[int, int]]:
    found = {file.relative_to(folder): file.stat() for file in folder.rglob("*") if file.is_file()}
    return {name: (status.st_size, status.st_mtime_ns) for name, status in found.items()}


def _copy(view: Path, folder: Path, is_intact: Callable[[], bool]) -> Path:
    def fill(draft: Path) -> None:
        shutil.copytree(view, draft, copy_function=_link_or_copy, dirs_exist_ok=True)

    try:
        return cached_folder(folder, fill, is_intact)
    except OSError as error:
        # `copytree` lists every file that failed.
        cause = error.args[0][0][2] if isinstance(error, shutil.Error) else error
        raise output_error(
            f"Cannot make the input folder {folder}: {cause}. Check that its disk has room."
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
