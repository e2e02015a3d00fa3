"""Notebooks as plain data, and the marks that the platform reads and leaves on their cells."""

from collections.abc import Iterator, Mapping
from typing import Any

Notebook = Mapping[str, Any]
"""nbformat 4.5, as a `NotebookNode` or a plain dictionary: importing nbformat is slow."""
Cell = Mapping[str, Any]

PARAMETERS_TAG = "parameters"
INJECTED_TAG = "injected-parameters"
SKIP_TAG = "skip-execution"
MAY_RAISE_TAG = "raises-exception"
DATABRICKS_KEY = "application/vnd.databricks.v1+notebook"


def cell_number(cell: Cell) -> int | None:
    """The cell's place in the author's file, from 1. `None` for a cell that was injected."""
    number: int | None = cell["metadata"].get("nbp", {}).get("number")
    return number


def has_tag(cell: Cell, tag: str) -> bool:
    return tag in cell["metadata"].get("tags", ())


def authored_code(notebook: Notebook) -> Iterator[tuple[int, Cell]]:
    """The author's code cells that run, each with its number."""
    for cell in notebook["cells"]:
        runs = cell["cell_type"] == "code" and not has_tag(cell, SKIP_TAG)
        if runs and (number := cell_number(cell)):
            yield number, cell


def code_text(notebook: Notebook) -> str:
    return "\n".join(cell["source"] for _, cell in authored_code(notebook))


def parameter_cells(notebook: Notebook) -> dict[int, str]:
    """Returns the source of each cell tagged `parameters`, by the cell's number."""
    cells = authored_code(notebook)
    return {number: cell["source"] for number, cell in cells if has_tag(cell, PARAMETERS_TAG)}


def language_of(notebook: Notebook) -> str:
    """In lower case. A SQL notebook from Databricks counts as Python: its cells are `%sql`."""
    return str(notebook["metadata"]["language_info"]["name"])


def nested(data: Any, *keys: str) -> Any:
    """A value deep in metadata, which may be missing or of any shape."""
    for key in keys:
        data = data.get(key) if isinstance(data, Mapping) else None
    return data
