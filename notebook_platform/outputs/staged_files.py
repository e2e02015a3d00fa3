"""Checks and lists the files that a task left in its `location`."""

import re
import shutil
import stat
from pathlib import Path

from notebook_platform.base.atomic import discard, draft_of
from notebook_platform.outputs.errors import output_error

# What Spark and Hadoop leave beside their data.
_MARKER_FILES = re.compile(r"_SUCCESS|_temporary|\..+\.crc|\.spark-staging-.+")


def seal(folder: Path, name: str) -> dict[str, int]:
    """Replaces a folder's links by copies, and returns the size of each file by its path."""
    try:
        _detach(folder)
        if not folder.exists():
            folder.mkdir()
        if not folder.is_dir():
            raise output_error(
                f'The location of "{name}" was replaced by a file. It is a folder: write inside '
                'it, as in f"{location}/data.parquet".'
            )
        return dict(sorted(_files(folder, "", name)))
    except (OSError, RuntimeError) as error:
        raise output_error(
            f'Cannot take in the files of "{name}": {error}. Write plain files to its location.'
        ) from None


def _files(folder: Path, prefix: str, name: str) -> list[tuple[str, int]]:
    found = []
    folder.chmod(folder.stat().st_mode | stat.S_IRWXU)
    for path in list(folder.iterdir()):
        if _MARKER_FILES.fullmatch(path.name):
            discard(path)
            continue
        _detach(path)
        relative = prefix + path.name
        if re.search(r"[\ud800-\udfff]", relative) or not (path.is_dir() or path.is_file()):
            raise output_error(
                f'{relative!a} in the location of "{name}" is not a plain file with a UTF-8 name. '
                "Remove it before the task ends."
            )
        if path.is_dir():
            found += _files(path, f"{relative}/", name)
        else:
            found.append((relative, path.stat().st_size))
    return found


def _detach(path: Path) -> None:
    """Replaces a link by a copy, since what it leads to could change after publishing."""
    if not (path.is_symlink() or (path.is_file() and path.stat().st_nlink > 1)):
        return
    source = path.resolve(strict=True)
    if source in path.parent.resolve().joinpath(path.name).parents:
        raise RuntimeError(f"{path.name} is a link to a folder that holds it")
    with draft_of(path) as copy:
        (shutil.copytree if source.is_dir() else shutil.copy)(source, copy)
        path.unlink()
