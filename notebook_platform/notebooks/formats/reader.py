"""Reads a notebook from Jupyter's, Databricks', Quarto's or jupytext's format."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from notebook_platform.base.errors import ErrorCode, TaskError
from notebook_platform.base.text import UnreadableText, read_text
from notebook_platform.notebooks.formats.cells import authored_code
from notebook_platform.notebooks.formats.databricks_source import (
    comment_mark,
    parse_databricks_source,
)
from notebook_platform.notebooks.formats.jupytext_files import (
    has_notebook_marks,
    is_jupytext,
    parse_jupytext,
)
from notebook_platform.notebooks.formats.normalizer import normalize
from notebook_platform.notebooks.formats.quarto import parse_quarto

if TYPE_CHECKING:
    from nbformat import NotebookNode


MAX_FILE_BYTES = 256 * 1024 * 1024
MAX_SOURCE_CHARACTERS = 20_000_000
MAX_CELLS = 10_000
EXTENSIONS = (".ipynb", ".py", ".sql", ".r", ".R", ".scala", ".qmd")
"""A path may leave these out. A Markdown file of the same name is more often its documentation."""

_FORMATS = "Use an .ipynb file, Databricks source format, Quarto, MyST or a jupytext script."
_CELL_STARTS = {".qmd": "```{python}", ".md": "```{code-cell}", ".rmd": "```{r}"}


def find_notebook(path: Path, exists: Callable[[Path], bool] = Path.is_file) -> Path | None:
    """Returns the file that a path means. The path may leave out its extension."""
    try:
        return next(filter(exists, (Path(f"{path}{end}") for end in ("", *EXTENSIONS))), None)
    except OSError:
        return None


def is_script(path: Path) -> bool:
    """Returns whether a file is plain Python, with nothing that marks it as a notebook."""
    if path.suffix.lower() != ".py":
        return False
    text = _read(path, str(path), errors="replace")
    return not (comment_mark(text) or has_notebook_marks(text))


def read_notebook(path: Path, label: str) -> "NotebookNode":
    """Returns the file as nbformat 4.5, with numbered cells and no outputs. Raises `TaskError`."""
    import nbformat

    notebook: NotebookNode = nbformat.from_dict(read_plain(path, label))
    return notebook


def read_plain(path: Path, label: str) -> dict[str, Any]:
    """Returns what `read_notebook` does as plain dictionaries, which spares importing nbformat."""
    text = _read(path, label)
    try:
        raw = _parse(text, path.suffix, label)
        if len(raw["cells"]) > MAX_CELLS:
            raise _invalid(f"{label} has more than {MAX_CELLS:,} cells. Split it into tasks.")
        notebook = normalize(raw)
    except ValueError as error:
        raise _invalid(f"{label} is a damaged notebook: {error}. Restore or repair it.") from None
    if (start := _CELL_STARTS.get(path.suffix.lower())) and not any(authored_code(notebook)):
        raise _invalid(f"{label} has no cell that runs. One starts with {start}.")
    if sum(len(cell["source"]) for cell in notebook["cells"]) > MAX_SOURCE_CHARACTERS:
        raise _invalid(
            f"The cells of {label} hold more than {MAX_SOURCE_CHARACTERS:,} characters. "
            "Move the data that they embed into files."
        )
    return notebook


def _invalid(message: str) -> TaskError:
    return TaskError(ErrorCode.INVALID_NOTEBOOK, message)


def read_script(path: Path, label: str) -> str:
    """Returns a script's text as Python reads it, or raises `TaskError`."""
    return _read(path, label, is_python=True)


