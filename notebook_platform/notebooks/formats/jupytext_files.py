"""Recognises and reads what jupytext does: percent and light scripts, MyST and other Markdown."""

import re
import warnings
from typing import Any

from notebook_platform.notebooks.formats.cells import SKIP_TAG, nested

_PERCENT_MARKER = re.compile(r"(?m)^(?:#|//|--) ?%%(?:\s|$)")
_HEADER = re.compile(r"(?m)^(?:# )? *(?:jupytext|kernelspec): *$")
# A script may well have a comment that starts with a plus, but not one that goes on like this.
_TAGGED_MARKER = re.compile(
    r"(?m)^(?:#|//) *(\+|region|\{\{\{) (?:.*(?:\btags *= *\[|\"tags\": *\[)| *\[markdown\])"
)
_BARE_MARKER = re.compile(r"(?m)^(?:#|//) ?\+ *$")
_OTHER_MARKERS = {"region": "region,endregion", "{{{": "{{{,}}}"}
_MYST_CELL = re.compile(r"(?m)^ {0,3}(?:```+|~~~+)\{code-cell\}")
_NO_EVAL = re.compile(r"\A(?:#\|.*\n)*#\| *eval: *(?i:false)")
_WORDY_COMMENT = re.compile(r"(\s*)# ?((?![%!]|\w+ *= *[%!]).+)")


def has_notebook_marks(text: str) -> bool:
    """Returns whether code has a mark that no plain script would have."""
    return bool(_PERCENT_MARKER.search(text) or _HEADER.search(text) or _tagged_marker(text))


def is_jupytext(text: str, suffix: str) -> bool:
    """Returns whether a file that was named as a notebook is one of jupytext's."""
    if suffix.lower() in (".md", ".rmd"):
        # A README's examples are not meant to run.
        return suffix.lower() == ".rmd" or bool(_HEADER.search(text) or _MYST_CELL.search(text))
    return has_notebook_marks(text) or bool(_BARE_MARKER.search(text))


def parse_jupytext(text: str, suffix: str) -> dict[str, Any]:
    """Returns the notebook. Raises `ValueError` with the cause."""
    import jupytext

    form = _format(text, suffix)
    try:
        with warnings.catch_warnings(action="ignore"):
            notebook = dict(jupytext.reads(text, fmt=form))
    except Exception as error:  # jupytext passes on whatever its YAML and JSON parsers raise.
        raise ValueError(f"jupytext says: {' '.join(str(error).split())[:200]}") from None
    for cell in notebook["cells"] if form["extension"] == ".Rmd" else ():
        if cell["metadata"].get("eval") is False or _NO_EVAL.search(cell["source"]):
            cell["metadata"]["tags"] = [SKIP_TAG]
    if form.get("format_name") == "myst":
        _complete_myst(notebook, text)
    elif not _HEADER.search(text):
        _restore_comments(notebook["cells"], text)
    return notebook


def _format(text: str, suffix: str) -> dict[str, str]:
    """Returns the format, which jupytext would guess wrongly from a comment or a bare magic."""
    match suffix.lower():
        case ".rmd":
            return {"extension": ".Rmd"}
        case ".md":
            name = "myst" if _MYST_CELL.search(text) else "markdown"
            return {"extension": ".md", "format_name": name}
    form = {"extension": ".py" if suffix.lower() in ("", ".ipynb", ".py") else suffix}
    if _PERCENT_MARKER.search(text):
        return {**form, "format_name": "percent"}
    if (marker := _tagged_marker(text)) in _OTHER_MARKERS:
        form["cell_markers"] = _OTHER_MARKERS[marker]
    return {**form, "format_name": "light"} if marker or _BARE_MARKER.search(text) else form


def _tagged_marker(text: str) -> str:
    """Returns the sign of the first light cell that has tags, outside any string."""
    if not _TAGGED_MARKER.search(text):
        return ""
    from jupytext.stringparser import StringParser

    strings = StringParser("python")
    for line in text.split("\n"):
        if not strings.is_quoted() and (found := _TAGGED_MARKER.match(line)):
            return found[1]
        strings.read_line(line)
    return ""


def _complete_myst(notebook: dict[str, Any], text: str) -> None:
    """Adds the language of a file with no kernelspec, and refuses code that jupytext drops."""
    from jupytext.myst import get_parser

    tokens = get_parser().parse(text)
    fences = [one for one in tokens if one.type == "fence" and one.info.startswith("{code-cell}")]
    for line in (one.map[0] + 1 for one in fences if one.level):
        raise ValueError(f"the code-cell at line {line} is in a list or a quote. Move it out")
    for number, cell in enumerate(notebook["cells"], 1):
        if file := cell["cell_type"] == "code" and cell["metadata"].get("load"):
            raise ValueError(f"cell {number} has :load:. Write `%run -i {file}` in it instead")
    lexer = nested(notebook["metadata"], "jupytext", "default_lexer")
    notebook["metadata"].setdefault("language_info", {"name": lexer})


def _restore_comments(cells: list[Any], text: str) -> None:
    # jupytext takes `# rm old rows` for a command that it escaped, but a person typed this.
    lines = set(text.split("\n"))
    comments = {
        found[1] + found[2]: line for line in lines if (found := _WORDY_COMMENT.fullmatch(line))
    }
    for cell in cells:
        if cell["cell_type"] == "code":
            read = cell["source"].split("\n")
            kept = (line if line in lines else comments.get(line, line) for line in read)
            cell["source"] = "\n".join(kept)
