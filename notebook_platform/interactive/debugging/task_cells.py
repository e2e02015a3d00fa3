"""Builds the cells that a debug session runs, the same for its notebook and for its host."""

import re

from nbformat import NotebookNode
from nbformat.v4 import new_code_cell, new_notebook

from notebook_platform.base.errors import NbpError
from notebook_platform.execution.attempt import Attempt
from notebook_platform.execution.notebook_task import bound_notebook
from notebook_platform.execution.running_attempt import RunningAttempt
from notebook_platform.notebooks.formats.cells import language_of
from notebook_platform.notebooks.formats.reader import read_notebook, read_script
from notebook_platform.notebooks.parameters.languages import LANGUAGES
from notebook_platform.notebooks.parameters.system_names import COMMON_NAMES
from notebook_platform.runtime import debugging


def adapt(attempt: Attempt) -> None:
    """Has the attempt's kernel give what `task_notebook`'s cells expect."""
    is_script = attempt.task.spec.code_format == "script"
    attempt.extensions[debugging.__name__] = {
        "locations": _locations(attempt),
        "script_arguments": list(attempt.arguments) if is_script else None,
    }
    if is_script:
        attempt.env |= {f"NBP_{name}": text for name, text in attempt.system_parameters.items()}


def _locations(attempt: Attempt) -> dict[str, str]:
    given = attempt.system_parameters.items()
    return {name: text for name, text in given if name not in COMMON_NAMES - {"mlflowUrl"}}


def task_notebook(running: RunningAttempt) -> NotebookNode:
    """Returns the task's notebook with its parameters, or its script as one cell."""
    attempt, label = running.attempt, running.attempt.source.label
    notebook: NotebookNode
    if attempt.task.spec.code_format == "script":
        text = read_script(running.content, label)
        cell = new_code_cell(text, id="script", metadata={"nbp": {"number": 1}})
        notebook = new_notebook(cells=[cell], metadata={"language_info": {"name": "python"}})
    elif (language := language_of(read_notebook(running.content, label))) != "python":
        raise NbpError(
            f"{label} is written in {language.capitalize()}, and only Python can be debugged. "
            "`nbp runs show` names the executed notebook, which holds the attempt's parameters."
        )
    else:
        notebook = bound_notebook(running)
    for cell in notebook.cells:
        cell.source = running.secrets.in_output.text(_lasting(cell.source, _locations(attempt)))
    return notebook


def _lasting(code: str, locations: dict[str, str]) -> str:
    """Returns code that looks up each of this session's folders, and so suits any session."""
    literals = {name: LANGUAGES["python"].literal(text) for name, text in locations.items()}
    # Several names may have one folder, so a name's own assignment comes first.
    for name, literal in literals.items():
        own = rf"\b{re.escape(f'{name} = {literal}')}"
        code = re.sub(own, f"{name} = {debugging.LOCATIONS}[{name!r}]", code)
    for name, literal in literals.items():
        code = code.replace(literal, f"{debugging.LOCATIONS}[{name!r}]")
    return code
