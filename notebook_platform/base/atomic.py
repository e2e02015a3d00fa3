"""Creates, replaces and deletes files and folders so that no reader sees a part of one."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

DRAFT = ".draft-"
TRASH = ".trash-"


@contextmanager
def draft_of(target: Path, *, exclusive: bool = False) -> Iterator[Path]:
    """Yields a hidden path. The file or folder that is made there then takes the target's name.

    With `exclusive`, a file raises `FileExistsError` rather than replace the target. A folder
    leaves one that a rival made first.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(DRAFT + os.urandom(8).hex())
    try:
        yield draft
        try:
            # Unlike a rename, a link never replaces; unlike a lock, it holds across machines.
            (os.link if exclusive else os.replace)(draft, target)
        except OSError:
            if not (draft.is_dir() and target.is_dir()):
                raise
    finally:
        discard(draft)


@contextmanager
def draft_folder(target: Path) -> Iterator[Path]:
    """Yields an empty folder, which becomes the target as in `draft_of`."""
    with draft_of(target) as draft:
        draft.mkdir()
        yield draft


def write_file(
    file: Path,
    content: str | bytes,
    *,
    mode: int | None = None,
    durable: bool = False,
    exclusive: bool = False,
) -> None:
    """Writes a whole file, text as UTF-8. A `durable` one is on the disk when this returns."""
    with draft_of(file, exclusive=exclusive) as draft:
        draft.touch(0o666 if mode is None else 0o600)
        draft.write_bytes(
            content.encode(errors="backslashreplace") if isinstance(content, str) else content
        )
        if mode is not None:
            draft.chmod(mode)
        if durable:
            flush(draft)
    if durable:
        flush(file.parent)


def flush(path: Path) -> None:
    """Waits until a file, or a folder's list of names, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def discard(path: Path) -> None:
    """Deletes a file or a folder so that nobody finds half of it under its name."""
    with suppress(FileNotFoundError, NotADirectoryError):
        trash = path.rename(path.with_name(f"{TRASH}{os.urandom(8).hex()}"))
        if trash.is_symlink() or not trash.is_dir():
            trash.unlink()
            return
        # A notebook can leave read-only folders, as `shutil.copytree` does.
        for folder, _, _ in os.walk(trash):
            with suppress(PermissionError):
                Path(folder).chmod(0o700)
        shutil.rmtree(trash, ignore_errors=True)
