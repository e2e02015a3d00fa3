"""The options that describe a schedule, and checked saving of the file that they change."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import click

from notebook_platform.base.errors import NbpError
from notebook_platform.cli.schedule.selection import entries_of, opened_status
from notebook_platform.cli.schedule.show import describe, shown
from notebook_platform.cli.shared import pairs_option, parameters_option, print_json
from notebook_platform.registry.editor import Editor, save
from notebook_platform.registry.findings import Diagnostic, RegistryError
from notebook_platform.registry.loader import WorkflowFile, load_file
from notebook_platform.registry.models.schedules import Schedule
from notebook_platform.registry.project import Project
from notebook_platform.registry.scalars import Plain
from notebook_platform.validation.project import check_deeply

Command = TypeVar("Command", bound=Callable[..., Any])
KINDS = ("cron", "every", "once")
_KEYS = (*KINDS, "interval", "on", "at", "timezone", "start", "end", "environment", "version")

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


@dataclass(frozen=True)
class ScheduleChanges:
    """The options that were given, as registry data."""

    keys: dict[str, Any]
    """The schedule's own."""
    parameters: dict[str, Any]
    compute: dict[str, Any]
    alert: dict[str, Any]

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "ScheduleChanges":
        keys = {}
        for key in _KEYS:
            if isinstance(value := options[key], tuple):
                items = _split(value)
                value = items[0] if len(items) == 1 else items or None
            if value is not None:
                keys[key] = Plain(value) if isinstance(value, str) else value
        if len(kinds := [kind for kind in KINDS if kind in keys]) > 1:
            raise NbpError(f"--{kinds[0]} and --{kinds[1]} each say when. Give one of them.")
        if options["alert_on"] and not options["alert"]:
            raise NbpError("--alert-on needs someone to tell. Add --alert ADDRESS.")
        alert = {"on": _split(options["alert_on"] or ("failure",)), "to": _split(options["alert"])}
        return cls(
            keys,
            {name: Plain(text) for name, text in options["parameters"].items()}
            | {name: {"formula": text} for name, text in options["formulas"].items()},
            {key: Plain(text) for key, text in options["compute"].items()},
            alert if options["alert"] else {},
        )

    def apply_to_workflow(self, editor: Editor) -> None:
        if self.compute and isinstance(short := editor.get(("compute",)), str):
            editor.set(("compute",), {"resource": short})
        for key, value in self.compute.items():
            editor.set(("compute", key), value)
        present = editor.get(("alerts",))
        if self.alert and self.alert not in (present if isinstance(present, list) else [present]):
            editor.append("alerts", self.alert)


def _split(given: tuple[str, ...]) -> list[Plain]:
    return [Plain(item.strip()) for text in given for item in text.split(",") if item.strip()]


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
) -> WorkflowFile:
    """Saves a workflow file, unless it has a mistake that it did not have before.

    With `lenient`, one that is found only by reading the notebooks is shown and not refused.
    """
    with TemporaryDirectory() as folder:
        draft = Path(folder) / file.relative_to(project.workflows_folder)
        save(draft, text)
        loaded = load_file(Project(project.root, Path(folder)), draft)
    checked = check_deeply(project, loaded)
    known = {one.message for one in check_deeply(project, before).diagnostics} if before else set()
    fresh = [found for found in checked.diagnostics if found.message not in known]
    if refused := loaded.errors or [one for one in fresh if one in checked.errors and not lenient]:
        raise NbpError("\n".join([*map(_without_place, refused), "Nothing was changed."]))
    save(file, text)
    for found in fresh:
        click.echo(f"{found.severity}: {_without_place(found)}", err=True)
    return load_file(project, file)


def _without_place(found: Diagnostic) -> str:
    return f"{found.message} {found.hint}".strip()


def require_future(keys: Mapping[str, Any]) -> None:
    """Refuses times that have all passed. Other mistakes are left to the file's checks."""
    try:
        schedule = Schedule.model_validate(keys)
    except ValueError:
        return
    if next(schedule.times_after(datetime.now(UTC)), None) is None:
        raise NbpError(f"This would never fire: {schedule.in_words()}. Choose a time to come.")


def announce(
    project: Project, file: WorkflowFile, name: str, verb: str, *, is_new: bool, as_json: bool
) -> None:
    entry = next(one for one in entries_of(project, file) if one.automation.name == name)
    assert isinstance(entry.automation, Schedule)
    with opened_status(project) as status:
        if is_new:
            status.forget(entry.workflow.name, name)
        status.begin(entry.workflow.name, entry.automation, datetime.now(UTC))
        row = describe(status, entry)
    if as_json:
        print_json(row)
        return
    click.echo(f"{verb} {entry}, in {file.file.relative_to(project.root)}.\n{row['when']}.")
    if row["paused"]:
        click.echo("It is paused. `nbp schedule resume` turns it on.")
    elif row["next_run"]:
        click.echo(f"Next run: {shown(row['next_run'])}, if `nbp dev` is running.")
