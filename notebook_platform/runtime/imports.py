"""Imports the project's modules from their source, never from stale bytecode."""

import sys
from importlib import machinery
from pathlib import Path
from types import CodeType
from typing import Any

from notebook_platform.runtime.exits import compile_guarded
from notebook_platform.runtime.installed import is_installed


class _FreshLoader(machinery.SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        # Cached bytecode is trusted by size and whole second, which misses a quick edit.
        return compile_guarded(self.get_data(self.path), self.path)


class _ThroughPathHooks:
    """Makes the finder of one of setuptools' editable installs load what the path hooks give."""

    def __init__(self, finder: Any) -> None:
        self._finder = finder

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        spec = self._finder.find_spec(name, path, target)
        if not (spec and spec.origin):
            return spec
        folder = Path(spec.origin).parents[1 if spec.submodule_search_locations else 0]
        usual = machinery.PathFinder.find_spec(name, [str(folder)])
        return usual if usual and usual.origin == spec.origin else spec


def import_afresh(root: Path) -> None:
    finder_for = machinery.FileFinder.path_hook(
        (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
        (_FreshLoader, machinery.SOURCE_SUFFIXES),
        (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
    )

    def find_in_project(entry: str) -> Any:
        folder = Path(entry).absolute()
        if not folder.is_relative_to(root) or is_installed(folder):
            raise ImportError(f"{entry} holds none of the project's code")
        return finder_for(entry)

    sys.path_hooks.insert(0, find_in_project)
    for position, finder in enumerate(sys.meta_path):
        if getattr(finder, "__module__", "").startswith("__editable__"):
            sys.meta_path[position] = _ThroughPathHooks(finder)
    for entry in [entry for entry in sys.path_importer_cache if Path(entry).is_relative_to(root)]:
        del sys.path_importer_cache[entry]
