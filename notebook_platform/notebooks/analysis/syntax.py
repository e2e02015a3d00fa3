"""Turns cells into the Python that a kernel would compile, and finds a line of it in the file."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

from notebook_platform.notebooks.analysis.python_cells import as_python, python_cells
from notebook_platform.notebooks.formats.cells import (
    MAY_RAISE_TAG,
    Cell,
    Notebook,
    authored_code,
    code_text,
    has_tag,
)

_COMMAND = re.compile(r"(\w+)[ \t]+(?![=,]).*")


def compiled_cells(notebook: Notebook) -> Iterator[tuple[Cell, str]]:
    """Yields each Python cell that must not fail, with its magics turned into calls."""
    cells = dict(authored_code(notebook))
    for python in python_cells(notebook):
        if not has_tag(cells[python.number], MAY_RAISE_TAG):
            yield cells[python.number], as_python(python.body)


def is_automagic(source: str, notebook: Notebook) -> bool:
    """Returns whether a cell is one line magic without its `%`, such as `pip install rich`."""
    found = _COMMAND.fullmatch(source.strip())
    if found is None:
        return False
    adds_magics = re.search(r"load_ext\b|%alias|register_(line_)?magic", code_text(notebook))
    return bool(adds_magics) or found[1] in _line_magics()


@cache
def _line_magics() -> set[str]:
    from ipykernel.zmqshell import KernelMagics
    from IPython.core import magics
    from IPython.core.alias import default_aliases

    names = {"fs", "hist", "store", *(name for name, _ in default_aliases())}
    for group in (KernelMagics, *(getattr(magics, name) for name in dir(magics))):
        if isinstance(table := getattr(group, "magics", None), dict):
            names.update(table.get("line", ()))
    return names


def line_in_source(source: str, python: str, line: int) -> int:
    """Returns the line of a cell that became a line of its Python. Both count from 1."""
    lines, compiled = source.split("\n"), python.split("\n")
    line = min(line, len(compiled))
    text = compiled[line - 1].strip()
    # IPython drops lines, prompts and indents, and adds none.
    same = (at for at in range(line - 1, len(lines)) if text and lines[at].rstrip().endswith(text))
    blank = len(lines) - len(source.lstrip().split("\n"))
    return next(same, min(line - 1 + blank, len(lines) - 1)) + 1


def line_in_file(text: str, notebook: Notebook, cell: Cell, line: int) -> int | None:
    """Returns the line of a notebook's file that holds a cell's line, if it can be told."""
    wanted = cell["source"].split("\n")[line - 1].strip()
    position = next(at for at, one in enumerate(notebook["cells"]) if one is cell)
    before = [part for one in notebook["cells"][:position] for part in one["source"].split("\n")]
    before += cell["source"].split("\n")[: line - 1]
    rank = sum(part.strip() == wanted for part in before)
    is_json = text.lstrip().startswith("{")
    lines = _json_sources(text) if is_json else (_uncommented(one) for one in text.split("\n"))
    places = [number for number, one in enumerate(lines, 1) if wanted and one.strip() == wanted]
    return places[rank] if rank < len(places) else None


def _uncommented(line: str) -> str:
    return re.sub(r"^(#|--) MAGIC\b", "", line)


def _json_sources(text: str) -> Iterator[str]:
    """Yields, for each line of a file as Jupyter saves it, the line of source that it holds."""
    is_source = False
    for line in map(str.strip, text.split("\n")):
        is_source = line == '"source": [' or (is_source and not line.startswith("]"))
        held = ""
        with suppress(ValueError):
            held = str(json.loads(line.removesuffix(","))) if is_source else ""
        yield held
