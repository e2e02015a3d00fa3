"""Turns an executed notebook, or a script's log, into the blocks that a report shows."""

import base64
import json
import re
from collections import ChainMap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from markupsafe import Markup
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexers import TextLexer, get_lexer_by_name
from pygments.util import ClassNotFound

from notebook_platform.base.progress import final_text
from notebook_platform.notebooks import widget_state
from notebook_platform.notebooks.formats.cells import cell_number, nested
from notebook_platform.reports.markup import clean_html, render_markdown

MAX_TEXT = 40_000
"""A text of more characters than this keeps only its start and its end."""

_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp", "image/svg+xml")
# The lines of a Python traceback that quote the code.
_FRAMES = re.compile(
    r'^Traceback \(most recent call last\):\n|^  File ".*", line \d+.*\n(    .*\n)*', re.MULTILINE
)


@dataclass(frozen=True)
class Block:
    kind: Literal["code", "prose", "html", "image", "text", "stderr", "error", "note"]
    content: str
    """The page escapes the content unless it is `Markup`, which has been made safe."""
    cell: int | None = None


_Widgets = Mapping[str, widget_state.State]
_LIVE = Block("note", "This output is interactive. Open the executed notebook to see it.")


def notebook_blocks(file: Path, *, hide_code: bool) -> list[Block]:
    try:
        notebook = json.loads(file.read_bytes())
    except (OSError, ValueError):
        return [Block("note", "The executed notebook has been deleted or cannot be read.")]
    language = nested(notebook, "metadata", "language_info", "name") or "python"
    widgets = widget_state.saved_states(notebook.get("metadata", {}))
    blocks = []
    for cell in notebook["cells"]:
        source = _joined(cell["source"])
        # The page has its own account of a failure.
        if "papermill-error-cell-tag" in cell["metadata"].get("tags", ()):
            continue
        if cell["cell_type"] == "markdown":
            pasted = cell.get("attachments", {}).items()
            images = {name: address for name, data in pasted if (address := _image(data))}
            blocks.append(Block("prose", render_markdown(source, images)))
        elif cell["cell_type"] == "code":
            if source.strip() and not hide_code:
                blocks.append(Block("code", _highlighted(source, language), cell_number(cell)))
            for output in cell["outputs"]:
                blocks.extend(_output_blocks(output, widgets, hide_code))
    return blocks


def log_blocks(file: Path, *, hide_code: bool) -> list[Block]:
    try:
        text = file.read_bytes().decode("utf-8", "replace")
    except OSError:
        return []
    text = _FRAMES.sub("", text) if hide_code else text
    return [Block("text", plain_text(text))] if text.strip() else []


def plain_text(text: str) -> str:
    """Returns text as a terminal would leave it, with only a progress bar's last step."""
    text = final_text(text).strip("\n")
    if (excess := len(text) - MAX_TEXT) <= 0:
        return text
    half = MAX_TEXT // 2
    return f"{text[:half]}\n[{excess:,} characters are left out]\n{text[-half:]}"


def _output_blocks(
    output: Mapping[str, Any], widgets: _Widgets, hide_code: bool
) -> Iterator[Block]:
    if output["output_type"] == "stream":
        kind: Literal["stderr", "text"] = "stderr" if output["name"] == "stderr" else "text"
        yield Block(kind, plain_text(_joined(output["text"])))
    elif output["output_type"] == "error":
        # A traceback quotes the code.
        lines = [] if hide_code else output["traceback"]
        yield Block(
            "error", plain_text("\n".join(lines) or f"{output['ename']}: {output['evalue']}")
        )
    elif (model := nested(output["data"], widget_state.VIEW_TYPE, "model_id")) in widgets:
        yield from _widget_blocks(model, widgets, hide_code)
    else:
        yield from _data_blocks(output["data"])


def _widget_blocks(model: str, widgets: _Widgets, hide_code: bool) -> Iterator[Block]:
    """Yields what a widget held when the notebook ended, and a note for its controls."""
    state = widgets.get(model, {})
    # A widget can be displayed inside itself.
    others: _Widgets = ChainMap({model: {}}, widgets)  # type: ignore[arg-type]
    if (line := widget_state.bar_line(widgets, model)) is not None:
        yield Block("text", plain_text(_joined(line)))
    elif state.get("_model_name") == widget_state.OUTPUT_MODEL:
        for output in state["outputs"]:
            yield from _output_blocks(output, others, hide_code)
    elif widget_state.is_text(state):
        kind = "text/plain" if state["_model_name"] == "LabelModel" else "text/html"
        yield from _data_blocks({kind: state["value"]})
    elif children := widget_state.children_of(state):
        inner = [block for one in children for block in _widget_blocks(one, others, hide_code)]
        yield from [_LIVE] if _LIVE in inner else []
        yield from (block for block in inner if block is not _LIVE)
    else:
        yield _LIVE


def _data_blocks(data: Mapping[str, Any]) -> Iterator[Block]:
    html = _joined(data.get("text/html", ""))
    is_live = re.search(r"<(script|iframe)\b", html) or any("/vnd." in kind for kind in data)
    shown = clean_html(html)
    if image := _image(data):
        yield Block("image", image)
    elif shown.striptags() or "<img" in shown:
        yield Block("html", shown)
    elif "text/markdown" in data:
        yield Block("prose", render_markdown(_joined(data["text/markdown"])))
    elif "application/json" in data:
        text = json.dumps(data["application/json"], indent=2, ensure_ascii=False)
        yield Block("text", plain_text(text))
    elif is_live:
        yield _LIVE
    elif "text/plain" in data:
        yield Block("text", plain_text(_joined(data["text/plain"])))


def _image(data: Mapping[str, Any]) -> str | None:
    """Returns an output's image as a data URL, or `None` if it has none."""
    kind = next((kind for kind in _IMAGES if kind in data), None)
    if kind is None:
        return None
    content = _joined(data[kind])
    # JupyterLab saves a pasted SVG file in base64, and a kernel sends its text.
    if kind == "image/svg+xml" and "<" in content:
        # Shown as an image, an SVG file runs no script and loads nothing.
        if "xmlns=" not in content:
            content = content.replace("<svg", '<svg xmlns="http://www.w3.org/2000/svg"', 1)
        content = base64.b64encode(content.encode()).decode()
    return f"data:{kind};base64,{''.join(content.split())}"


def _highlighted(source: str, language: str) -> Markup:
    try:
        lexer = get_lexer_by_name(language)
    except ClassNotFound:
        lexer = TextLexer()
    return Markup(highlight(plain_text(source), lexer, HtmlFormatter(nowrap=True)))


def _joined(text: str | list[str]) -> str:
    # JSON can hold half of a character, which UTF-8 cannot.
    return "".join(text).encode(errors="replace").decode()
