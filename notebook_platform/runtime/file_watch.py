"""Follows a task's Python process through audit events, for the code that it writes.

It also refuses to open a Git LFS pointer of the project.
"""

import os
import re
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from notebook_platform.base.errors import ErrorCode, TaskError
from notebook_platform.base.lfs import POINTER_CAUSE, is_pointer
from notebook_platform.runtime.code_writes import CODE_SUFFIXES, Journal

_IN_BACKGROUND = re.compile(r"(?<![&>|])&(?![&>])|\bsetsid\b")


class FileWatch:
    def __init__(self, root: str, mirror: str | None, new_journal: Callable[[], Journal]) -> None:
        self._root = os.path.join(root, "")  # noqa: PTH118
        self._mirror = mirror
        self._new_journal = new_journal
        self._begin_process()

    def _begin_process(self) -> None:
        self._journal = self._new_journal()
        self._lock = threading.RLock()
        self._busy: set[int] = set()
        self._starting: set[int] = set()
        """The threads that have announced a program which may not have started yet."""
        self._has_programs = self._has_orphans = False

    def start(self) -> None:
        handlers: dict[str, Callable[..., None]] = {
            "open": self._opened,
            "exec": self._look_for_end,
            **dict.fromkeys(("os.rename", "os.link", "os.symlink"), self._moved),
            **dict.fromkeys(("os.remove", "shutil.rmtree"), self._removed),
            **dict.fromkeys(
                ("subprocess.Popen", "os.system", "os.posix_spawn", "os.exec", "pty.spawn"),
                self._started,
            ),
        }

        def hear(event: str, arguments: tuple[Any, ...]) -> None:
            if event in handlers and (thread := threading.get_ident()) not in self._busy:
                self._busy.add(thread)
                try:
                    handlers[event](*arguments)
                finally:
                    self._busy.discard(thread)

        os.register_at_fork(after_in_child=self._begin_process)
        sys.addaudithook(hear)

    def _opened(self, file: Any, mode: object, flags: int) -> None:
        self._look_for_end()
        if isinstance(file, int):
            # multiprocessing announces no process that it spawns, but opens a pipe to each.
            if (
                not self._has_programs
                and "multiprocessing.spawn" in sys.modules
                and _has_children()
            ):
                self._started()
        elif flags & (os.O_WRONLY | os.O_RDWR):
            self._changed(file)
        elif (path := _absolute(file)).startswith(self._root) and is_pointer(path):
            raise TaskError(ErrorCode.GIT_ERROR, f"Cannot read {path}: {POINTER_CAUSE}.")

    def _moved(self, source: Any, target: Any, *unused: object) -> None:
        self._changed(target, is_folder=os.path.isdir(source))  # noqa: PTH112

    def _removed(self, file: Any, folder: int | None) -> None:
        if folder in (None, -1):
            self._changed(file, is_folder=os.path.isdir(file))  # noqa: PTH112

    def _changed(self, file: Any, *, is_folder: bool = False) -> None:
        path = _absolute(file)
        is_code = is_folder or Path(path).suffix.lower() in CODE_SUFFIXES
        if not is_code and self._mirror and path.startswith(self._root):
            is_code = os.path.isfile(Path(self._mirror, path.removeprefix(self._root)))  # noqa: PTH113
        if is_code and path and "/site-packages/" not in path:
            self._journal.wrote(path)

    def _started(self, *command: object) -> None:
        shown = repr(command[:2])
        # Spark writes only data, and its JVM lives as long as the task.
        if "spark-submit" in shown and "pyspark-shell" in shown:
            return
        with self._lock:
            self._starting.add(threading.get_ident())
            self._has_orphans |= bool(_IN_BACKGROUND.search(shown))
            if not self._has_programs:
                self._journal.programs_began()
                self._has_programs = True

    def _look_for_end(self, *unused: object) -> None:
        # No event tells that a program has ended, so the next cell or file is the time to look.
        if self._has_programs and not self._has_orphans:
            with self._lock:
                self._starting.discard(threading.get_ident())
                if not self._starting and not _has_children():
                    self._has_programs = False
                    self._journal.programs_ended()


def _absolute(file: Any) -> str:
    # The working folder may have been deleted, and a bad argument is for the call to refuse.
    with suppress(OSError, TypeError):
        return os.path.abspath(os.fsdecode(file))  # noqa: PTH100
    return ""


def _has_children() -> bool:
    # macOS has no waitid before Python 3.13.
    try:
        if hasattr(os, "waitid"):
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return False
    return True