def _read(path: Path, label: str, errors: str = "strict", *, is_python: bool = False) -> str:
    try:
        return read_text(path, MAX_FILE_BYTES, errors, is_python=is_python)
    except UnreadableText as error:
        if isinstance(error.__cause__, FileNotFoundError | NotADirectoryError):
            message = f"{label}: File Does Not Exist at Path"
            raise TaskError(ErrorCode.FILE_DOES_NOT_EXIST, message) from None
        if isinstance(error.__cause__, IsADirectoryError):
            raise _invalid(f"{label} is a folder, not a notebook. Name a file in it.") from None
        denied = isinstance(error.__cause__, PermissionError)
        code = ErrorCode.PERMISSION_DENIED if denied else ErrorCode.INVALID_NOTEBOOK
        remedy = {"too-large": " Clear its outputs.", "encoding": f" {_FORMATS}"}
        if is_python:
            remedy = {"encoding": " Save it as UTF-8, or correct its coding comment."}
        raise TaskError(
            code, f"Cannot read {label}: {error}.{remedy.get(error.code, '')}"
        ) from None


def _parse(text: str, suffix: str, label: str) -> dict[str, Any]:
    if text.startswith("version https://git-lfs"):
        raise _invalid(f"{label} is a Git LFS pointer, not a notebook. Run `git lfs pull`.")
    if not text.strip():
        raise _invalid(f"{label} is not a notebook: it is empty.")
    if suffix.lower() not in _CELL_STARTS:
        if exported := parse_databricks_source(text, suffix):
            return exported
        if text.lstrip().startswith("{"):
            return _parse_json(text, label)
    try:
        if suffix.lower() == ".qmd":
            return parse_quarto(text)
        if is_jupytext(text, suffix):
            return parse_jupytext(text, suffix)
    except ValueError as error:
        raise _invalid(f"{label} cannot run as a notebook: {error}.") from None
    remedy = {
        ".py": "It is a plain Python script: run it with script: in place of notebook:.",
        ".md": "It has no ```{code-cell}, and no jupytext header.",
        ".sql": "It is plain SQL: run it with sql:, or start it with the line "
        "`-- Databricks notebook source`.",
    }
    raise _invalid(f"{label} is not a notebook. {remedy.get(suffix.lower(), _FORMATS)}")


def _parse_json(text: str, label: str) -> dict[str, Any]:
    try:
        data: dict[str, Any] = json.loads(text)
    except json.JSONDecodeError as error:
        if re.search(r"(?m)^<{7} ", text):
            raise _invalid(f"{label} holds an unresolved merge conflict. Resolve it.") from None
        raise _invalid(
            f"{label} is not a notebook: its JSON breaks at line {error.lineno}, column "
            f"{error.colno} ({error.msg}). Restore the file, or save it again."
        ) from None
    except RecursionError:
        raise _invalid(f"{label} is not a notebook: its JSON is nested too deeply.") from None
    version = str(data.get("nbformat", 4))
    if version in ("2", "3") and "worksheets" in data:
        return _upgraded(data)
    if not isinstance(data.get("cells"), list):
        raise _invalid(f"{label} is not a notebook: it is JSON with no list of cells. {_FORMATS}")
    if version != "4":
        raise _invalid(f"{label} has nbformat {version}, which is unknown. Save it as version 4.")
    return data


def _upgraded(data: dict[str, Any]) -> dict[str, Any]:
    """Converts nbformat 2 or 3, without the outputs, which are not needed and may be damaged."""
    from nbformat.v3 import to_notebook_json
    from nbformat.v4.convert import upgrade_cell

    try:
        cells = [cell for sheet in data["worksheets"] for cell in sheet["cells"]]
        language = next((cell["language"] for cell in cells if "language" in cell), "python")
        for cell in cells:
            cell.update(outputs=[], level=min(cell.get("level", 1), 6))
        # `nbformat.convert` would also log each departure from the schema, in a user's kernel too.
        old = to_notebook_json({"worksheets": [{"cells": cells}]}).worksheets[0].cells
        metadata = {"language_info": {"name": language}, **data.get("metadata", {})}
        return {"metadata": metadata, "cells": list(map(upgrade_cell, old))}
    except (KeyError, TypeError, AttributeError, RecursionError):
        raise ValueError("its worksheets do not hold cells") from None
