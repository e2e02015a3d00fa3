"""Copies a folder for a scratch layer, but only once something needs the copy.

A note beside the copy's place names its source, so any process can make it.
"""

import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path

from notebook_platform.base.atomic import DRAFT, discard, draft_folder, write_file
from notebook_platform.base.delta_commit import LOG_FOLDER
from notebook_platform.base.errors import NbpError
from notebook_platform.base.files import copy_file
from notebook_platform.base.locks import locked

# Delta gives each data file a name of its own, and never writes to it again.
_NEVER_REWRITTEN = re.compile(
    r"\.?(?:part-|cdc-|deletion_vector_).*[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
)
_SPARE_BYTES = 1 << 30
"""What a copy leaves free on the disk, which real runs use too."""
_SMALL_BYTES = 1 << 20


def promise_copy(source: Path, target: Path) -> None:
    """Notes that the target is to start as a copy of the source."""
    if not (note := _note(target, "source")).exists():
        with suppress(FileExistsError):
            # A relative path lets the project move.
            write_file(note, os.fsencode(os.path.relpath(source, target.parent)), exclusive=True)


def stand_in_for(folder: Path) -> Path:
    """Returns where to read a folder without copying it: itself, or the source that it awaits."""
    source = _awaited(folder)
    return stand_in_for(source) if source else folder


def make_copy(
    target: Path, steady: Callable[[Path], AbstractContextManager[object]] = nullcontext
) -> None:
    """Makes the copy that was promised, if any. `steady` keeps a source from changing."""
    if _awaited(target) is None:
        return
    with locked(_note(target, "lock")):
        if _awaited(target) is None:
            return
        source = stand_in_for(target)
        discard(target)
        with draft_folder(target) as draft, steady(source):
            try:
                _copy_folder(source, draft, Path(os.path.realpath(source)), ())
            except OSError as error:
                raise NbpError(
                    f"Cannot make the scratch copy of {source}: {error}. Free some room or make it "
                    "readable, or use an environment with less data."
                ) from None
        _note(target, "made").touch()


def _note(target: Path, kind: str) -> Path:
    return target.with_name(f".{target.name}.{kind}")


def _awaited(target: Path) -> Path | None:
    note = _note(target, "source")
    if not note.exists() or _note(target, "made").exists():
        return None
    return Path(os.path.normpath(target.parent / os.fsdecode(note.read_bytes())))


def _copy_folder(source: Path, target: Path, root: Path, above: tuple[str, ...]) -> None:
    above = (*above, os.path.realpath(source))
    # Code may rewrite any other file in place, and through a link that would change the real one.
    is_delta = any(Path(folder, LOG_FOLDER).is_dir() for folder in above)
    for path in _children(source):
        copy = target / path.name
        # A real run may delete it meanwhile.
        with suppress(FileNotFoundError):
            if path.is_symlink() and _stays_inside(path, root):
                copy.symlink_to(path.readlink())
            elif path.is_file():
                _copy_file(path, copy, is_delta)
            elif path.is_dir() and os.path.realpath(path) not in above:
                copy.mkdir()
                _copy_folder(path, copy, root, above)


def _children(folder: Path) -> Iterator[Path]:
    # Files that are listed after the log was copied include all that it names.
    if (folder / LOG_FOLDER).is_dir():
        yield folder / LOG_FOLDER
    with suppress(FileNotFoundError):
        for path in sorted(folder.iterdir()):
            if path.name != LOG_FOLDER and not path.name.startswith(DRAFT):
                yield path


def _stays_inside(link: Path, root: Path) -> bool:
    """Returns whether a link's copy would lead into the copy, and not to the real files."""
    text, folder = link.readlink(), Path(os.path.realpath(link.parent))
    is_downward = not text.is_absolute() and ".." not in text.parts
    return is_downward and folder.is_relative_to(root)


def _copy_file(source: Path, target: Path, is_delta: bool) -> None:
    if is_delta and _NEVER_REWRITTEN.match(source.name):
        with suppress(OSError):
            target.hardlink_to(os.path.realpath(source))
            return
    size = source.stat().st_size
    if size > _SMALL_BYTES and shutil.disk_usage(target.parent).free < size + _SPARE_BYTES:
        raise OSError(f"{source} would leave less than 1 GiB free on the disk")
    copy_file(source, target)
