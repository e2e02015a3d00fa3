"""Brings a notebook of any age or origin to clean nbformat 4.5."""

import re
from typing import Any

from notebook_platform.notebooks.formats.cells import (
    DATABRICKS_KEY,
    INJECTED_TAG,
    PARAMETERS_TAG,
    nested,
)
from notebook_platform.runtime.kernel.magic_syntax import MARKDOWN_MAGICS, leading_magic

# An earlier execution left these cells behind. They are not the author's.
_LEFTOVER_TAGS = {INJECTED_TAG, "papermill-error-cell-tag"}
_LEFTOVER_METADATA = {"papermill", "widgets", "signature", "orig_nbformat", "orig_nbformat_minor"}
_CELL_ID = re.compile(r"[A-Za-z0-9_-]{1,64}")
_PYTHON = re.compile(r"(i?python|pyspark|synapse_pyspark)[ \d.]*")


def normalize(raw: dict[str, Any]) -> dict[str, Any]:
    """Drops outputs and leftovers, and numbers the cells. Raises `ValueError` with the cause."""
    metadata = raw.get("metadata")
    metadata = metadata if isinstance(metadata, dict) else {}
    is_sql = str(nested(metadata, DATABRICKS_KEY, "language")).lower() == "sql"
    language = "python" if is_sql else _language(metadata)
    takes_magics = language == "python" or DATABRICKS_KEY in metadata
    cells, ids, number = [], set[str](), 0
    for position, given in enumerate(raw["cells"], 1):
        cell = _cell(given, position)
        number = cell["metadata"]["nbp"]["number"]
        if _LEFTOVER_TAGS.intersection(cell["metadata"].get("tags", ())):
            continue
        if cell["cell_type"] == "code" and takes_magics:
            _apply_magic(cell, is_sql)
        if cell["cell_type"] == "code":
            cell.update(execution_count=None, outputs=[])
        cell["id"] = _unique_id(given.get("id"), position, ids)
        cells.append(cell)
    kept = {key: value for key, value in metadata.items() if key not in _LEFTOVER_METADATA}
    kept.update(language_info={"name": language}, nbp={"cells": number})
    kernel = nested(kept.pop("kernelspec", None), "name")
    if kernel and isinstance(kernel, str):
        shown = nested(metadata, "kernelspec", "display_name") or kernel
        kept["kernelspec"] = {"name": kernel, "display_name": str(shown), "language": language}
    return {"nbformat": 4, "nbformat_minor": 5, "metadata": kept, "cells": cells}


def _language(metadata: dict[str, Any]) -> str:
    claims = (
        nested(metadata, DATABRICKS_KEY, "language"),
        nested(metadata, "kernelspec", "language"),
        "r" if nested(metadata, "kernelspec", "name") == "ir" else None,
        nested(metadata, "language_info", "name"),
        nested(metadata, "jupytext", "main_language"),
    )
    name = next((claim.lower() for claim in claims if claim and isinstance(claim, str)), "python")
    return "python" if _PYTHON.fullmatch(name) else name


def _cell(given: Any, position: int) -> dict[str, Any]:
    kind = nested(given, "cell_type")
    if kind not in ("code", "markdown", "raw"):
        raise ValueError(f"cell {position} is not a code, markdown or raw cell")
    source = given.get("source")
    if isinstance(source, list) and all(isinstance(line, str) for line in source):
        source = "".join(source)
    if not isinstance(source, str):
        raise ValueError(f"cell {position} has no source text")
    number = given.get("number")
    metadata: dict[str, Any] = {"nbp": {"number": number if type(number) is int else position}}
    if tags := _tags(nested(given, "metadata", "tags")):
        metadata["tags"] = tags
    cell = {"cell_type": kind, "source": source.replace("\r\n", "\n"), "metadata": metadata}
    if kind == "markdown" and isinstance(given.get("attachments"), dict):
        cell["attachments"] = given["attachments"]
    return cell


def _tags(given: Any) -> list[str]:
    listed = given if isinstance(given, list) else [given]
    tags = (part.strip() for tag in listed if isinstance(tag, str) for part in tag.split(","))
    tags = (PARAMETERS_TAG if tag.lower() == PARAMETERS_TAG else tag for tag in tags)
    return list(dict.fromkeys(filter(None, tags)))


def _apply_magic(cell: dict[str, Any], is_sql: bool) -> None:
    magic, rest = leading_magic(cell["source"])
    if magic in MARKDOWN_MAGICS:
        cell.update(cell_type="markdown", source=rest.lstrip("\n"))
    elif magic == "skip":
        cell["cell_type"] = "raw"
    elif is_sql and magic is None and not re.match(r"\s*(%|# /// script|$)", cell["source"]):
        cell["source"] = f"%sql\n{cell['source']}"


def _unique_id(given: Any, position: int, taken: set[str]) -> str:
    is_usable = isinstance(given, str) and _CELL_ID.fullmatch(given) and given not in taken
    chosen = given if is_usable else f"cell-{position}"
    while chosen in taken:
        chosen += "x"
    taken.add(chosen)
    return chosen
