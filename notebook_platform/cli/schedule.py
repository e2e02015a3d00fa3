"""Defines `nbp schedule`."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import click

from notebook_platform.cli.shared import (
    Command,
    given_project_folder,
    json_option,
    pairs_option,
    parameters_option,
    platform_or_server,
    print_json,
    print_table,
    server,
)
from notebook_platform.service import discovery
from notebook_platform.service.schedules import (
    DeletedSchedule,
    HistoryEntry,
    ScheduleChanges,
    ScheduleDetails,
)

_OPTIONS = (
    click.option("--every", metavar="PERIOD", help="minute, hour, day, week or month."),
    click.option("--interval", metavar="N", help="Only every nth period."),
    click.option("--on", multiple=True, metavar="DAY", help="A weekday, or 1 to 31 or last."),
    click.option("--at", multiple=True, metavar="HH:MM", help="The time; for an hour, :MM."),
    click.option("--cron", metavar="TEXT", help="Five fields for Unix, six or seven for Quartz."),
    click.option("--once", metavar="ISO", help="The one time to run."),
    click.option("--timezone", "--tz", metavar="ZONE", help="Such as Europe/Helsinki."),
    click.option("--start", metavar="ISO", help="The first date or time."),
    click.option("--end", metavar="ISO", help="The last date or time."),
    parameters_option,
    pairs_option("--formula", "formulas", metavar="NAME=FORMULA", help="Compute a parameter."),
    click.option("--env", "environment", metavar="NAME", help="The environment of its runs."),
    click.option("--version", metavar="REF", help="Pin a Git tag or commit, or a snapshot."),
    pairs_option("--compute", metavar="KEY=VALUE", help="The workflow's compute: size=medium."),
    click.option("--alert", multiple=True, metavar="TO", help="An address or a destination."),
    click.option(
        "--alert-on",
        multiple=True,
        metavar="EVENT",
        help="start, success, failure or canceled. By default failure.",
    ),
)


def schedule_options(command: Command) -> Command:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


@click.group("schedule")
def schedule_command() -> None:
    """Add, list and change schedules. They run while `nbp serve` or `nbp dev` does.

    list, pause, resume, delete and history also apply to triggers.
    """


@schedule_command.command("add")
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
    found = server() or discovery.for_schedule(given_project_folder(), Path(), target)
    added = found.schedules.add(target, ScheduleChanges(**options), name, paused)
    _announce("Added", added, as_json)


@schedule_command.command("edit")
@click.argument("workflow")
@click.argument("name", required=False)
@schedule_options
@click.option("--unset", multiple=True, metavar="KEY", help="Remove a key: end, parameters.limit.")
@json_option
def edit_command(
    workflow: str, name: str | None, unset: tuple[str, ...], as_json: bool, **options: Any
) -> None:
    """Change a schedule. What is not given stays, as do the file's comments and order."""
    changed = platform_or_server().schedules.edit(workflow, ScheduleChanges(**options), name, unset)
    _announce("Changed", changed, as_json)


def _announce(verb: str, one: ScheduleDetails, as_json: bool) -> None:
    _warn(one.warnings)
    if as_json:
        print_json(one)
        return
    click.echo(f"{verb} {_label(one)}, in {_in_project(one.file)}.\n{one.when}.")
    if one.paused:
        click.echo("It is paused. `nbp schedule resume` turns it on.")
    elif one.next_run:
        click.echo(f"Next run: {_shown(one.next_run)}, if a server is running.")


@schedule_command.command("clone")
@click.argument("workflow")
@click.option("--name", help='The new workflow\'s name. By default "Clone of WORKFLOW".')
@json_option
def clone_command(workflow: str, name: str | None, as_json: bool) -> None:
    """Copy a workflow with its parameters, schedules and triggers, all paused."""
    clone = platform_or_server().schedules.clone(workflow, name)
    _warn(clone.warnings)
    if as_json:
        print_json(clone)
        return
    click.echo(f'Wrote "{clone.workflow}", paused, to {_in_project(clone.file)}.')
    for old, new in clone.outputs.items():
        click.echo(f"An output has one writer, so what its code calls {old} is stored as {new}.")


@schedule_command.command("delete")
@click.argument("workflow")
@click.argument("name", required=False)
@json_option
def delete_command(workflow: str, name: str | None, as_json: bool) -> None:
    """Remove a schedule or a trigger. The workflow and its runs stay."""
    deleted = platform_or_server().schedules.delete(workflow, name)
    _warn(deleted.warnings)
    if as_json:
        print_json(deleted)
    else:
        file = _in_project(deleted.file)
        click.echo(f"Deleted {_label(deleted)}. The workflow stays in {file}.")


