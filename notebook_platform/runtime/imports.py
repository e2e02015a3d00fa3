"""Imports the project's modules from their source, never from stale bytecode."""

import sys
from importlib import machinery
from pathlib import Path
from types import CodeType
from typing import Any

from notebook_platform.runtime.exits import compile_guarded


class _FreshLoader(machinery.SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        # Cached bytecode is trusted by size and whole second, which misses a quick edit.
        return compile_guarded(self.get_data(self.path), self.path)


def import_afresh(root: Path) -> None:
    finder_for = machinery.FileFinder.path_hook(
        (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
        (_FreshLoader, machinery.SOURCE_SUFFIXES),
        (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
    )

    def find_in_project(entry: str) -> Any:
        folder = Path(entry).absolute()
        if not folder.is_relative_to(root) or "site-packages" in folder.relative_to(root).parts:
            raise ImportError(f"{entry} holds none of the project's code")
        return finder_for(entry)

    sys.path_hooks.insert(0, find_in_project)
    for entry in [entry for entry in sys.path_importer_cache if Path(entry).is_relative_to(root)]:
        del sys.path_importer_cache[entry]
