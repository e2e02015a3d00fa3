"""Follows a task's Python process for the code that it writes.

It also refuses to open a Git LFS pointer of the project.
"""

import os
import re
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from notebook_platform.base.errors import ErrorCode, TaskError
from notebook_platform.base.lfs import POINTER_CAUSE, is_pointer
from notebook_platform.runtime.code_writes import CODE_SUFFIXES, Journal
from notebook_platform.runtime.installed import is_installed
from notebook_platform.runtime.integrations.patches import (
    Patch,
    apply_to_python,
    share_file_functions,
)

_IN_BACKGROUND = re.compile(r"(?<![&>|])&(?![&>])|\bsetsid\b")
_WRITING = frozenset("wax+")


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
        self._starting = 0
        """This many calls are about to start a program, or are waiting in `os.system`."""
        self._has_programs = self._has_orphans = False

    def start(self) -> None:
        # An audit hook would see the same, but any hook doubles the time of code such as deepcopy.
        apply_to_python(
            Patch("io", ["open"], self._before(self._opened)),
            Patch("os", ["open"], self._before(self._opened_descriptor)),
            Patch("os", ["rename", "replace", "link", "symlink"], self._before(self._moved)),
            Patch("os", ["remove", "unlink"], self._before(self._removed)),
            Patch("shutil", ["rmtree"], self._before(self._removed)),
            Patch("os", ["system", "posix_spawn", "posix_spawnp", "execv", "execve"], self._run),
            Patch("multiprocessing.util", ["spawnv_passfds"], self._run),
            Patch("subprocess:Popen", ["__init__"], self._run),
            Patch("subprocess:Popen", ["wait"], self._wait),
        )
        share_file_functions()
        os.register_at_fork(after_in_child=self._begin_process)

    def _before(self, note: Callable[..., None]) -> Callable[..., Any]:
        def wrapper(original: Any, /, *arguments: Any, **options: Any) -> Any:
            __tracebackhide__ = True
            # Taking a note opens files too.
            if (thread := threading.get_ident()) not in self._busy:
                self._busy.add(thread)
                try:
                    note(*arguments, **options)
                finally:
                    self._busy.discard(thread)
            return original(*arguments, **options)

        return wrapper

    def _opened(self, file: Any = None, mode: object = "r", *rest: Any, **options: Any) -> None:
        if not _WRITING.isdisjoint(str(mode)):
            self._changed(file)
        elif (path := _absolute(file)).startswith(self._root) and is_pointer(path):
            raise TaskError(ErrorCode.GIT_ERROR, f"Cannot read {path}: {POINTER_CAUSE}.")

    def _opened_descriptor(
        self, path: Any = None, flags: int = 0, *rest: Any, **options: Any
    ) -> None:
        self._opened(path, "w" if flags & (os.O_WRONLY | os.O_RDWR) else "r")

    def _moved(self, src: Any = None, dst: Any = None, *rest: Any, **options: Any) -> None:
        self._changed(dst, is_folder=os.path.isdir(_absolute(src)))  # noqa: PTH112

    def _removed(self, path: Any = None, *rest: Any, **options: Any) -> None:
        if options.get("dir_fd") is None:
            self._changed(path, is_folder=os.path.isdir(_absolute(path)))  # noqa: PTH112

    def _changed(self, file: Any, *, is_folder: bool = False) -> None:
        path = _absolute(file)
        is_code = is_folder or Path(path).suffix.lower() in CODE_SUFFIXES
        if not is_code and self._mirror and path.startswith(self._root):
            is_code = os.path.isfile(Path(self._mirror, path.removeprefix(self._root)))  # noqa: PTH113
        if is_code and path and not is_installed(path):
            self._journal.wrote(path)

    def _run(self, original: Any, /, *arguments: Any, **options: Any) -> Any:
        __tracebackhide__ = True
        words = (*arguments[:2], options.get("args"), options.get("command"))
        shown = repr([one for one in words if isinstance(one, str | bytes | list | tuple)])
        # Spark writes only data, and its JVM lives as long as the task.
        if "spark-submit" in shown and "pyspark-shell" in shown:
            return original(*arguments, **options)
        try:
            with self._lock:
                self._starting += 1
                self._has_orphans |= bool(_IN_BACKGROUND.search(shown))
                if not self._has_programs:
                    self._journal.programs_began()
                    self._has_programs = True
            return original(*arguments, **options)
        finally:
            with self._lock:
                self._starting -= 1
            self.look_for_end()

    def _wait(self, original: Any, /, *arguments: Any, **options: Any) -> Any:
        __tracebackhide__ = True
        status = original(*arguments, **options)
        self.look_for_end()
        return status

    def look_for_end(self) -> None:
        """Notes it if the last of the programs has ended."""
        with self._lock:
            is_sure = self._has_programs and not (self._has_orphans or self._starting)
            if is_sure and not _has_children():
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
