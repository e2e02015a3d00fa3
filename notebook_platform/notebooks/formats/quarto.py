"""Reads a Quarto document into the cells that `quarto convert` gives.

jupytext's reader calls the `quarto` program, which a worker need not have, and leaves `eval: false`
in the cell as a comment.
"""

import re
from textwrap import dedent
from typing import Any

from notebook_platform.notebooks.formats.cells import MAY_RAISE_TAG, SKIP_TAG, nested

_FRONT_MATTER = re.compile(r"(?ms)\s*^---[ \t]*\n(.*?)^---[ \t]*$")
# Quarto goes by lines, so it also runs a cell inside a list, a comment or another fence.
_CELL = re.compile(
    r"(?ms)^(?P<indent>[ \t]*)(?P<fence>```+)[ \t]*\{(?P<language>\w+)(?P<header>[ ,][^\n]*)?\}"
    r"[ \t]*$\n?(?P<body>.*?)(?:(?P<end>^(?P=indent)(?P=fence)[ \t]*$)|\Z)"
)
_OPTION = re.compile(r"(?:#|//|--) *\| ?(.*)\n")
_OPTIONS = re.compile(f"(?:{_OPTION.pattern})*")
_INCLUDE = re.compile(r"(?m)^[ \t]*\{\{< *include +(\S+\.qmd)\S* *>\}\}")
_DRAWN = frozenset({"mermaid", "dot", "ojs"})


def parse_quarto(text: str) -> dict[str, Any]:
    """Returns the notebook. Raises `ValueError` for what only Quarto could run."""
    front = _FRONT_MATTER.match(text)
    settings = _mapping(front[1], "its front matter") if front else {}
    start = front.end() if front else 0
    if found := _INCLUDE.search(text):
        raise ValueError(
            f"line {_line(found)} includes {found[1]}, whose cells would not run. "
            f"Write `%run {found[1]}` in a cell"
        )
    blocks = [one for one in _CELL.finditer(text, start) if one["language"] not in _DRAWN]
    language = _language(blocks, settings)
    cells = []
    for block in (one for one in blocks if one["language"] == language):
        cells += [*_prose(text[start : block.start()]), _code(block, settings)]
        start = block.end()
    kernel = settings.get("jupyter")
    kernel = kernel if isinstance(kernel, str) else nested(kernel, "kernelspec", "name")
    metadata = {"kernelspec": {"name": kernel}, "language_info": {"name": language}}
    return {"metadata": metadata, "cells": [*cells, *_prose(text[start:])]}


def _language(blocks: list[re.Match[str]], settings: dict[str, Any]) -> str:
    names = list(dict.fromkeys(block["language"] for block in blocks))
    # Quarto's Jupyter engine shows another language's cell as text, but knitr runs them all.
    if len(names) > 1 and ("r" in names or settings.get("engine") == "knitr"):
        other = next(block for block in blocks if block["language"] != names[0])
        raise ValueError(
            f"line {_line(other)} starts a cell in {names[1]}, after one in {names[0]}. "
            "A kernel runs one language, so make each a task of its own"
        )
    return next((name for name in names if name not in ("bash", "sh", "sql")), [*names, ""][0])


def _code(block: re.Match[str], settings: dict[str, Any]) -> dict[str, Any]:
    place = f"the cell at line {_line(block)}"
    if not block["end"]:
        raise ValueError(f"{place} is never closed. End it with {block['fence']}")
    if found := re.search(r"\b(eval|error|tags) *=", block["header"] or ""):
        raise ValueError(f"{place} has {found[1]}= in its braces. Write `#| {found[1]}: ...` in it")
    body = dedent(block["body"]) if block["indent"] else block["body"]
    head = _OPTIONS.match(body)
    assert head is not None
    own = _mapping("\n".join(_OPTION.findall(head[0])), f"the options of {place}")
    options = {"eval": True, "error": False}
    for key in options:
        values = (own.get(key), nested(settings, "execute", key), settings.get(key), options[key])
        options[key] = next(value for value in values if value is not None)
        if not isinstance(options[key], bool):
            raise ValueError(f"{key} is {options[key]!r} for {place}. Write true or false")
    tags = own.get("tags")
    tags = [*(tags if isinstance(tags, list) else [tags])]
    tags += [SKIP_TAG] * (not options["eval"]) + [MAY_RAISE_TAG] * options["error"]
    # A cell magic must be the first line, so the options go.
    source = body[head.end() :].strip("\n")
    return {"cell_type": "code", "source": source, "metadata": {"tags": tags}}


def _prose(text: str) -> list[dict[str, Any]]:
    return [{"cell_type": "markdown", "source": text.strip("\n")}] if text.strip() else []


def _mapping(text: str, place: str) -> dict[str, Any]:
    import yaml

    class Loader(yaml.SafeLoader):
        pass

    # knitr computes such a value, as in `fig-cap: !expr title`.
    Loader.add_constructor("!expr", lambda _, node: f"!expr {node.value}")
    try:
        data = yaml.load(text, Loader) or {}
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise ValueError(f"the YAML in {place} is wrong: {' '.join(str(error).split())}") from None
    if not isinstance(data, dict):
        raise ValueError(f"the YAML in {place} is not of the form `key: value`")
    return data


def _line(found: re.Match[str]) -> int:
    return found.string.count("\n", 0, found.start()) + 1
