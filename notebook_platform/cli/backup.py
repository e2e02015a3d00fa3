"""Defines `nbp backup` and `nbp restore`."""

import signal
from pathlib import Path

import click

from notebook_platform.base.text import counted
from notebook_platform.cli.shared import json_option, platform, print_json
from notebook_platform.service import Platform
from notebook_platform.service.backups import Backup, Restored
from notebook_platform.service.runs import SHORT_ID

_AFTERWARDS = {
    "FAILED": "had not ended, and is now FAILED. Continue it with `nbp repair {}`.",
    "CANCELED": "was being canceled, and is now CANCELED.",
    "SUCCESS": "had finished its tasks, and is now a SUCCESS.",
    "QUEUED": "is queued, and starts when the scheduler does.",
}


@click.command("backup")
@click.argument("file", type=click.Path(path_type=Path))
@json_option
def backup_command(file: Path, as_json: bool) -> None:
    """Write a consistent copy of the project to one file.

    It holds the project's files, history, switches, cursors, versions, outputs and tables as of
    one moment. Runs and the scheduler go on meanwhile. An earlier backup in FILE is replaced.
    """
    _clean_up_on_termination()
    backup = platform().backups.create(file)
    if as_json:
        print_json(backup)
        return
    click.echo(f"Backed up {_counts(backup)} to {backup.file} ({backup.bytes / 1e6:,.1f} MB).")
    _print_gaps(backup, "Outside the project, and not in the backup:")


@click.command("restore")
@click.argument("file", type=click.Path(path_type=Path))
@click.argument("folder", type=click.Path(path_type=Path))
@click.option(
    "--postgres-url",
    metavar="URL",
    help="An empty database, for a history from PostgreSQL. PGPASSWORD can give its password.",
)
@click.option(
    "--dagster-home",
    type=click.Path(path_type=Path),
    metavar="FOLDER",
    help="An empty folder for the Dagster instance. By default the project's .nbp/dagster.",
)
@json_option
def restore_command(
    file: Path, folder: Path, postgres_url: str | None, dagster_home: Path | None, as_json: bool
) -> None:
    """Bring a backup up in another folder.

    FOLDER must be empty or not exist. FILE is checked before anything is written.
    """
    _clean_up_on_termination()
    done = Platform.restore(file, folder, postgres_url=postgres_url, dagster_home=dagster_home)
    if as_json:
        print_json(done)
        return
    click.echo(f"Restored {_counts(done)} in {done.folder}, as of {done.taken:%F %T} UTC.")
    for run in done.unfinished_runs:
        ending = _AFTERWARDS[run.state].format(run.run_id[:SHORT_ID])
        click.echo(f"Run {run.run_id[:SHORT_ID]} of {run.workflow} {ending}")
    for name, place in done.storages.items():
        click.echo(f'The outputs of "{name}" are now in {place}, and platform.yaml says so.')
    _print_gaps(done, "Not in the backup, so tasks here would write where the original's do:")
    click.echo("\n" + "\n".join(done.next_steps))


def _clean_up_on_termination() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)


def _counts(backup: Backup | Restored) -> str:
    return f"{counted(backup.runs, 'run')} and {backup.files:,} files"


def _print_gaps(backup: Backup | Restored, heading: str) -> None:
    if backup.left_out:
        click.echo("\n  ".join([heading, *backup.left_out]))
    for warning in backup.warnings:
        click.echo(f"Warning: {warning}", err=True)