@schedule_command.command("pause")
@click.argument("workflow")
@click.argument("name", required=False)
@json_option
def pause_command(workflow: str, name: str | None, as_json: bool) -> None:
    """Turn off a workflow's schedules and triggers, or the one named. Runs under way go on."""
    _print_switched("Paused", platform_or_server().schedules.pause(workflow, name), as_json)


@schedule_command.command("resume")
@click.argument("workflow")
@click.argument("name", required=False)
@json_option
def resume_command(workflow: str, name: str | None, as_json: bool) -> None:
    """Turn them on. What fell due during the pause is not made up."""
    _print_switched("Resumed", platform_or_server().schedules.resume(workflow, name), as_json)


def _print_switched(verb: str, schedules: Sequence[ScheduleDetails], as_json: bool) -> None:
    if as_json:
        print_json(schedules)
        return
    for one in schedules:
        upcoming = f" Next run: {_shown(one.next_run)}." if one.next_run else ""
        click.echo(f"{verb} {_label(one)}.{upcoming}")


@schedule_command.command("list")
@click.argument("target", metavar="[WORKFLOW|NOTEBOOK]", required=False)
@json_option
def list_command(target: str | None, as_json: bool) -> None:
    """List schedules and triggers, with their next and last run."""
    schedules = platform_or_server().schedules.list(target)
    if as_json:
        print_json(schedules)
    elif schedules:
        columns = ("Workflow", "Name", "State", "When", "Next run", "Last run")
        print_table(columns, map(_schedule_row, schedules))
    else:
        click.echo(
            "There are no schedules. Add one: nbp schedule add NOTEBOOK --every day --at 06:00"
        )


def _schedule_row(one: ScheduleDetails) -> tuple[str, ...]:
    state = ("paused" if one.paused else "on") + ("" if one.valid else ", file has mistakes")
    last_run = ""
    if last := one.last_run:
        due = last.due.astimezone(ZoneInfo(one.timezone)).replace(second=0)
        last_run = f"{_shown(due)} {last.state}"
    return one.workflow, one.name, state, one.when, _shown(one.next_run), last_run


@schedule_command.command("next")
@click.argument("workflow")
@click.argument("name", required=False)
@click.option(
    "--from", "after", metavar="ISO", help="Look after this time; UTC if it has no offset."
)
@click.option("--count", "-n", type=click.IntRange(1, 100_000), default=5, help="How many to show.")
@json_option
def next_command(workflow: str, as_json: bool, **options: Any) -> None:
    """Show the next fire times of a workflow's schedules, or of the one named."""
    found = platform_or_server().schedules.next(workflow, **options, check_paused=not as_json)
    if found.paused:
        click.echo("Paused. These are the times that it would fire at.", err=True)
    if as_json:
        print_json(found)
    elif found.times:
        rows = ((_shown(due), ", ".join(names)) for due, names in found.times)
        print_table(("Time", "Schedule"), rows)
    else:
        click.echo(f'"{workflow}" has no fire time after {_shown(found.after.replace(second=0))}.')


@schedule_command.command("history")
@click.argument("workflow")
@click.argument("name", required=False)
@click.option("--limit", "-n", type=click.IntRange(1), default=20, help="How many to show.")
@json_option
def history_command(workflow: str, name: str | None, limit: int, as_json: bool) -> None:
    """Show the runs that were started, and why a trigger started none."""
    history = platform_or_server().schedules.history(workflow, name, limit=limit)
    if as_json:
        print_json(history)
    elif history:
        print_table(("Due", "Name", "State", "Run", "Window", "Note"), map(_history_row, history))
    else:
        click.echo("Nothing has been started yet. Schedules and triggers run while a server does.")


def _history_row(one: HistoryEntry) -> tuple[object, ...]:
    note = (one.message or "").partition("\n")[0]
    return _shown(one.due), one.name, one.state, (one.run_id or "")[:8], one.window, note


def _label(one: ScheduleDetails | DeletedSchedule) -> str:
    return f'the {one.kind} "{one.name}" of "{one.workflow}"'


def _in_project(file: Path) -> Path:
    """Returns a workflow file's path from its project's root, which may be on a server."""
    return file.relative_to(next(one.parent for one in file.parents if one.name == "workflows"))


def _warn(warnings: Sequence[str]) -> None:
    for warning in warnings:
        click.echo(warning, err=True)


def _shown(moment: datetime | None) -> str:
    if moment is None:
        return ""
    return f"{moment:%a %Y-%m-%d %H:%M}{f':{moment:%S}' if moment.second else ''} {moment:%Z}"
