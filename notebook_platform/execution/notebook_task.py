"""Runs a notebook with dagstermill's engine, and saves it however it ends."""

from collections.abc import Callable
from typing import Any

from nbformat import NotebookNode

from notebook_platform.base.errors import ErrorCode, NbpError, TaskError
from notebook_platform.execution.attempt import NOTEBOOK_FILE
from notebook_platform.execution.dagstermill_classes import DagstermillEngine
from notebook_platform.execution.failures import Failure
from notebook_platform.execution.jupyter.client import TaskClient
from notebook_platform.execution.jupyter.executed_notebook import ExecutedNotebook
from notebook_platform.execution.jupyter.kernel_specs import (
    KernelChoice,
    installed_kernel,
    python_kernel,
)
from notebook_platform.execution.packages.installer import venv_for
from notebook_platform.execution.packages.pip_layer import with_leading_pip
from notebook_platform.execution.running_attempt import RunningAttempt
from notebook_platform.notebooks.analysis.inspection import inspect
from notebook_platform.notebooks.analysis.leading_pip import leading_pip
from notebook_platform.notebooks.analysis.requirements import Requirements
from notebook_platform.notebooks.formats.cells import cell_number
from notebook_platform.notebooks.formats.reader import read_notebook
from notebook_platform.notebooks.parameters.injection import bind


def run_notebook(running: RunningAttempt) -> None:
    attempt, notebook = running.attempt, bound_notebook(running)
    executed = ExecutedNotebook(notebook, attempt.folder / NOTEBOOK_FILE, running.secrets.in_output)
    running.outcome.notebook = executed.path
    try:
        TaskEngine.execute_notebook(
            notebook, None, progress_bar=False, running=running, executed=executed
        )
    except (Failure, NbpError) as error:
        running.outcome.cell = None if executed.cell is None else cell_number(executed.cell)
        running.record(error, _place(executed.cell))
        executed.mark_failure(running.outcome.message or "")
    else:
        if running.ended_early:
            value = running.secrets.in_output.text(running.outcome.exit_value or "")[:1000]
            message = f"The notebook ended early, in {_place(executed.cell)}"
            executed.mark_early_end(f"{message}: {value}" if value else f"{message}.")
    finally:
        # The engine also marks as completed the cells that the notebook never reached.
        for state in filter(None, (cell.metadata.get("papermill") for cell in notebook.cells)):
            if state["start_time"] is None:
                state["status"] = "pending"
        executed.write()


def bound_notebook(running: RunningAttempt) -> NotebookNode:
    """Returns the attempt's notebook with its parameters."""
    attempt, label = running.attempt, running.attempt.source.label
    notebook = read_notebook(running.content, label)
    return bind(
        notebook,
        attempt.parameters,
        attempt.system_parameters,
        label,
        running.notice,
        asked_for=running.includer.asked_for,
        is_used=attempt.is_used,
    )


class TaskEngine(DagstermillEngine):
    """Runs dagstermill's engine with `TaskClient`. The engine records cell states and times."""

    @classmethod
    def execute_managed_notebook(cls, nb_man: Any, *unused: Any, **options: Any) -> None:
        running, executed = options["running"], options["executed"]
        # Only a progress bar needs descriptions, and papermill's parser raises on some sources.
        nb_man.get_cell_description = lambda cell: None
        executed.write()
        try:
            client = TaskClient(nb_man, running, executed)
            open_kernel(running, client.nb, client.run_on)
        except (Failure, NbpError):
            if executed.cell is not None:
                nb_man.cell_exception(executed.cell)
            raise


def _place(cell: NotebookNode | None) -> str | None:
    if cell is None:
        return None
    return f"cell {number}" if (number := cell_number(cell)) else "the injected parameters"


def open_kernel(
    running: RunningAttempt, notebook: NotebookNode, run_on: Callable[[KernelChoice], None]
) -> None:
    """Prepares the notebook's packages and session, and calls `run_on` with its kernel."""
    task, label = running.attempt.task, running.attempt.source.label
    facts = inspect(notebook, label)
    if facts.language != "python":
        if task.requirements or task.base_requirements:
            raise TaskError(
                ErrorCode.ENVIRONMENT_ERROR,
                f"requirements: installs Python packages, and {label} is written in "
                f"{facts.language.capitalize()}. Install its packages for its kernel instead.",
            )
        run_on(installed_kernel(facts, label, running.notice))
        return
    venv = venv_for(running, Requirements(facts.requirements, facts.requires_python))
    notebook.metadata["kernelspec"] = NotebookNode(
        name="python3", display_name="Python 3", language="python"
    )
    leading = leading_pip(notebook)
    with_pip = with_leading_pip(running, venv, leading)
    # Only after a restart does the kernel itself run on what `%pip` installed.
    venv = with_pip if leading.needless_restarts else venv
    with running.serve_session(with_pip, notebook) as overlay:
        run_on(python_kernel(running, venv, overlay, facts))
