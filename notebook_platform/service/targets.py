"""Turns a run's target into a workflow, and refuses bad input before anything starts."""

import json
import os
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from notebook_platform.base.errors import NbpError, suggest
from notebook_platform.notebooks.formats.reader import find_notebook, is_script, read_plain
from notebook_platform.registry.findings import RegistryError, Severity
from notebook_platform.registry.loader import WorkflowFile, load_file, name_of, workflow_file
from notebook_platform.registry.models.sources import check_git_ref
from notebook_platform.registry.models.workflow import Workflow
from notebook_platform.registry.project import Project
from notebook_platform.registry.values import Argument
from notebook_platform.sources.published_workflows import PinnedVersion, workflow_at
from notebook_platform.sources.run_code import local_notebook
from notebook_platform.sources.source import Source
from notebook_platform.validation import notebooks
from notebook_platform.validation.launch import check_launch_names

_CODE_SUFFIXES = (".ipynb", ".py", ".sql", ".r", ".scala", ".qmd", ".md", ".rmd")


@dataclass(frozen=True)
class RunTarget:
    project: Project
    workflow: Workflow
    notebook: str | None = None
    """This is the path of a notebook that runs alone."""


@contextmanager
def open_target(
    project: Project,
    here: Path,
    target: str | WorkflowFile,
    parameters: Mapping[str, str],
    tasks: Collection[str],
    version: str | None = None,
) -> Iterator[RunTarget]:
    """Yields the workflow that is named, or a temporary one whose task is the named notebook."""
    if not isinstance(target, str) or not names_a_notebook(project, here, target):
        file = _workflow_file(project, here, target) if isinstance(target, str) else target
        if version is None:
            _check_task_parameters(project, file, tasks)
            workflow = file.require()
            check_parameters(project, workflow, parameters)
        else:
            workflow = _published(project, file, version)
        yield RunTarget(project, workflow)
        return
    if version is not None:
        raise NbpError(f"{target} is a file, and only a workflow has versions. Name a workflow.")
    path = locate_notebook(project, here, target)
    label = Source(project.root, path).label
    kind = "script" if is_script(path) else "notebook"
    if kind == "notebook":
        read_plain(path, label)
    task = {"name": path.stem, kind: label}
    with tempfile.TemporaryDirectory() as workflows:
        definition = {"name": label[-200:], "max_concurrent_runs": 1000, "tasks": [task]}
        Path(workflows, "alone.yaml").write_text(
            json.dumps(definition, ensure_ascii=False), "utf-8"
        )
        project = Project(project.root, Path(workflows))
        workflow = load_file(project, Path(workflows, "alone.yaml")).require()
        check_parameters(project, workflow, parameters)
        yield RunTarget(project, workflow, label)


def _published(project: Project, file: WorkflowFile, version: str) -> Workflow:
    try:
        check_git_ref(version.rpartition(":")[2])
    except ValueError as error:
        raise NbpError(f"The version {error}") from None
    return workflow_at(project, name_of(file), PinnedVersion(version))


def check_parameters(project: Project, workflow: Workflow, given: Mapping[str, str]) -> None:
    """Refuses a parameter that nothing takes, of the wrong type, or that a notebook would undo."""
    is_alone = project.pinned_workflows is not None
    check_launch_names(project, workflow, given, is_alone=is_alone)
    notebooks.check_overrides(workflow, project, given)
    arguments = {}
    for name, text in given.items():
        try:
            declared = workflow.parameters.get(name)
            loose = Argument(text, text, own=is_alone, is_typed_in=True)
            arguments[name] = declared.argument(text) if declared else loose
        except ValueError as error:
            raise NbpError(f'Parameter "{name}": {error}.') from None
    for task in workflow.tasks if arguments else ():
        if not task.disabled and (path := local_notebook(project, task)):
            reaching = {name: one for name, one in arguments.items() if name not in task.parameters}
            notebooks.check_arguments(Source(project.root, path), reaching)


def _check_task_parameters(project: Project, file: WorkflowFile, tasks: Collection[str]) -> None:
    workflow = file.require()
    if not workflow.parameters and not any(task.parameters for task in workflow.tasks):
        return
    refusals = [
        found
        for found in notebooks.check(workflow, project)
        if found.severity is Severity.ERROR
        and (found.path[2:3] == ("parameters",) or found.code == "overwritten-parameter")
        and (not tasks or workflow.tasks[int(found.path[1])].name in tasks)
    ]
    if refusals:
        raise RegistryError(file.with_findings(refusals).errors)


def _workflow_file(project: Project, here: Path, target: str) -> WorkflowFile:
    for path in ((here / target).resolve(), project.root / target):
        if path.is_file() and path.is_relative_to(project.workflows_folder):
            return load_file(project, path)
    return workflow_file(project, target)


def names_a_notebook(project: Project | None, here: Path, target: str) -> bool:
    """Returns whether a target means a notebook or a script. A workflow's name outranks a path."""
    suffix = Path(target).suffix.lower()
    if suffix in (".yaml", ".yml") or not (suffix or os.sep in target):
        return False
    with suppress(NbpError):
        if project and workflow_file(project, target, quickly=True):
            return False
    return suffix in _CODE_SUFFIXES or find_notebook(here / target) is not None


def locate_notebook(project: Project | None, here: Path, target: str) -> Path:
    """Returns a notebook's absolute path, inside the project if it can be."""
    places = [here.resolve() / target, *([project.resolve(target)] if project else [])]
    if (found := next(filter(None, map(find_notebook, places)), None)) is None:
        beside = [one.name for one in places[0].parent.glob("*") if one.suffix in _CODE_SUFFIXES]
        hint = suggest(places[0].name, beside) if beside else "Check the path."
        raise NbpError(f"{target}: File Does Not Exist at Path. {hint}")
    # A folder of the project may be a link to elsewhere.
    written = Path(os.path.normpath(found))
    if project and written.is_relative_to(project.root) and written.exists():
        return written
    return found.parent.resolve() / found.name
