"""Reads the source format that Databricks exports and keeps in Git."""

import re
from collections.abc import Iterator
from typing import Any

from notebook_platform.notebooks.formats.cells import DATABRICKS_KEY

_HEADER = re.compile(r"(?m)^(#|--|//)[^\S\n]*Databricks\snotebook\ssource.*")
_SEPARATOR = re.compile(r"(?m)^(#|--|//)[^\S\n]*COMMAND[^\S\n]+-{3,}[^\S\n]*$")
_LANGUAGES = {"#": "python", "--": "sql", "//": "scala"}


def comment_mark(text: str) -> str | None:
    """Returns the mark that starts the notebook's comments, or `None` for another format."""
    if text.lstrip().startswith("{"):
        return None
    # A formatter or a licence may have moved the header down, or a person left it out.
    if header := _HEADER.search(text):
        above = text[: header.start()].split("\n")
        # Below code, it belongs to a notebook that a script holds as a string.
        is_first = all(line.startswith(header[1]) or not line.strip() for line in above)
        return header[1] if is_first else None
    separator = _SEPARATOR.search(text)
    return separator[1] if separator else None


def parse_databricks_source(text: str, suffix: str) -> dict[str, Any] | None:
    """Returns the notebook, or `None` for text in another format."""
    if not (comment := comment_mark(text)):
        return None
    text = _HEADER.sub("", text, count=1)
    blocks = _SEPARATOR.split(text)[::2]
    cells = [
        {"cell_type": "code", "source": source, "metadata": {}, "number": number}
        for number, block in enumerate(blocks, 1)
        for source in _sources(block, comment)
    ]
    language = "r" if suffix.lower() == ".r" else _LANGUAGES[comment]
    return {"nbformat": 4, "metadata": {DATABRICKS_KEY: {"language": language}}, "cells": cells}


def _sources(block: str, comment: str) -> Iterator[str]:
    """Yields a block's cells: one, unless its author typed plain code below the magic lines."""
    magic = re.compile(rf"{comment}\s?MAGIC(?:\s|$)")
    lines = [line for line in block.split("\n") if not line.startswith(f"{comment} DBTITLE ")]
    code_start = next(
        (at for at, line in enumerate(lines) if line.strip() and not line.startswith(comment)),
        len(lines),
    )
    marked = [at for at in range(code_start) if magic.match(lines[at])]
    if not marked:
        yield "\n".join(lines).strip("\n")
        return
    # Databricks writes a notebook's PEP 723 block above the first cell's magic lines.
    if "# /// script" in lines[: marked[0]]:
        yield "\n".join(lines[: marked[0]]).strip("\n")
    body = lines[marked[0] : marked[-1] + 1]
    yield "\n".join(magic.sub("", line, count=1) if magic.match(line) else line for line in body)
    if code_start < len(lines):
        yield "\n".join(lines[marked[-1] + 1 :]).strip("\n")
