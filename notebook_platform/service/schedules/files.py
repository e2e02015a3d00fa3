"""Writes the workflow files that schedules are kept in."""

import re
from collections.abc import Container
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from notebook_platform.base.errors import NbpError, suggest
from notebook_platform.notebooks.formats.reader import read_notebook
from notebook_platform.notebooks.parameters.defaults import Default, declared_defaults
from notebook_platform.registry.editor import Editor, inline, save
from notebook_platform.registry.findings import Diagnostic, RegistryError
from notebook_platform.registry.loader import (
    Registry,
    WorkflowFile,
    load_file,
    name_of,
    workflow_file,
)
from notebook_platform.registry.models.workflow import Workflow
from notebook_platform.registry.project import Project
from notebook_platform.registry.scalars import Plain, SpelledNumber
from notebook_platform.registry.values import NONE_WORDS, ValueType, type_of
from notebook_platform.service.schedules.selection import runs_notebook
from notebook_platform.validation.notebooks import parameter_names
from notebook_platform.validation.project import check_deeply

_TYPES: dict[type | None, ValueType] = {
    **{kind: type_of(kind()) for kind in (str, int, float, bool)},
    **dict.fromkeys((list, dict, tuple, set), ValueType.JSON),
}


class RefusedEdit(RegistryError):
    """The text was not saved, so its mistakes have no place in any file yet."""

    def __str__(self) -> str:
        return "\n".join([*map(_without_place, self.diagnostics), "Nothing was changed."])


def editor_for(file: WorkflowFile) -> Editor:
    if file.document is None:
        raise RegistryError(file.errors)
    return Editor(file.file.read_bytes().decode(), file.document.label)


def save_checked(
    project: Project,
    file: Path,
    text: str,
    before: WorkflowFile | None = None,
    *,
    lenient: bool = False,
    name: str | None = None,
) -> list[str]:
    """Saves a workflow file unless it has a new mistake, and returns its new warnings.

    With `lenient`, a mistake that only reading the notebooks finds is returned and not refused.
    With `name`, a text that gives the workflow another is refused.
    """
    with TemporaryDirectory() as folder:
        draft = Path(folder) / file.relative_to(project.workflows_folder)
        save(draft, text)
        loaded = load_file(Project(project.root, Path(folder)), draft)
    checked = check_deeply(project, loaded)
    known = {one.message for one in check_deeply(project, before).diagnostics} if before else set()
    fresh = [found for found in checked.diagnostics if found.message not in known]
    if refused := loaded.errors or [one for one in fresh if one in checked.errors and not lenient]:
        raise RefusedEdit(refused)
    if name not in (None, name_of(loaded)):
        raise NbpError(
            f'The text is of the workflow "{name_of(loaded)}". Write `name: {inline(name)}`.'
        )
    save(file, text)
    return [f"{found.severity}: {_without_place(found)}" for found in fresh]


def _without_place(found: Diagnostic) -> str:
    return f"{found.message} {found.hint}".strip()


def workflow_for(
    project: Project, target: str, notebook: Path | None, name: str | None
) -> WorkflowFile | None:
    """Returns the file that gets a new schedule, or `None` if the notebook needs a new one."""
    try:
        return workflow_file(project, target)
    except NbpError:
        if notebook is None and Path(target).suffix:
            raise NbpError(
                f"{target}: File Does Not Exist at Path. Check the notebook's path."
            ) from None
        if notebook is None:
            raise
    try:
        file = workflow_file(project, name or notebook.stem)
    except NbpError:
        return None
    workflow = file.require()
    if len(workflow.tasks) > 1 or not runs_notebook(project, workflow, notebook):
        raise NbpError(f'Another workflow is named "{workflow.name}". Choose a name with --name.')
    return file


def unused_name(name: str, taken: Container[str]) -> str:
    candidates = (name if number == 1 else f"{name} {number}" for number in count(1))
    return next(candidate for candidate in candidates if candidate not in taken)


def free_file(folder: Path, name: str) -> Path:
    stem = "_".join(re.findall(r"[\w-]+", name))[:60] or "workflow"
    files = (folder / f"{stem}{f'_{n}' if n > 1 else ''}.yaml" for n in count(1))
    return next(file for file in files if not file.exists() and not file.is_symlink())


def notebook_workflow(
    project: Project, notebook: Path, name: str, parameters: dict[str, Any]
) -> Editor:
    """Returns an editor on a new workflow, whose one task runs the notebook."""
    inside = (path for path in (notebook, notebook.resolve()) if path.is_relative_to(project.root))
    path = next((one.relative_to(project.root) for one in inside), notebook).as_posix()
    task = {"name": notebook.stem, "notebook": path}
    lines = [f"name: {inline(name)}"]
    if parameters:
        known = parameter_names(Workflow.model_validate({"name": "new", "tasks": [task]}), project)
        defaults = {one.name: one for one in declared_defaults(read_notebook(notebook, path))}
        lines.append("parameters:")
        for key, value in parameters.items():
            if key not in known:
                raise NbpError(f'{path} has no parameter or widget "{key}". {suggest(key, known)}')
            lines.append(f"  {inline(key)}: {inline(_declared(value, defaults.get(key)))}")
    lines += ["tasks:", f"  - name: {inline(task['name'])}", f"    notebook: {inline(path)}"]
    return Editor("\n".join(lines) + "\n", name)


def _declared(value: Any, default: Default | None) -> Any:
    """Returns a parameter with the type of the notebook's default, as `nbp run -p` gives it."""
    kind = _TYPES.get(default.kind) if default else None
    if isinstance(value, dict):
        return {"type": kind.value, **value} if kind else value
    if default and default.is_optional and value in NONE_WORDS:
        return ({"type": kind.value} if kind else {}) | {"optional": Plain("true")}
    guessed = value.guess()
    if default is None or kind is None:
        # Text that only looks like a number, such as 3.10, stays text.
        return str(value) if isinstance(guessed, SpelledNumber) and guessed.is_doubtful else value
    if kind is ValueType.INTEGER and isinstance(guessed, float) and not default.is_whole:
        kind = ValueType.DOUBLE
    if kind is ValueType.STRING:
        return str(value)
    return value if type_of(guessed) is kind else {"type": kind.value, "default": value}


def rename_outputs(editor: Editor, workflow: Workflow, registry: Registry) -> dict[str, str]:
    """Gives a clone's outputs names that no workflow uses, and returns them by their old ones."""
    tasks = (task for file in registry.files if file.partial for task in file.partial.tasks)
    taken = {output.key for task in tasks for output in task.outputs}
    renamed = {}
    for task_index, task in enumerate(workflow.tasks):
        for index, output in enumerate(task.outputs):
            names = (f"{output.name}_clone{n if n > 1 else ''}" for n in count(1))
            new = renamed[output.name] = next(one for one in names if one.lower() not in taken)
            path = editor.item(("tasks", task_index, "outputs", index))
            # The code goes on using the name that it knows.
            keys = {"name": new, "alias": output.alias or output.name}
            if isinstance(editor.get(path), dict):
                for key, value in keys.items():
                    editor.set((*path, key), value)
            else:
                editor.set(path, keys)
    return renamed
