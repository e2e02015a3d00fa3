"""Keeps users' code from changing published files through the folder that it reads.

A view links to the published files. They are read-only, but that does not stop root, which is
what most containers run as. So a file that this process could write is handed over as a link only
if a supervisor can guard it, and otherwise as a copy. A copy that stays unchanged is used again.
"""

import os
import secrets
import stat
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from notebook_platform.base.atomic import discard
from notebook_platform.base.files import copy_file, entries_in
from notebook_platform.base.locks import try_lease
from notebook_platform.outputs.errors import output_error
from notebook_platform.outputs.storage import cached_folder, link

Files = Mapping[str, os.stat_result]
"""The status of each file in a folder, by its path there."""
Inode = tuple[int, int]


@contextmanager
def private_folder(
    view: Path, *, is_guarded: bool = False, in_storage: Path | None = None
) -> Iterator[Path]:
    """Yields a folder with a view's files that no other reader sees, and takes it back afterwards.

    `is_guarded` promises that only processes under an `InputGuard` will use it. `in_storage` is a
    free path beside the published files, for when no hard link leads from them to the cache.
    """
    folder = _sibling(view, "")
    linked: dict[str, os.stat_result] = {}
    copied: dict[str, os.stat_result] = {}
    try:
        with _named_errors(view):
            if is_guarded and in_storage and _is_out_of_reach(view):
                folder = in_storage
            files = _files(view)
            for name in _link_read_only(view, files, folder):
                is_linked = is_guarded and _link_to_guard(f"{view}/{name}", f"{folder}/{name}")
                (linked if is_linked else copied)[name] = files[name]
            if copied:
                with _spare_copies(view) as spare:
                    _copy(view, copied, folder, spare, os.rename)
                copied = {name: os.lstat(f"{folder}/{name}") for name in copied}
        try:
            yield folder
        finally:
            _restore_access(view, linked)
            if copied:
                _keep_as_spare(view, folder, copied)
    finally:
        discard(folder)


def lasting_folder(view: Path) -> Path:
    """Returns a view, or a shared copy of a writable one, for a reader whose end is unknown."""
    folder = view.with_name(f"{view.name}-copy")

    def fill(draft: Path) -> None:
        writable = {name: files[name] for name in _link_read_only(view, files, draft)}
        earlier = _latest_first(view, "copy")
        _copy(view, writable, draft, _unchanged(earlier[0]) if earlier else {}, os.link)

    with _named_errors(view):
        files = _files(view)
        if not any(os.access(f"{view}/{name}", os.W_OK) for name in files):
            return view
        # The copy is made again if a reader has changed it.
        return cached_folder(folder, fill, lambda: _is_intact(folder, files))


