"""Writes a debug notebook, and never over one that has been edited."""

import hashlib
import html
import json
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path
from textwrap import indent
from typing import Any

import nbformat
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_markdown_cell

from notebook_platform.base.atomic import write_file
from notebook_platform.interactive.debugging import bridge
from notebook_platform.interactive.debugging.past_records import PastAttempt
from notebook_platform.notebooks.formats.cells import (
    INJECTED_TAG,
    PARAMETERS_TAG,
    SKIP_TAG,
    cell_number,
    has_tag,
)
from notebook_platform.orchestration.state.instance import has_own_instance, instance_folder
from notebook_platform.orchestration.tasks.iterations import label
from notebook_platform.registry.names import safe_name

FAILED_TAG = "failed-here"
_KEY = "nbp_debug"
_TRACEBACK_LINES = 40
_INTRODUCTION = (
    "The cells below run in the task's own Python, with the attempt's code, parameters and "
    "inputs. Nothing is published, and the scratch locations last until the kernel stops or the "
    "first cell runs again. After an error, `%debug` opens the debugger. Edits here do not change "
)


def debug_notebook(
    past: PastAttempt, task_notebook: NotebookNode, differences: Sequence[str]
) -> NotebookNode:
    cells = [_heading(past, differences), new_code_cell(_first_code(past), id="nbp-debug-start")]
    is_script, result = past.task.spec.code_format == "script", past.result
    failed = (1 if is_script else result.cell) if result.error_code else None
    injected = [cell.id for cell in task_notebook.cells if has_tag(cell, INJECTED_TAG)]
    for cell in task_notebook.cells:
        # papermill replaces an injected cell, and its own values must follow the attempt's.
        dropped = (INJECTED_TAG, PARAMETERS_TAG) if injected else ()
        tags = [tag for tag in cell.metadata.get("tags", ()) if tag not in dropped]
        tags += [PARAMETERS_TAG] if cell.id in injected[-1:] else []
        if failed and cell_number(cell) == failed:
            cells.append(_failure_mark(past))
            tags.append(FAILED_TAG)
        # JupyterLab would run a skipped cell.
        kind = "raw" if cell.cell_type == "code" and has_tag(cell, SKIP_TAG) else cell.cell_type
        made = getattr(nbformat.v4, f"new_{kind}_cell")(cell.source, id=cell.id)
        made.metadata.update({"tags": tags} if tags else {})
        made.update({"attachments": cell.attachments} if "attachments" in cell else {})
        cells.append(made)
    metadata = {
        "kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"},
        "language_info": {"name": "python"},
        _KEY: {"written": _digest(cells)},
    }
    notebook: NotebookNode = nbformat.v4.new_notebook(cells=cells, metadata=metadata)
    return notebook


def _first_code(past: PastAttempt) -> str:
    project = past.run.project
    arguments = {
        "python": sys.executable,
        "project": str(project.root),
        **({} if has_own_instance(project) else {"dagster_home": str(instance_folder(project))}),
        **past.place.model_dump(exclude_none=True),
    }
    return "\n".join(
        [
            "# Run this first. It passes every later cell to the task's own Python.",
            "import runpy",
            "",
            f'runpy.run_path({bridge.__file__!r})["attach"](',
            *(f"    {name}={value!r}," for name, value in arguments.items()),
            ")",
        ]
    )


def _heading(past: PastAttempt, differences: Sequence[str]) -> NotebookNode:
    record, result, run = past.record, past.result, past.run
    facts = {
        "Run": past.place.run,
        "Result": ": ".join(filter(None, (record.state, result.message))),
        "Item": record.iteration and label(record.iteration - 1, record.item),
        "Window": run.partition_key,
        "Environment": run.project.platform.environments and run.environment.name,
        "Inputs": ", ".join(f"{name} v{one.version}" for name, one in record.inputs.items()),
        "Python": past.python and f"{past.python.version} ({past.python.executable})",
    }
    lines = [f"# Debugging {_text(str(past.place))}", ""]
    lines += [f"- **{name}:** {_text(str(fact))}" for name, fact in facts.items() if fact]
    lines += [f"- **Differs:** {_text(difference)}" for difference in differences]
    lines += ["", f"{_INTRODUCTION}{_text(record.file or '')}."]
    cell: NotebookNode = new_markdown_cell("\n".join(lines), id="nbp-debug-heading")
    return cell


def _failure_mark(past: PastAttempt) -> NotebookNode:
    message = _text(past.result.message or "")
    text = f'<span style="color:#c00"><b>The attempt failed in the next cell.</b> {message}</span>'
    if traceback := past.result.traceback:
        # Unlike a fence, an indented block cannot be ended by its own text.
        text += "\n\n" + indent("\n".join(traceback.splitlines()[-_TRACEBACK_LINES:]), "    ")
    cell: NotebookNode = new_markdown_cell(text, id="nbp-debug-failure")
    return cell


def _text(text: str) -> str:
    """Returns text that Markdown shows as it is."""
    escaped = html.escape(" ".join(text.split()), quote=False)
    return escaped.translate({ord(mark): f"\\{mark}" for mark in "$*_`[\\~"})


def _digest(cells: Sequence[Mapping[str, Any]]) -> str:
    # JupyterLab adds an empty cell when the last one is run.
    sources = ((cell["cell_type"], "".join(cell["source"])) for cell in cells)
    text = json.dumps([one for one in sources if one[1].strip()])
    return hashlib.sha256(text.encode()).hexdigest()[:20]


def save(past: PastAttempt, notebook: NotebookNode) -> tuple[Path, list[Path]]:
    """Returns the notebook's file, and the edited ones for this attempt that it left alone."""
    place, edited = past.place, list[Path]()
    parts = [place.run[:8], safe_name(place.workflow), safe_name(place.task)]
    parts += [f"iteration{place.iteration}"] if place.iteration else []
    parts += [f"attempt{place.attempt}"] if place.attempt > 1 else []
    for number in count(1):
        name = "-".join(parts) + (f"-{number}" if number > 1 else "")
        file = past.run.project.state / "debug" / f"{name}.ipynb"
        if not file.exists():
            break
        if (written := _unedited_digest(file)) == notebook.metadata[_KEY]["written"]:
            # It may be open, and has the outputs of its last session.
            return file, edited
        if written:
            break
        edited.append(file)
    write_file(file, nbformat.writes(notebook))
    return file, edited


def _unedited_digest(file: Path) -> str | None:
    with suppress(OSError, ValueError, KeyError, TypeError):
        stored = json.loads(file.read_bytes())
        if (digest := _digest(stored["cells"])) == stored["metadata"][_KEY]["written"]:
            return digest
    return None
