"""`nbp import`."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from notebook_platform.cli.shared import (
    current_project,
    given_project_folder,
    json_option,
    pairs_option,
    print_json,
)

if TYPE_CHECKING:
    from notebook_platform.importers.report import Report
    from notebook_platform.registry.project import Project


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
    from notebook_platform.importers.databricks.importer import import_jobs

    if (folder := given_project_folder()) and not path.exists() and (folder / path).exists():
        path = folder / path
    project = _project_for(path.resolve())
    report = import_jobs(project, path, target=target, variables=variables, overwrite=force)
    if as_json:
        notes = [str(note) for note in report.notes]
        notes += [f"{job.name}: {note}" for job in report.imported for note in job.notes]
        refused = [{"job": job, "reason": reason} for job, reason in report.refused]
        names = [job.name for job in report.imported]
        print_json({"imported": names, "refused": refused, "notes": notes})
    else:
        _print_report(project, report)
    sys.exit(1 if report.refused else 0)


def _project_for(path: Path) -> "Project":
    """As for any command. With none yet, the bundle's folder or else the working one."""
    from notebook_platform.importers.databricks.export import bundle_folder
    from notebook_platform.registry.project import PROJECT_VARIABLE, Project, nearest_project

    if given_project_folder() or os.environ.get(PROJECT_VARIABLE):
        return current_project()
    return nearest_project(Path.cwd()) or Project(bundle_folder(path) or Path.cwd().resolve())


def _print_report(project: "Project", report: "Report") -> None:
    for job in report.imported:
        click.secho(f"{job.name}: imported as {job.file}", fg="green", bold=True)
        for note in job.notes:
            click.echo(f"  {note}")
        click.echo()
    for name, reason in report.refused:
        click.secho(f"{name}: not imported", fg="red", bold=True)
        click.echo(f"  {reason}\n")
    for note in report.notes:
        click.echo(note)
    total = len(report.imported) + len(report.refused)
    click.echo(f"Imported {len(report.imported)} of {total} into {project.root}.")
    if report.imported:
        click.echo("Next, in that folder: `nbp validate`, then `nbp run WORKFLOW`.")
