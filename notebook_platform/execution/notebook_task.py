"""Runs a notebook, and keeps it however it ends."""

from nbformat import NotebookNode

from notebook_platform.base.errors import ErrorCode, NbpError, TaskError
from notebook_platform.execution.attempt import NOTEBOOK_FILE
from notebook_platform.execution.failures import Failure
from notebook_platform.execution.jupyter.client import TaskClient
from notebook_platform.execution.jupyter.executed_notebook import ExecutedNotebook
from notebook_platform.execution.jupyter.kernel_specs import installed_kernel, python_kernel
from notebook_platform.execution.packages.installer import environment_for
from notebook_platform.execution.running_attempt import RunningAttempt
from notebook_platform.notebooks.analysis.inspection import inspect
from notebook_platform.notebooks.analysis.requirements import Requirements
from notebook_platform.notebooks.formats.cells import cell_number
from notebook_platform.notebooks.formats.reader import read_notebook
from notebook_platform.notebooks.parameters.injection import bind


def run_notebook(running: RunningAttempt) -> None:
    attempt, label = running.attempt, running.attempt.source.label
    notebook = read_notebook(running.content, label)
    notebook = bind(
        notebook,
        attempt.parameters,
        attempt.system_parameters,
        label,
        running.notice,
        asked_for=running.includer.asked_for,
        is_used=attempt.is_used,
    )
    executed = ExecutedNotebook(notebook, attempt.folder / NOTEBOOK_FILE, running.secrets.in_output)
    executed.notebook_start()
    executed.write()
    running.outcome.notebook = executed.path
    client = TaskClient(running, executed)
    try:
        _execute(running, client)
    except (Failure, NbpError) as error:
        cell = client.cell
        running.outcome.cell = None if cell is None else cell_number(cell)
        running.record(error, _place(cell))
        executed.mark(cell, running.outcome.message or "", failed=True)
    else:
        if running.ended_early:
            cell = client.cell
            value = running.secrets.in_output.text(running.outcome.exit_value or "")[:1000]
            message = f"The notebook ended early, in {_place(cell)}"
            executed.mark(cell, f"{message}: {value}" if value else f"{message}.", failed=False)
    finally:
        executed.finish()


def _place(cell: NotebookNode | None) -> str | None:
    if cell is None:
        return None
    return f"cell {number}" if (number := cell_number(cell)) else "the injected parameters"


def _execute(running: RunningAttempt, client: TaskClient) -> None:
    task, label = running.attempt.task, running.attempt.source.label
    facts = inspect(client.nb, label)
    if facts.language != "python":
        if task.requirements or task.base_requirements:
            raise TaskError(
                ErrorCode.ENVIRONMENT_ERROR,
                f"requirements: installs Python packages, and {label} is written in "
                f"{facts.language.capitalize()}. Install its packages for its kernel instead.",
            )
        client.run_on(installed_kernel(facts, label, running.notice))
        return
    environment = environment_for(running, Requirements(facts.requirements, facts.requires_python))
    client.nb.metadata["kernelspec"] = NotebookNode(
        name="python3", display_name="Python 3", language="python"
    )
    layer = running.enter_layer(environment)
    with running.serving(layer, client.nb):
        client.run_on(python_kernel(environment, layer, facts, running.notice))
