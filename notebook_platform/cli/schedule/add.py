"""`nbp schedule add` and `clone`."""

import re
from collections.abc import Container
from itertools import count
from pathlib import Path
from typing import Any

import click

from notebook_platform.base.errors import NbpError, suggest
from notebook_platform.cli.schedule.options import (
    KINDS,
    ScheduleChanges,
    announce,
    editor_for,
    require_future,
    save_checked,
    schedule_options,
)
from notebook_platform.cli.schedule.selection import (
    entries_of,
    notebook_at,
    of_one_workflow,
    runs_notebook,
    status_if_any,
)
from notebook_platform.cli.shared import (
    current_project,
    given_project_folder,
    json_option,
    print_json,
)
from notebook_platform.notebooks.analysis.inspection import inspect
from notebook_platform.notebooks.formats.reader import read_notebook
from notebook_platform.registry.editor import Editor, inline, registry_lock
from notebook_platform.registry.loader import WorkflowFile, load_registry, name_of, workflow_file
from notebook_platform.registry.models.workflow import Workflow
from notebook_platform.registry.project import Project, find_project
from notebook_platform.registry.scalars import Plain
from notebook_platform.registry.values import ValueType, type_of
from notebook_platform.validation.notebooks import parameter_names


@click.command("add")
@click.argument("target", metavar="NOTEBOOK|WORKFLOW")
@click.option(
    "--name", help="The schedule's name, and a new workflow's. By default the notebook's."
)
@schedule_options
@click.option("--paused", is_flag=True, help="Start out paused.")
@json_option
def add_command(target: str, name: str | None, paused: bool, as_json: bool, **options: Any) -> None:
    """Schedule a notebook, as a new workflow, or add a schedule to a workflow.

    \b
    nbp schedule add notebooks/report.ipynb --every day --at 06:00
    nbp schedule add daily_sales --name weekly --cron "0 6 * * MON" -p limit=500
    """
    wishes = ScheduleChanges.of(options)
    if not wishes.keys.keys() & KINDS:
        raise NbpError(
            "Say when, with --every, --cron or --once. For example: --every day --at 06:00"
        )
    require_future(wishes.keys)
    project = _project_for(target)
    schedule = wishes.keys | ({"paused": True} if paused else {})
    with registry_lock(project):
        notebook = notebook_at(project, target)
        file = _workflow_for(project, target, notebook, name)
        if file is None:
            assert notebook
            name = name or notebook.stem
            saved = _create(project, notebook, name, {"name": name, **schedule}, wishes)
        else:
            taken = [entry.automation.name for entry in entries_of(project, file)]
            name = name or _unused(
                notebook.stem if notebook else wishes.keys.get("every", "default"), taken
            )
            own = {"parameters": wishes.parameters} if wishes.parameters else {}
            editor = editor_for(file)
            editor.append("schedules", {"name": name, **schedule, **own})
            wishes.apply_to_workflow(editor)
            saved = save_checked(project, file.file, editor.text, file)
    announce(project, saved, name, "Added", is_new=True, as_json=as_json)


def _project_for(target: str) -> Project:
    """A folder that holds just a notebook becomes a project."""
    try:
        return current_project()
    except NbpError:
        here = find_project(Path.cwd())
        if given_project_folder() or not notebook_at(here, target):
            raise
        return here


def _workflow_for(
    project: Project, target: str, notebook: Path | None, name: str | None
) -> WorkflowFile | None:
    """The file that gets the schedule; `None` for a new one."""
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


def _unused(name: str, taken: Container[str]) -> str:
    candidates = (name if number == 1 else f"{name} {number}" for number in count(1))
    return next(candidate for candidate in candidates if candidate not in taken)


def _free_file(folder: Path, name: str) -> Path:
    stem = "_".join(re.findall(r"[\w-]+", name))[:60] or "workflow"
    files = (folder / f"{stem}{f'_{n}' if n > 1 else ''}.yaml" for n in count(1))
    return next(file for file in files if not file.exists() and not file.is_symlink())


def _create(
    project: Project, notebook: Path, name: str, schedule: dict[str, Any], wishes: ScheduleChanges
) -> WorkflowFile:
    inside = (path for path in (notebook, notebook.resolve()) if path.is_relative_to(project.root))
    path = next((one.relative_to(project.root) for one in inside), notebook).as_posix()
    task = {"name": notebook.stem, "notebook": path}
    lines = [f"name: {inline(name)}"]
    if wishes.parameters:
        known = parameter_names(Workflow.model_validate({"name": "new", "tasks": [task]}), project)
        defaults = inspect(read_notebook(notebook, path), path).defaults
        lines.append("parameters:")
        for key, value in wishes.parameters.items():
            if key not in known:
                raise NbpError(f'{path} has no parameter or widget "{key}". {suggest(key, known)}')
            lines.append(f"  {inline(key)}: {inline(_declared(value, defaults.get(key)))}")
    lines += ["tasks:", f"  - name: {inline(task['name'])}", f"    notebook: {inline(path)}"]
    editor = Editor("\n".join(lines) + "\n", name)
    editor.append("schedules", schedule)
    wishes.apply_to_workflow(editor)
    return save_checked(project, _free_file(project.workflows_folder, name), editor.text)


def _declared(value: Any, notebook_default: Any) -> Any:
    """A parameter with the type of the notebook's default, as `nbp run -p` would give it."""
    if notebook_default is None:
        return value
    kind = type_of(notebook_default)
    if isinstance(value, dict):
        return {"type": kind.value, **value}
    if kind is ValueType.STRING:
        return str(value)
    is_evident = isinstance(value, Plain) and type_of(value.guess()) is kind
    return value if is_evident else {"type": kind.value, "default": value}


@click.command("clone")
@click.argument("workflow")
@click.option("--name", help='The new workflow\'s name. By default "Clone of WORKFLOW".')
@json_option
def clone_command(workflow: str, name: str | None, as_json: bool) -> None:
    """Copy a workflow with its parameters, schedules and triggers, all paused."""
    project = current_project()
    with registry_lock(project):
        try:
            file = workflow_file(project, workflow)
        except NbpError:
            file = of_one_workflow(project, workflow, None)[0].file
        original, registry = file.require(), load_registry(project)
        taken = set(map(name_of, registry.files))
        if name in taken:
            raise NbpError(f'Another workflow is named "{name}". Choose another --name.')
        name = name or _unused(f"Clone of {original.name}", taken)
        editor = editor_for(file)
        editor.put_first("name", name)
        entries = entries_of(project, file)
        for entry in entries:
            editor.set((*editor.item(entry.path), "paused"), True)
        outputs = {
            output.key
            for one in registry.files
            for task in (one.partial.tasks if one.partial else ())
            for output in task.outputs
        }
        renamed = _rename_outputs(editor, original, outputs)
        saved = save_checked(
            project, _free_file(file.file.parent, name), editor.text, file, lenient=True
        )
    with status_if_any(project) as status:
        if status:
            for entry in entries:
                status.forget(name, entry.automation.name)
    if as_json:
        print_json({"workflow": name, "file": saved.file, "paused": True, "outputs": renamed})
        return
    click.echo(f'Wrote "{name}", paused, to {saved.file.relative_to(project.root)}.')
    for old, new in renamed.items():
        click.echo(f"An output has one writer, so what its code calls {old} is stored as {new}.")


def _rename_outputs(editor: Editor, workflow: Workflow, taken: set[str]) -> dict[str, str]:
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
