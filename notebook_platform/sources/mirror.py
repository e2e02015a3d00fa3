"""Copies the code that tasks use, so that later edits do not reach them."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from notebook_platform.registry.project import Project
from notebook_platform.registry.task_types.spec import CodeFormat
from notebook_platform.sources.package_files import LARGE_FILE, package_of, source_files
from notebook_platform.sources.python_project import lock_files
from notebook_platform.sources.source import mirrored
from notebook_platform.sources.used_code import UsedCode


class Mirror:
    """Fills a folder with copies of a project's files, in the project's layout."""

    def __init__(self, project: Project, folder: Path) -> None:
        self._project = project
        self._folder = folder
        self._copied: set[Path] = set()
        # The copy is read, since the file itself may be saved again at any moment.
        self._used = UsedCode(
            project, lambda path: self._copy_of(path) if self.copy(path) else None
        )

    def add(self, files: Iterable[tuple[Path, CodeFormat]]) -> set[Path]:
        """Copies and returns tasks' files, and the notebooks and modules that those use."""
        files = dict.fromkeys(files)
        # The packages that the code runs with are as much a part of it as its modules.
        for path in lock_files(self._project.root) if files else ():
            self.copy(path)
        for file in (file for file, kind in files if kind == "package"):
            for path in source_files(package_of(file)):
                self.copy(path, may_link=path != file)
        used = {path for file in files for path, _ in self._used.follow(*file)}
        # Last run's copy of a module that the code writes for itself would hide the new one.
        for path in (self._used.generated & self._copied) - {path for path, _ in files}:
            self._copy_of(path).unlink(missing_ok=True)
        return used

    def copy(self, path: Path, *, may_link: bool = False) -> bool:
        """Copies a file once, and returns whether it could. Its task reports an unreadable one."""
        if path not in self._copied:
            if not os.access(path, os.R_OK) or not path.is_file():
                return False
            self._copy_of(path).parent.mkdir(parents=True, exist_ok=True)
            try:
                is_data = may_link and path.stat().st_size > LARGE_FILE
                if not (is_data and _linked(path, self._copy_of(path))):
                    shutil.copy2(path, self._copy_of(path))
            except FileNotFoundError:
                # Some editors save by deleting the file and writing it anew.
                return False
            self._copied.add(path)
        return True

    def _copy_of(self, path: Path) -> Path:
        return mirrored(self._project.root, self._folder, path)


def _linked(path: Path, link: Path) -> bool:
    try:
        link.hardlink_to(path)
    except OSError:
        return False
    return True
