"""Reads the cells, tags and metadata of a normalized notebook."""

from collections.abc import Iterator, Mapping
from typing import Any

Notebook = Mapping[str, Any]
"""A notebook in nbformat 4.5: a `NotebookNode`, or a dictionary, as nbformat is slow to import."""
Cell = Mapping[str, Any]

PARAMETERS_TAG = "parameters"
INJECTED_TAG = "injected-parameters"
SKIP_TAG = "skip-execution"
MAY_RAISE_TAG = "raises-exception"
DATABRICKS_KEY = "application/vnd.databricks.v1+notebook"


def cell_number(cell: Cell) -> int | None:
    """Returns the cell's place in the author's file, from 1, or `None` if it was injected."""
    number: int | None = cell["metadata"].get("nbp", {}).get("number")
    return number


def has_tag(cell: Cell, tag: str) -> bool:
    return tag in cell["metadata"].get("tags", ())


def authored_code(notebook: Notebook) -> Iterator[tuple[int, Cell]]:
    """Yields the author's code cells that run, each with its number."""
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
    """Returns the language in lower case. A SQL notebook is Python whose cells are `%sql`."""
    return str(notebook["metadata"]["language_info"]["name"])


def nested(data: Any, *keys: str) -> Any:
    """Returns the value under the keys, or `None` where the data has another shape."""
    for key in keys:
        data = data.get(key) if isinstance(data, Mapping) else None
    return data
