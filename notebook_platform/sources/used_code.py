"""Follows a task's code to the notebooks and modules of the project that it uses."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from notebook_platform.base.errors import NbpError
from notebook_platform.base.text import read_text
from notebook_platform.notebooks.analysis.api_usage import api_usage
from notebook_platform.notebooks.formats.cells import code_text
from notebook_platform.notebooks.formats.reader import find_notebook, is_script, read_plain
from notebook_platform.registry.project import Project
from notebook_platform.registry.task_types.spec import CodeFormat
from notebook_platform.runtime.code_writes import CODE_SUFFIXES
from notebook_platform.sources.dependencies import Mentions, mentions_in, module_files
from notebook_platform.sources.package_files import package_of, source_files
from notebook_platform.sources.python_project import code_tree, package_folders
from notebook_platform.sources.source import Source


class UsedCode:
    """Reads each file once, from the place that `content` gives for it, if it gives one."""

    def __init__(self, project: Project, content: Callable[[Path], Path | None]) -> None:
        self._project = project
        self._content = content
        self._mentions: dict[tuple[Path, CodeFormat], Mentions] = {}
        self.generated: set[Path] = set()
        """The files that the code writes and then uses."""
        self._tree = code_tree(project.root)
        # Where `pip install -e .` or PYTHONPATH points into the project, but not its environment.
        self._editable_folders = [
            folder
            for folder in (*map(Path, sys.path), *package_folders(project.root))
            if folder.is_relative_to(self._tree) and not folder.is_relative_to(sys.prefix)
        ]
        self._module_files = cache(lambda name, folder: tuple(module_files(name, folder)))

    def follow(self, start: Path, kind: CodeFormat) -> set[tuple[Path, CodeFormat]]:
        """Returns a task's file, and the notebooks and modules that it uses."""
        folders = {*Source(self._project.root, start).import_folders, *self._editable_folders}
        modules: set[str] = set()
        searched: set[tuple[str, Path]] = set()
        seen: set[tuple[Path, CodeFormat]] = set()
        waiting = {(start, kind)}
        while waiting:
            seen |= waiting
            found: set[tuple[Path, CodeFormat]] = set()
            for path, its_kind in waiting:
                mentions = self._read(path, its_kind)
                bases = {start.parent, path.parent}
                self.generated.update(_under(bases, mentions.generated))
                folders.update(_under(bases, mentions.folders))
                if its_kind == "notebook":
                    folders.add(path.parent)
                found.update((file, "notebook") for file in self._notebooks(bases, mentions))
                for name in mentions.modules:
                    if name.startswith("."):
                        found.update(
                            (file, "script") for file in self._module_files(name, path.parent)
                        )
                    else:
                        modules.add(name)
            # A folder that one file puts on sys.path serves the imports of all the others.
            inside = [folder for folder in folders if folder.is_relative_to(self._tree)]
            for name, folder in {(name, one) for name in modules for one in inside} - searched:
                searched.add((name, folder))
                found.update((file, "script") for file in self._module_files(name, folder))
            waiting = found - seen
        return seen

    def _notebooks(self, bases: set[Path], mentions: Mentions) -> Iterator[Path]:
        for target in mentions.notebooks:
            candidates = set(_under(bases, [target]))
            if target.startswith("/"):
                candidates = {self._project.resolve(text) for text in (target, target.lstrip("/"))}
            for candidate in candidates:
                if (found := find_notebook(candidate)) and found.suffix.lower() in CODE_SUFFIXES:
                    yield found

    def _read(self, path: Path, kind: CodeFormat) -> Mentions:
        if (path, kind) not in self._mentions:
            mentions = Mentions()
            if (file := self._content(path)) and kind in ("notebook", "script"):
                with suppress(NbpError):
                    mentions = _mentions_of(file, kind)
            self._mentions[path, kind] = mentions
        return self._mentions[path, kind]


def used_files(source: Source, kind: CodeFormat) -> set[tuple[Path, CodeFormat]]:
    """Returns a task's file, and the notebooks and modules that its pinned code uses."""
    if kind == "package":
        live, pinned = map(package_of, (source.path, source.as_pinned(source.path)))
        modules = (one for one in source_files(pinned) if one.suffix == ".py")
        return {(live / one.relative_to(pinned), "script") for one in modules}
    files = UsedCode(Project(source.root), source.as_pinned).follow(source.path, kind)
    if (mirror := source.pinned) and source.path.is_relative_to(source.root):
        # A pinned version may use files that the project no longer has.
        used = UsedCode(Project(mirror), lambda path: path)
        files |= {
            (source.root / path.relative_to(mirror), its_kind)
            for path, its_kind in used.follow(source.as_pinned(source.path), kind)
            if path.is_relative_to(mirror)
        }
    return files


def _mentions_of(file: Path, kind: CodeFormat) -> Mentions:
    if kind == "script" or file.suffix == ".ipy" or is_script(file):
        return mentions_in(read_text(file, errors="replace"))
    notebook = read_plain(file, file.name)
    included = (inclusion.target for inclusion in api_usage(notebook).inclusions)
    return mentions_in(code_text(notebook), included)


def _under(bases: set[Path], names: Iterable[str]) -> Iterator[Path]:
    return (Path(os.path.normpath(base / name)) for name in names for base in bases)
