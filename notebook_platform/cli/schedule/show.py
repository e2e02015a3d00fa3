"""`nbp schedule list`, `next` and `history`."""

import heapq
from collections.abc import Iterator
from dataclasses import asdict
from datetime import UTC, datetime, time
from itertools import groupby, islice
from typing import TYPE_CHECKING, Any

import click

from notebook_platform.base.errors import NbpError
from notebook_platform.cli.schedule.selection import (
    Entry,
    all_entries,
    named,
    of_one_workflow,
    status_if_any,
)
from notebook_platform.cli.shared import current_project, json_option, print_json, print_table
from notebook_platform.registry.models.schedules import Schedule, read_moment
from notebook_platform.registry.scalars import json_data

if TYPE_CHECKING:
    from notebook_platform.orchestration.automation.status import Status


def _is_on(status: "Status | None", entry: Entry) -> bool:
    if status is None:
        return not entry.automation.paused
    return status.is_on(entry.workflow.name, entry.automation)


def shown(moment: datetime | None) -> str:
    if moment is None:
        return ""
    return f"{moment:%a %Y-%m-%d %H:%M}{f':{moment:%S}' if moment.second else ''} {moment:%Z}"


def describe(status: "Status | None", entry: Entry) -> dict[str, Any]:
    automation, is_on = entry.automation, _is_on(status, entry)
    upcoming = None
    if is_on and isinstance(automation, Schedule):
        upcoming = next(automation.times_after(datetime.now(UTC)), None)
    runs = status.runs(entry.workflow.name, automation, 1) if status else []
    return {
        "workflow": entry.workflow.name,
        "name": automation.name,
        "kind": entry.kind,
        "when": automation.in_words(),
        "timezone": automation.timezone,
        "paused": not is_on,
        "valid": not entry.file.errors,
        "parameters": json_data(automation.parameters),
        "environment": automation.environment,
        "version": automation.version,
        "next_run": upcoming and upcoming.astimezone(automation.zone),
        "last_run": asdict(runs[0]) if runs else None,
        "file": str(entry.file.file),
    }


@click.command("list")
@click.argument("target", metavar="[WORKFLOW|NOTEBOOK]", required=False)
@json_option
def list_command(target: str | None, as_json: bool) -> None:
    """List schedules and triggers, with their next and last run."""
    project = current_project()
    entries = named(project, target) if target else all_entries(project)
    with status_if_any(project) as status:
        rows = [describe(status, entry) for entry in entries]
    if as_json:
        print_json(rows)
    elif not rows:
        click.echo(
            "There are no schedules. Add one: nbp schedule add NOTEBOOK --every day --at 06:00"
        )
    else:
        columns = ("Workflow", "Name", "State", "When", "Next run", "Last run")
        print_table(columns, map(_cells, entries, rows))


def _cells(entry: Entry, row: dict[str, Any]) -> tuple[str, ...]:
    state = ("paused" if row["paused"] else "on") + ("" if row["valid"] else ", file has mistakes")
    last = row["last_run"]
    due = last and last["due"].astimezone(entry.automation.zone).replace(second=0)
    last_run = f"{shown(due)} {last['state']}" if last else ""
    return row["workflow"], row["name"], state, row["when"], shown(row["next_run"]), last_run


@click.command("next")
@click.argument("workflow")
@click.argument("name", required=False)
@click.option(
    "--from", "start", metavar="ISO", help="Look after this time; UTC if it has no offset."
)
@click.option("--count", "-n", type=click.IntRange(1, 100_000), default=5, help="How many to show.")
@json_option
def next_command(
    workflow: str, name: str | None, start: str | None, count: int, as_json: bool
) -> None:
    """Show the next fire times of a workflow's schedules, or of the one named."""
    project = current_project()
    entries = [one for one in named(project, workflow, name) if one.kind == "schedule"]
    for entry in entries:
        entry.file.require()
    moment = _start(start)
    if len(entries) > 1 or not as_json:
        with status_if_any(project) as status:
            running = [entry for entry in entries if _is_on(status, entry)]
        if entries and not running:
            click.echo("Paused. These are the times that it would fire at.", err=True)
        entries = running or entries
    merged = heapq.merge(*(_times(one, moment) for one in entries), key=lambda pair: pair[0])
    rows = []
    for due, together in islice(groupby(merged, key=lambda pair: pair[0]), count):
        schedules = [schedule for _, schedule in together]
        rows.append((due.astimezone(schedules[0].zone), ", ".join(one.name for one in schedules)))
    if as_json:
        print_json([due for due, _ in rows])
    elif rows:
        print_table(("Time", "Schedule"), ((shown(due), names) for due, names in rows))
    else:
        click.echo(f'"{workflow}" has no fire time after {shown(moment.replace(second=0))}.')


def _times(entry: Entry, moment: datetime) -> Iterator[tuple[datetime, Schedule]]:
    schedule = entry.automation
    assert isinstance(schedule, Schedule)
    return ((due, schedule) for due in schedule.times_after(moment))


def _start(text: str | None) -> datetime:
    try:
        found = read_moment(text) if text else datetime.now(UTC)
    except ValueError as error:
        raise NbpError(f"--from: {error}") from None
    moment = found if isinstance(found, datetime) else datetime.combine(found, time())
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


@click.command("history")
@click.argument("workflow")
@click.argument("name", required=False)
@click.option("--limit", "-n", type=click.IntRange(1), default=20, help="How many to show.")
@json_option
def history_command(workflow: str, name: str | None, limit: int, as_json: bool) -> None:
    """Show the runs that were started, and why a trigger started none."""
    project = current_project()
    entries = of_one_workflow(project, workflow, name)
    rows = []
    with status_if_any(project) as status:
        for entry in entries:
            for past in (
                status.history(entry.workflow.name, entry.automation, limit) if status else ()
            ):
                due = past.due.astimezone(entry.automation.zone)
                rows.append({"name": entry.automation.name, **asdict(past), "due": due})
    rows = sorted(rows, key=lambda row: row["due"].timestamp(), reverse=True)[:limit]
    if as_json:
        print_json(rows)
    elif not rows:
        click.echo("Nothing has been started yet. Schedules and triggers run while `nbp dev` does.")
    else:
        print_table(("Due", "Name", "State", "Run", "Window", "Note"), map(_history_cells, rows))


def _history_cells(row: dict[str, Any]) -> tuple[str, ...]:
    note = (row["message"] or "").partition("\n")[0]
    return (
        shown(row["due"]),
        row["name"],
        row["state"],
        (row["run_id"] or "")[:8],
        row["window"],
        note,
    )
