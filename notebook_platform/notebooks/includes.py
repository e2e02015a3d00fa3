"""Finds and reads the notebooks that `%run` and `notebook.run` name."""

import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from notebook_platform.base.errors import ErrorCode, TaskError
from notebook_platform.notebooks.analysis.api_usage import stored_widgets
from notebook_platform.notebooks.formats.cells import (
    MAY_RAISE_TAG,
    Notebook,
    authored_code,
    has_tag,
    language_of,
)
from notebook_platform.notebooks.formats.reader import (
    find_notebook,
    is_script,
    read_plain,
    read_script,
)
from notebook_platform.notebooks.parameters.injection import Binding
from notebook_platform.registry.values import Argument


@dataclass(frozen=True)
class Includer:
    root: Path
    """The folder from which absolute paths start."""
    as_pinned: Callable[[Path], Path] = lambda path: path
    may_run: Callable[[Path], None] = lambda path: None
    parameters: Mapping[str, Argument] = field(default_factory=dict)
    system_parameters: Mapping[str, str] = field(default_factory=dict)
    asked_for: Collection[str] = ()
    is_used: Callable[[str], bool] = lambda name: True

    def locate(
        self, target: str, caller: str | Path, folder: str | None = None, has_moved: bool = False
    ) -> Path:
        """Returns the file that `target` means in the file `caller`. Raises `TaskError`.

        `folder` is the working folder. It comes first if the caller has moved there with `%cd`.
        """
        if target.startswith("/"):
            places = [self.root / target.removeprefix("/Workspace/").lstrip("/"), Path(target)]
        else:
            places = [Path(start, target) for start in (Path(caller).parent, folder) if start]
            places = places[::-1] if has_moved else places
        places = [Path(os.path.normpath(place)) for place in places]
        for place in places:
            if path := find_notebook(place, lambda file: self.as_pinned(file).is_file()):
                self.may_run(path)
                return path
        message = f"{self.label(places[0])}: File Does Not Exist at Path"
        raise TaskError(ErrorCode.FILE_DOES_NOT_EXIST, message)

    def label(self, path: Path) -> str:
        return str(path.relative_to(self.root) if path.is_relative_to(self.root) else path)

    def script_content(self, path: str) -> str:
        """Returns the file to read for a script that IPython's own `%run` has found."""
        self.may_run(Path(path))
        return str(self.as_pinned(Path(path)))

    def cells(
        self,
        target: str,
        caller: str,
        arguments: Mapping[str, str],
        restored: Collection[str] = (),
        folder: str | None = None,
        has_moved: bool = False,
    ) -> dict[str, Any]:
        """Returns, as JSON, what the kernel needs for a `%run`.

        A script that is left to IPython's own `%run` has no `cells`. `restored` is what the
        answer to the enclosing `%run` held under that key.
        """
        path = self.locate(target, caller, folder, has_moved)
        label, content = self.label(path), self.as_pinned(path)
        found = {"path": str(path), "label": label, "widgets": {}, "restored": list(restored)}
        if path.suffix == ".ipy" or is_script(content):
            # Without its extension it is Databricks' %run, which shares every name.
            if target.endswith(path.suffix):
                return found
            return {**found, "cells": [[1, read_script(content, label), False]]}
        notebook = read_plain(content, label)
        if (language := language_of(notebook)) != "python":
            message = f"%run takes a Python or SQL notebook, and {label} is in {language}."
            raise TaskError(ErrorCode.INVALID_NOTEBOOK, f"{message} Make it a task of its own.")
        # It shares the caller's variables, so its defaults and literals could undo a parameter.
        restored = {*restored, *self._restored_by(Path(caller), target)}
        binding = self._binding(notebook, label, arguments)
        binding.require(lambda notice: None, restored)
        injections = binding.injections(only_declared=True)
        tagged = binding.tagged_sources(only_declared=True)
        cells = []
        for number, cell in authored_code(notebook):
            cells.append([number, tagged.get(number, cell["source"]), has_tag(cell, MAY_RAISE_TAG)])
            if number in injections:
                cells.append([number, injections[number], False])
        widgets = stored_widgets(notebook)
        return {**found, "cells": cells, "widgets": widgets, "restored": list(restored)}

    def _binding(self, notebook: Notebook, label: str, arguments: Mapping[str, str]) -> Binding:
        given = {name: Argument(text, text) for name, text in arguments.items()}
        parameters = {**self.parameters, **given}
        system = self.system_parameters
        return Binding(notebook, parameters, system, label, self.asked_for, self.is_used)

    def _restored_by(self, caller: Path, target: str) -> set[str]:
        try:
            notebook = read_plain(self.as_pinned(caller), self.label(caller))
        except TaskError:
            # A script, or a notebook that was never saved.
            return set()
        return self._binding(notebook, self.label(caller), {}).restored_after(target)
