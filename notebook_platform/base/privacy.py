"""Keeps a folder from the machine's other users, unless it is shared with a group."""

import logging
import os
import stat
from contextlib import suppress
from functools import cache
from pathlib import Path

from notebook_platform.base.errors import NbpError

_PRIVATE = stat.S_IRWXU
_SHARED = stat.S_IRWXU | stat.S_IRWXG | stat.S_ISGID
_GROUPS_FOLDER = stat.S_IWGRP | stat.S_ISGID


def private_folder(folder: Path) -> Path:
    """Makes the folder if need be, closes it if it is open to everyone, and returns it.

    A folder that is closed to others keeps its mode, so that its owner can let a group in.
    """
    # Whoever writes there names a folder that cannot be made, and a reader needs none.
    with suppress(OSError):
        if not folder.is_symlink() and not folder.exists():
            folder.parent.mkdir(parents=True, exist_ok=True)
            folder.mkdir(_PRIVATE)
            if _belongs_to_group(folder.parent):
                folder.chmod(_SHARED)
        found = folder.stat()
        if stat.S_ISDIR(found.st_mode):
            _check(folder, found)
    return folder


def _belongs_to_group(folder: Path) -> bool:
    """Returns whether it is set up as a team's folder is, or a Kubernetes volume by `fsGroup`."""
    return folder.stat().st_mode & _GROUPS_FOLDER == _GROUPS_FOLDER


def _check(folder: Path, found: os.stat_result) -> None:
    if not os.access(folder, os.X_OK) and found.st_uid != os.geteuid():
        raise NbpError(
            f"{folder} is private to the user {found.st_uid}. Work as that user, or have them "
            'share it with your group, as "Sharing a project" in docs/accounts.md says.'
        )
    if not found.st_mode & stat.S_IRWXO:
        return
    # Not even root closes another's folder, or one like /tmp: it cannot tell whom that locks out.
    if found.st_uid == os.geteuid() and not found.st_mode & stat.S_ISVTX:
        is_inherited = found.st_mode & stat.S_ISGID and _belongs_to_group(folder.parent)
        is_shared = is_inherited or found.st_mode & stat.S_IWGRP
        closed = stat.S_IRWXO if is_shared else stat.S_IRWXO | stat.S_IRWXG
        with suppress(OSError):
            folder.chmod(stat.S_IMODE(found.st_mode) & ~closed)
    if folder.stat().st_mode & stat.S_IRWXO:
        _warn(folder)


@cache
def _warn(folder: Path) -> None:
    logging.getLogger(__name__).warning(
        f"Every user of this machine can open {folder}. Its owner can close it with chmod o-rwx."
    )
