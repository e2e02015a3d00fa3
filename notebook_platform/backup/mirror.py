"""Keeps a hidden folder equal to a live one, so that later deletions cannot reach its files."""

import os
import shutil
import stat
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from notebook_platform.backup import selection
from notebook_platform.backup.selection import Kind
from notebook_platform.backup.sqlite_copies import SIDE_FILES, is_database
from notebook_platform.base.atomic import discard
from notebook_platform.base.files import copy_file

Commits = dict[str, int]
"""A digest of each folder whose files commit something, by its path."""
_Listing = dict[str, os.DirEntry[str]]


@dataclass
class Mirror:
    kinds: Mapping[str, Kind | None]
    """The folders that are not what their place suggests. `None` leaves a path out."""
    linked_files: set[str] = field(default_factory=set)
    """The files that are taken by their content even if they are symbolic links."""
    commits: Commits = field(default_factory=dict)
    """What `update` has seen since this was last emptied."""
    databases: dict[str, str] = field(default_factory=dict)
    """The SQLite files, which need a copy of their own kind, by where that belongs."""
    followed: dict[str, str] = field(default_factory=dict)
    """Where the folder behind each followed link is held, by its real path."""

    def update(self, source: str, target: str, kind: Kind) -> None:
        """Changes only what differs, so that a second call is quick."""
        try:
            live = _listing(source, kind)
            mode = stat.S_IMODE(Path(source).stat().st_mode) | stat.S_IRWXU
        except (FileNotFoundError, NotADirectoryError):
            discard(Path(target))
            return
        if kind in selection.COMMITTING and live:
            self.commits[source] = _digest(live)
        try:
            held = {entry.name: entry for entry in os.scandir(target)}
        except FileNotFoundError:
            held = {}
            Path(target).mkdir(parents=True)
            Path(target).chmod(mode)
        for name, entry in live.items():
            # Whatever goes meanwhile is missed as if it had gone before.
            with suppress(FileNotFoundError):
                self._update_entry(entry, f"{target}/{name}", held.get(name), kind, live)
        for name in held.keys() - live.keys():
            discard(Path(target, name))

    def _update_entry(
        self,
        entry: os.DirEntry[str],
        target: str,
        held: os.DirEntry[str] | None,
        kind: Kind,
        siblings: Collection[str],
    ) -> None:
        if entry.path in self.kinds and self.kinds[entry.path] is None:
            return
        follows = selection.follows_links(kind) or entry.path in self.linked_files
        if entry.is_dir(follow_symlinks=follows):
            inner = self.kinds.get(entry.path) or selection.kind_of(kind, entry.path, siblings)
            if held and not (inner and held.is_dir(follow_symlinks=False)):
                discard(Path(target))
            if entry.is_symlink():
                self.followed[os.path.realpath(entry.path)] = target
            if inner and not (held and inner is Kind.WRITE):
                self.update(entry.path, target, inner)
        elif entry.is_file(follow_symlinks=follows):
            if kind is not Kind.WRITE and _is_database(entry.path, siblings):
                self.databases[target] = entry.path
            elif not _is_side_file(entry.path) and not (held and _is_same(entry, held, kind)):
                if held:
                    discard(Path(target))
                _hold(
                    entry.path, target, selection.may_link(kind, entry) and not entry.is_symlink()
                )
        elif entry.is_symlink() and not follows:
            text = Path(entry).readlink()
            if not (held and held.is_symlink() and Path(held).readlink() == text):
                discard(Path(target))
                Path(target).symlink_to(text)


def commits_now(earlier: Commits) -> Commits:
    """Looks again at the folders that an update has seen, which takes no walk."""
    found = {}
    for folder in earlier:
        with suppress(FileNotFoundError, NotADirectoryError):
            found[folder] = _digest(_listing(folder, Kind.COMMITS))
    return found


def _listing(folder: str, kind: Kind) -> _Listing:
    return {one.name: one for one in os.scandir(folder) if selection.is_taken(kind, one.name)}


def _digest(listing: _Listing) -> int:
    # The mirror's link keeps a replaced file's inode from being used again.
    return hash(frozenset((name, entry.inode()) for name, entry in listing.items()))


def _is_database(path: str, siblings: Collection[str]) -> bool:
    name = path.rpartition("/")[2]
    is_likely = name.endswith((".db", ".sqlite", ".sqlite3")) or f"{name}-wal" in siblings
    return is_likely and is_database(path)


def _is_side_file(path: str) -> bool:
    return path.endswith(SIDE_FILES) and is_database(path.rpartition("-")[0])


def _is_same(entry: os.DirEntry[str], held: os.DirEntry[str], kind: Kind) -> bool:
    if not held.is_file(follow_symlinks=False):
        return False
    if kind is Kind.VERSIONS:
        return True
    live, own = entry.stat(), held.stat()
    if os.path.samestat(live, own):
        return True
    # A file may be replaced by one of the same size within one tick of the clock.
    is_alike = (live.st_size, live.st_mtime_ns) == (own.st_size, own.st_mtime_ns)
    return is_alike and (live.st_ctime_ns < own.st_ctime_ns or live.st_size > selection.SMALL_BYTES)


def _hold(source: str, target: str, may_link: bool) -> None:
    if may_link:
        # Links cross no volumes, and Linux allows them only to a file's owner.
        with suppress(OSError):
            os.link(source, target)
            return
    # Its time is taken first, so that a write during the copying shows at the next update.
    status = os.stat(source)  # noqa: PTH116
    if status.st_size > selection.SMALL_BYTES:
        copy_file(Path(source), Path(target))
    else:
        shutil.copyfile(source, target)
    os.chmod(target, stat.S_IMODE(status.st_mode) | stat.S_IRUSR)  # noqa: PTH101
    os.utime(target, ns=(status.st_mtime_ns, status.st_mtime_ns))
