"""`nbp schedule edit`, `delete`, `pause` and `resume`."""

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
from notebook_platform.cli.schedule.selection import of_one_workflow, only, opened_status
from notebook_platform.cli.schedule.show import describe, shown
from notebook_platform.cli.shared import current_project, json_option, print_json
from notebook_platform.registry.editor import Editor, registry_lock
from notebook_platform.registry.findings import KeyPath


@click.command("edit")
@click.argument("workflow")
@click.argument("name", required=False)
@schedule_options
@click.option("--unset", multiple=True, metavar="KEY", help="Remove a key: end, parameters.limit.")
@json_option
def edit_command(
    workflow: str, name: str | None, unset: tuple[str, ...], as_json: bool, **options: Any
) -> None:
    """Change a schedule. What is not given stays, as do the file's comments and order."""
    wishes, project = ScheduleChanges.of(options), current_project()
    if not (unset or wishes.keys or wishes.parameters or wishes.compute or wishes.alert):
        raise NbpError("There is nothing to change. Give an option, such as --at 07:00.")
    with registry_lock(project):
        entries = of_one_workflow(project, workflow, name)
        if not (schedules := [one for one in entries if one.kind == "schedule"]):
            raise NbpError(f"That is {entries[0]}. Edit a trigger in {entries[0].file.file}.")
        entry = only(schedules)
        entry.file.require()
        require_future({"timezone": entry.automation.timezone} | wishes.keys)
        editor = editor_for(entry.file)
        path = editor.item(entry.path)
        for key in unset:
            _unset(editor, path, key)
        _set_keys(editor, path, wishes.keys)
        for parameter, value in wishes.parameters.items():
            editor.set((*path, "parameters", parameter), value)
        wishes.apply_to_workflow(editor)
        saved = save_checked(project, entry.file.file, editor.text, entry.file)
    announce(project, saved, entry.automation.name, "Changed", is_new=False, as_json=as_json)


def _unset(editor: Editor, path: KeyPath, key: str) -> None:
    schedule = editor.get(path)
    present = [*schedule, *(f"parameters.{name}" for name in schedule.get("parameters") or ())]
    present = [one for one in present if one not in ("name", *KINDS)]
    if key not in present:
        raise NbpError(f'The schedule has no "{key}" to remove. {suggest(key, present)}')
    editor.remove((*path, *key.split(".", 1)))


def _set_keys(editor: Editor, path: KeyPath, keys: dict[str, Any]) -> None:
    old_period = str(editor.get((*path, "every"))).lower()
    for key, value in keys.items():
        editor.set((*path, key), value)
    if not keys.keys() & KINDS:
        return
    # A time of day carries over between days, weeks and months. The other details do not.
    period = str(keys.get("every")).lower()
    by_day = {period, old_period} <= {"day", "week", "month"}
    kept = {"on", "at", "interval"} if period == old_period else {"at"} if by_day else set()
    for key in (*KINDS, "on", "at", "interval"):
        if key not in keys and key not in kept:
            editor.remove((*path, key))


@click.command("delete")
@click.argument("workflow")
@click.argument("name", required=False)
@json_option
def delete_command(workflow: str, name: str | None, as_json: bool) -> None:
    """Remove a schedule or a trigger. The workflow and its runs stay."""
    project = current_project()
    with registry_lock(project):
        entry = only(of_one_workflow(project, workflow, name))
        entry.file.require()
        editor = editor_for(entry.file)
        editor.remove(editor.item(entry.path))
        save_checked(project, entry.file.file, editor.text, entry.file)
    if as_json:
        print_json({"workflow": entry.workflow.name, "name": entry.automation.name})
    else:
        click.echo(
            f"Deleted {entry}. The workflow stays in {entry.file.file.relative_to(project.root)}."
        )


@click.command("pause")
@click.argument("workflow")
@click.argument("name", required=False)
@json_option
def pause_command(workflow: str, name: str | None, as_json: bool) -> None:
    """Turn off a workflow's schedules and triggers, or the one named. Runs under way go on."""
    _turn(workflow, name, on=False, as_json=as_json)


@click.command("resume")
@click.argument("workflow")
@click.argument("name", required=False)
@json_option
def resume_command(workflow: str, name: str | None, as_json: bool) -> None:
    """Turn them on. What fell due during the pause is not made up."""
    _turn(workflow, name, on=True, as_json=as_json)


def _turn(workflow: str, name: str | None, *, on: bool, as_json: bool) -> None:
    project = current_project()
    entries = of_one_workflow(project, workflow, name)
    with opened_status(project) as status:
        for entry in entries:
            status.turn(entry.workflow.name, entry.automation, on=on)
        rows = [describe(status, entry) for entry in entries]
    if as_json:
        print_json(rows)
        return
    for entry, row in zip(entries, rows, strict=True):
        upcoming = f" Next run: {shown(row['next_run'])}." if row["next_run"] else ""
        click.echo(f"{'Resumed' if on else 'Paused'} {entry}.{upcoming}")
