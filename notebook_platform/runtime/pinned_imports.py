"""Imports the project's modules from the copies that their run pinned.

`sys.path` and `__file__` keep naming the project, so that a module still finds the data beside it.
"""

import linecache
import os
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from importlib import machinery, util
from importlib.abc import PathEntryFinder
from pathlib import Path
from types import CodeType, ModuleType
from typing import cast

from notebook_platform.runtime.code_writes import CodeWrites
from notebook_platform.runtime.exits import compile_guarded
from notebook_platform.runtime.file_watch import FileWatch
from notebook_platform.runtime.session import Session
from notebook_platform.runtime.startup import overlay_packages

_START_FILE = "zzzz-nbp-version.pth"
"""Python reads this last, when the files before it have made this package importable."""
_is_pinned = False


class _PinnedLoader(machinery.SourceFileLoader):
    def __init__(self, name: str, live: Path, copy: Path, notes_edits: bool) -> None:
        super().__init__(name, str(live))
        self._copy = copy
        self._notes_edits = notes_edits

    def get_data(self, path: str) -> bytes:
        return self._copy.read_bytes() if path == self.path else super().get_data(path)

    def get_code(self, fullname: str) -> CodeType:
        # The bytecode in __pycache__ belongs to the live file, so it is neither read nor written.
        content = self._copy.read_bytes()
        with suppress(OSError):
            if self._notes_edits and Path(self.path).read_bytes() != content:
                note = f"{self.path} has changed since the run began. This run keeps the old text."
                print(note, file=sys.stderr)
        code = compile_guarded(content, self.path)
        # With no modification time, tracebacks do not check these lines against the live file.
        lines = util.decode_source(content).splitlines(keepends=True)
        linecache.cache[self.path] = (len(content), None, lines, self.path)
        return code


# As a FileFinder, it can be listed by pkgutil.
class _PinnedFinder(machinery.FileFinder):
    """Finds a folder's pinned modules, and leaves those with no copy to the `usual` finder."""

    def __init__(
        self, live: Path, copies: Path, usual: PathEntryFinder | None, writes: CodeWrites
    ) -> None:
        super().__init__(str(live))
        self._usual = usual
        self._copies = copies
        self._writes = writes

    def find_spec(
        self, fullname: str, target: ModuleType | None = None
    ) -> machinery.ModuleSpec | None:
        name = fullname.rpartition(".")[2]
        for relative in (Path(name, "__init__.py"), Path(f"{name}.py")):
            live, copy = self.path / relative, self._copies / relative
            if copy.is_file() and not self._writes.supersedes(live, copy):
                loader = _PinnedLoader(fullname, live, copy, not self._writes.version)
                return util.spec_from_file_location(fullname, live, loader=loader)
        spec = self._usual.find_spec(fullname, target) if self._usual else None
        if spec is None and (self._copies / name).is_dir():
            spec = machinery.ModuleSpec(fullname, None)
            spec.submodule_search_locations = [str(Path(self.path, name))]
        return spec

    def invalidate_caches(self) -> None:
        if self._usual:
            self._usual.invalidate_caches()


def activate(root: str, mirror: str, writes: CodeWrites) -> None:
    """Makes each later import of a module under `root` read its copy in `mirror`, if any."""
    other_hooks = list(sys.path_hooks)

    def usual_finder(entry: str) -> PathEntryFinder | None:
        for hook in other_hooks:
            with suppress(ImportError):
                return cast(PathEntryFinder, hook(entry))
        return None

    def finder_for(entry: str) -> _PinnedFinder:
        folder = Path(os.path.normpath(Path(entry).absolute()))
        if folder.is_relative_to(root) and (copies := mirror / folder.relative_to(root)).is_dir():
            return _PinnedFinder(folder, copies, usual_finder(entry), writes)
        raise ImportError(f"{entry} holds no pinned code")

    sys.path_hooks.insert(0, finder_for)
    for entry in list(sys.path_importer_cache):
        with suppress(ImportError):
            sys.path_importer_cache[entry] = finder_for(entry)


def _pin(settings: Mapping[str, str]) -> CodeWrites:
    global _is_pinned
    _is_pinned, writes = True, CodeWrites(Path(settings["writes"]), settings["version"] or None)
    if settings["mirror"]:
        if settings.get("tree", settings["root"]) != settings["root"]:
            # The project is a subfolder of a Python project, whose packages are its code too.
            activate(settings["tree"], settings["tree_mirror"], writes)
        activate(settings["root"], settings["mirror"], writes)
    return writes


def pin_at_start(settings: Mapping[str, str]) -> None:
    """Gives a version's modules to a Python that the task starts, such as a spawned worker."""
    # The task's own process reads its overlay's .pth files again after a `%pip`.
    if not _is_pinned:
        _pin(settings)


def install(session: Session | None, settings: Mapping[str, str]) -> None:
    writes = _pin(settings)
    if session and settings["version"] and settings["mirror"]:
        line = f"import {__name__} as pins; pins.pin_at_start({dict(settings)!a})\n"
        (overlay_packages() / _START_FILE).write_text(line)
    journal = partial(writes.new_journal, settings["task"])
    watch = FileWatch(settings["root"], settings["mirror"], journal)
    watch.start()
    if session and session.shell:
        session.shell.events.register("post_execute", watch.look_for_end)
