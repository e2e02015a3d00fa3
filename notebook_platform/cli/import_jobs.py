"""Defines `nbp import`."""

import sys
from pathlib import Path

import click

from notebook_platform.cli.shared import given_project_folder, json_option, pairs_option, print_json
from notebook_platform.service import discovery
from notebook_platform.service.workflows import ImportReport


@click.group("import")
def import_command() -> None:
    """Turn another product's jobs into workflows."""


@import_command.command()
@click.argument("path", type=click.Path(path_type=Path))
@click.option("-t", "--target", help="The bundle's target. By default, its default one.")
@pairs_option("--var", "variables", help="Set a bundle variable.")
@click.option("--force", is_flag=True, help="Replace workflow files that exist and differ.")
@json_option
def databricks(
    path: Path, target: str | None, variables: dict[str, str], force: bool, as_json: bool
) -> None:
    """Write a workflow for each job in PATH.

    PATH is a bundle's folder or root file, a job's YAML, a Jobs API export in JSON, or a folder of
    such files. Schedules and triggers arrive paused, and alerts switched off. Exits with 1 if some
    job could not be imported.
    """
    if (folder := given_project_folder()) and not path.exists() and (folder / path).exists():
        path = folder / path
    found = discovery.for_import(folder, Path(), path)
    report = found.workflows.import_databricks(
        path, target=target, variables=variables, force=force
    )
    print_json(report) if as_json else _print_report(found.root, report)
    sys.exit(1 if report.refused else 0)


def _print_report(root: Path, report: ImportReport) -> None:
    for job in report.jobs:
        click.secho(f"{job.name}: imported as {job.file}", fg="green", bold=True)
        for note in job.notes:
            click.echo(f"  {note}")
        click.echo()
    for refused in report.refused:
        click.secho(f"{refused.job}: not imported", fg="red", bold=True)
        click.echo(f"  {refused.reason}\n")
    for note in report.general_notes:
        click.echo(note)
    total = len(report.imported) + len(report.refused)
    click.echo(f"Imported {len(report.imported)} of {total} into {root}.")
    if report.imported:
        click.echo("Next, in that folder: `nbp validate`, then `nbp run WORKFLOW`.")