@contextmanager
def _named_errors(view: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise output_error(
            f"Cannot make an input folder from {view}: {error}. Check that its disk has room."
        ) from None


def _files(folder: Path) -> Files:
    return {name: entry.stat() for name, entry in entries_in(folder)}


def _sibling(view: Path, kind: str) -> Path:
    return view.with_name(f"{view.name}-{kind}{secrets.token_hex(8)}")


def _link_read_only(view: Path, files: Files, folder: Path) -> list[str]:
    """Makes a folder with the files that this process cannot write, and returns the others."""
    for parent in {"", *(name.rpartition("/")[0] for name in files)}:
        (folder / parent).mkdir(parents=True, exist_ok=True)
    writable = []
    for name in files:
        if os.access(f"{view}/{name}", os.W_OK):
            writable.append(name)
        else:
            link(Path(_published(f"{view}/{name}")), folder / name)
    return writable


def _published(file: str) -> str:
    """Returns what a view's file leads to. `Path.resolve` would look at each of its parents."""
    try:
        return os.path.join(file.rpartition("/")[0], os.readlink(file))  # noqa: PTH115, PTH118
    except OSError:
        return file


def _is_out_of_reach(view: Path) -> bool:
    """Returns whether a view's files could be guarded, but are on another volume."""
    file = next((entry.path for _, entry in entries_in(view) if entry.is_symlink()), None)
    return file is not None and os.access(file, os.W_OK) and _can_lease(file)


def _link_to_guard(source: str, target: str) -> bool:
    try:
        os.link(_published(source), target)
    except OSError:
        return False
    # NFS may grant a lease, and take it back when the file gets a link.
    if _can_lease(target):
        return True
    Path(target).unlink()
    return False


def _can_lease(file: str) -> bool:
    descriptor = os.open(file, os.O_RDONLY)
    try:
        return try_lease(descriptor)
    finally:
        os.close(descriptor)


def _restore_access(view: Path, linked: Files) -> None:
    """Undoes a `chown`, `chmod` or `touch` of links, which no lease holds back."""
    for name, before in linked.items():
        with suppress(OSError):
            file = f"{view}/{name}"
            now = os.stat(file)  # noqa: PTH116
            if (now.st_uid, now.st_gid) != (before.st_uid, before.st_gid):
                os.chown(file, before.st_uid, before.st_gid)
            if now.st_mtime_ns != before.st_mtime_ns:
                os.utime(file, ns=(now.st_atime_ns, before.st_mtime_ns))
            if now.st_mode != before.st_mode:
                # Another task may have made the file a program, and be about to run it.
                Path(file).chmod(stat.S_IMODE(before.st_mode | now.st_mode & 0o111))


def _copy(
    view: Path,
    files: Files,
    folder: Path,
    earlier: Mapping[Inode, str],
    reuse: Callable[[str, str], None],
) -> None:
    for name, status in files.items():
        try:
            reuse(earlier[status.st_dev, status.st_ino], f"{folder}/{name}")
        except (KeyError, OSError):
            copy_file(view / name, folder / name)


def _stamp(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns


def _is_intact(copy: Path, files: Files) -> bool:
    try:
        found = {name: _stamp(status) for name, status in _files(copy).items()}
    except FileNotFoundError:
        return False
    return found == {name: _stamp(status) for name, status in files.items()}


def _unchanged(copy: Path) -> dict[Inode, str]:
    """Returns the files of a view's copy that nobody has changed, by the published file's inode."""
    view = copy.with_name(copy.name.rpartition("-")[0])
    found = {}
    for name, entry in entries_in(copy, missing_ok=True):
        with suppress(OSError):
            published = os.stat(f"{view}/{name}")  # noqa: PTH116
            is_same = _stamp(entry.stat(follow_symlinks=False)) == _stamp(published)
            if is_same and entry.inode() != published.st_ino:
                found[published.st_dev, published.st_ino] = entry.path
    return found


def _latest_first(view: Path, kind: str) -> list[Path]:
    """Returns the folders of one kind that were made for any version of a view's output."""
    times = {}
    for folder in view.parent.glob(f"{view.name.rpartition('-')[0]}-*-{kind}*"):
        with suppress(FileNotFoundError):
            times[folder] = folder.stat().st_mtime_ns
    return sorted(times, key=times.__getitem__, reverse=True)


@contextmanager
def _spare_copies(view: Path) -> Iterator[dict[Inode, str]]:
    """Yields the copies that one earlier task left, and deletes those that are not taken."""
    for spare in _latest_first(view, "spare"):
        claimed = spare.with_name(spare.name.replace("-spare", "-"))
        try:
            spare.rename(claimed)
        except FileNotFoundError:
            continue
        try:
            yield _unchanged(claimed)
        finally:
            discard(claimed)
        return
    yield {}


def _keep_as_spare(view: Path, folder: Path, copied: Files) -> None:
    """Leaves for a later task the copies that this one has not touched."""
    with suppress(OSError):
        # What a task put in the folder's place is not ours to empty.
        if folder.is_symlink():
            return
        for name, entry in entries_in(folder):
            now, before = entry.stat(follow_symlinks=False), copied.get(name)
            # Code can set a file's modification time back, but not its change time.
            if not (
                before and os.path.samestat(now, before) and now.st_ctime_ns == before.st_ctime_ns
            ):
                Path(entry.path).unlink()
        os.utime(folder)
        folder.rename(_sibling(view, "spare"))
