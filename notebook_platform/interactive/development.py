"""Opens the session of an interactive notebook, and answers its calls as a task's step would."""

import os
import sys
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from notebook_platform.base.errors import NbpError, TaskError
from notebook_platform.execution.attempt import Attempt
from notebook_platform.execution.secrets import Secrets
from notebook_platform.notebooks.api_settings import api_settings
from notebook_platform.notebooks.formats.reader import read_plain
from notebook_platform.notebooks.includes import Includer
from notebook_platform.outputs.development import development_parameters, development_tables
from notebook_platform.outputs.environments import find_environment
from notebook_platform.outputs.spark_host import interactive_handlers
from notebook_platform.registry.loader import workflows_mentioning
from notebook_platform.registry.models.workflow import Task, Workflow
from notebook_platform.registry.project import (
    PROJECT_VARIABLE,
    Project,
    find_project,
    nearest_project,
)
from notebook_platform.registry.values import Argument
from notebook_platform.runtime.dbutils.storage import DBFS, LOCAL
from notebook_platform.runtime.session import HostError, Session, activate
from notebook_platform.sources.databricks_code import is_for_databricks, uses_dbfs, workflow_paths
from notebook_platform.sources.run_code import find_file, local_notebook
from notebook_platform.sources.source import Source

ENVIRONMENT_VARIABLE = "NBP_ENVIRONMENT"
_API, _SPARK = "notebook_platform.runtime.api", "notebook_platform.runtime.integrations.spark"


def open_session(shell: Any) -> Session:
    path = _notebook_path(shell)
    named = find_project() if os.environ.get(PROJECT_VARIABLE) else None
    project = named or nearest_project(path.parent) or Project(path.parent)
    workflow, task = _task_of(project, path)
    environment = find_environment(project, os.environ.get(ENVIRONMENT_VARIABLE))
    bare_paths = cache(partial(_bare_paths, shell, Source(project.root, path), project, workflow))
    attempt = Attempt(
        project,
        task or Task.model_validate({"name": "interactive", "notebook": path.name}),
        Source(project.root, path),
        folder=project.cache / "scratch",
        system_parameters=development_parameters(project, workflow, task, environment.name),
        environment=environment.name,
        files_root=environment.files_root,
        bare_paths=bare_paths,
        extensions={_SPARK: None},
        handlers=interactive_handlers(partial(development_tables, environment, workflow, task)),
        on_output=lambda stream, text: print(text, end="", file=getattr(sys, stream)),
    )
    session = Session(
        shell,
        partial(_call, _handlers(attempt)),
        root=project.root,
        path=path,
        files_root=environment.files_root,
        system_parameters=attempt.system_parameters,
        bare_paths=bare_paths,
    )
    activate(session)
    if str(project.root) not in sys.path:
        sys.path.append(str(project.root))
    notebook = read_plain(path, path.name) if path.is_file() and path.stat().st_size else None
    settings = api_settings(notebook, project, bool(workflow and workflow.window))
    session.load_extension(_API, {**settings, "is_interactive": True})
    session.load_extension(_SPARK, None)
    session.load_extension("notebook_platform.runtime.mounts.redirection", None)
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    tracking = {"folder": str(environment.folder / "mlflow"), "tags": {}}
    session.load_extension("notebook_platform.runtime.integrations.mlflow", tracking)
    return session


def _bare_paths(shell: Any, own: Source, project: Project, workflow: Workflow | None) -> str:
    """Returns what a bare path means, as in a run. Cells that have run count, saved or not."""
    if workflow and workflow.paths:
        return workflow.paths
    if any(map(uses_dbfs, shell.history_manager.input_hist_raw)):
        return DBFS
    if workflow:
        return workflow_paths(workflow, partial(_local_source, project))
    return DBFS if is_for_databricks(own, "notebook") else LOCAL


def _local_source(project: Project, task: Task) -> Source | None:
    code = task.spec.code
    is_local = code and not code.git
    path = code and is_local and find_file(project.resolve(code.path), task.spec.code_format)
    return Source(project.root, path) if path else None


def _notebook_path(shell: Any) -> Path:
    """Returns the open notebook's path, or Untitled.ipynb here if the kernel was not told."""
    # VS Code and Jupyter Server each tell the kernel in their own way.
    told = shell.user_ns.get("__vsc_ipynb_file__") or os.environ.get("JPY_SESSION_NAME", "")
    # Older servers give the path from their own root, and start the kernel in the file's folder.
    candidates = (Path(told), Path(Path(told).name))
    return next(filter(Path.is_file, candidates), Path("Untitled.ipynb")).resolve()


def _task_of(project: Project, path: Path) -> tuple[Workflow | None, Task | None]:
    """Returns the first task that runs this notebook, with its workflow."""
    for workflow in workflows_mentioning(project, path.stem):
        for task in workflow.tasks:
            if local_notebook(project, task) == path:
                return workflow, task
    return None, None


def _handlers(attempt: Attempt) -> dict[str, Callable[..., Any]]:
    secrets = Secrets(attempt)
    includer = Includer(attempt.project.root)
    return {
        **attempt.handlers,
        "included_cells": includer.cells,
        "script_content": includer.script_content,
        "run_notebook": partial(_run_notebook, attempt, includer),
        "secret": secrets.get,
        "secret_names": secrets.names,
        "connection": secrets.connection,
        "connection_names": secrets.connection_names,
        "set_value": lambda key, value: None,
        "mlflow_run": lambda *facts: None,
        "succeed": lambda value: print(f"Notebook exited: {value or ''}"),
        "restart_python": lambda: print(
            "Restart the kernel now, as a task would.", file=sys.stderr
        ),
    }


def _call(handlers: dict[str, Callable[..., Any]], name: str, *arguments: Any) -> Any:
    try:
        return handlers[name](*arguments)
    except NbpError as error:
        raise HostError(str(error)) from None


def _run_notebook(
    parent: Attempt,
    includer: Includer,
    target: str,
    caller: str,
    timeout: float,
    arguments: dict[str, str],
) -> str | None:
    from concurrent.futures import ThreadPoolExecutor
    from dataclasses import replace
    from threading import Event

    from notebook_platform.execution.runner import run_attempt

    source = Source(parent.project.root, includer.locate(target, caller))
    parent.folder.mkdir(parents=True, exist_ok=True)
    child = replace(
        parent,
        task=parent.task.model_copy(update={"timeout": timeout}),
        source=source,
        folder=Path(mkdtemp(prefix="notebook-", dir=parent.folder)),
        parameters={name: Argument(text, text, own=True) for name, text in arguments.items()},
        cancel=Event(),
    )
    # This thread's event loop is the kernel's, and an interrupt has to end the child too.
    with ThreadPoolExecutor(1) as pool:
        try:
            outcome = pool.submit(run_attempt, child).result()
        finally:
            child.cancel.set()
    if outcome.error_code:
        message = f"notebook.run of {source.label} failed: {outcome.message}"
        raise TaskError(outcome.error_code, message)
    return outcome.exit_value
