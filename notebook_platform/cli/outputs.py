"""Defines `nbp outputs` and `nbp clean`."""

from collections import defaultdict
from typing import Any

import click
from rich.filesize import decimal

from notebook_platform.cli.shared import (
    environment_option,
    json_option,
    list_by_default,
    parameters_option,
    platform,
    print_json,
    print_table,
    styled_state,
)
from notebook_platform.execution.sql_record import cell_text
from notebook_platform.registry.models.outputs import Retention
from notebook_platform.service.outputs import OutputDetails, OutputVersion

_HEADINGS = ("VERSION", "PUBLISHED", "ROWS", "FILES", "SIZE")
_LABELS = {
    "old version": "Folders of old versions",
    "unpublished": "Folders that were never published",
    "scratch": "Scratch runs' data",
    "run": "Runs' executed notebooks and logs",
    "cache": "Cache entries",
}

version_option = click.option("--version", "number", type=int, help="By default, the current one.")


@click.group(invoke_without_command=True)
@environment_option
@json_option
def outputs_command(environment: str | None, as_json: bool) -> None:
    """List, show and roll back managed outputs. With no command, list them."""
    list_by_default(list_outputs, environment=environment, as_json=as_json)


def _cells(version: object) -> tuple[object, ...]:
    if not isinstance(version, OutputVersion):
        return None, "never", None, None, None
    published = f"{version.published.astimezone():%Y-%m-%d %H:%M:%S}"
    return version.version, published, version.rows, version.files, decimal(version.bytes)


@outputs_command.command("list")
@environment_option
@json_option
def list_outputs(environment: str | None, as_json: bool) -> None:
    """List the outputs, each with its current version."""
    outputs = platform().outputs.list(environment=environment)
    if as_json:
        print_json(outputs)
    elif outputs:
        rows = ((one.name, f"{one.workflow}/{one.task}", *_cells(one)) for one in outputs)
        print_table(("OUTPUT", "WRITTEN BY", *_HEADINGS), rows)
    else:
        click.echo("There are no managed outputs. Declare one with outputs: on a task.")


@outputs_command.command("show")
@click.argument("name")
@version_option
@environment_option
@json_option
def show_output(name: str, number: int | None, environment: str | None, as_json: bool) -> None:
    """Show an output's columns, windows, checks and kept versions."""
    output = platform().outputs.show(name, number, environment=environment)
    if as_json:
        print_json(output)
        return
    click.echo(f"{output.name}, version {output.version}, in {output.address}")
    if windows := output.windows:
        click.echo(f"Windows: {len(windows)}, from {windows[0]} to {windows[-1]}")
    if output.columns:
        click.echo()
        print_table(("COLUMN", "TYPE"), output.columns.items())
    if output.checks:
        click.echo()
        _print_checks(output)
    click.echo()
    rows = ((*_cells(one), _change(one), (one.run_id or "")[:8]) for one in output.versions)
    print_table((*_HEADINGS, "CHANGE", "RUN"), rows)


def _print_checks(output: OutputDetails) -> None:
    rows = ((one.rule, styled_state(one.state), one.message) for one in output.checks)
    print_table(("CHECK", "RESULT", "DETAIL"), rows)
    for one in output.checks:
        if one.examples:
            click.echo(f"\n{one.describe(output.name)}")


def _change(version: OutputVersion) -> str:
    if version.restores:
        return f"rollback to {version.restores}"
    change = f"{version.action} {version.window or ''}".strip()
    return f"{change}, set aside" if version.is_set_aside else change


@outputs_command.command("path")
@click.argument("name")
@version_option
@environment_option
@json_option
def output_path(name: str, number: int | None, environment: str | None, as_json: bool) -> None:
    """Print a local folder that holds one whole version."""
    found = platform().outputs.path(name, number, environment=environment)
    print_json(found) if as_json else click.echo(found.path)


@outputs_command.command("rollback")
@click.argument("name")
@click.option("--to", "number", type=int, help="By default, the one before the current data.")
@environment_option
@json_option
def roll_back(name: str, number: int | None, environment: str | None, as_json: bool) -> None:
    """Publish an earlier version's data again, as a new version."""
    new = platform().outputs.rollback(name, number, environment=environment)
    if as_json:
        print_json(new)
    else:
        click.echo(f"{new.name} holds the data of version {new.restored} again, as {new.version}.")


@outputs_command.command("query")
@click.argument("sql")
@click.option(
    "--limit", type=click.IntRange(min=1), default=100, show_default=True, help="Rows to print."
)
@parameters_option
@environment_option
@json_option
def query_outputs(limit: int, as_json: bool, **options: Any) -> None:
    """Run SQL on the outputs, as a SQL task would."""
    result = platform().outputs.query(limit=limit, **options)
    if as_json:
        print_json(result)
    else:
        print_table(result.columns, (list(map(cell_text, row)) for row in result.values))
    if result.row_count > limit:
        click.echo(f"These are {limit:,} of {result.row_count:,} rows. Raise --limit.", err=True)


@click.command()
@click.option(
    "--keep",
    type=click.IntRange(min=1),
    metavar="N",
    help="Versions and runs to keep, however old.",
)
@click.option(
    "--older-than", metavar="DURATION", help="The age, such as 30d, past which the rest go."
)
@click.option("--env", "environment", metavar="NAME", help="Clean only this one's outputs.")
@click.option("--dry-run", is_flag=True, help="Say what would be deleted, and delete nothing.")
@json_option
def clean_command(as_json: bool, **options: Any) -> None:
    """Delete old versions, executed notebooks and caches, by retention: in platform.yaml.

    Current data, run history and whatever a live run may use always stay.
    """
    result = platform().outputs.clean(**options)
    if as_json:
        print_json(result)
        return
    click.echo(_in_words(result.retention))
    sizes = defaultdict(list)
    for one in result.deleted:
        sizes[_LABELS[one.kind]].append(one.bytes)
    if sizes:
        rows = ((label, len(each), decimal(sum(each))) for label, each in sizes.items())
        print_table(("WOULD DELETE" if result.dry_run else "DELETED", "COUNT", "SIZE"), rows)
    else:
        click.echo("There is nothing to delete.")


def _in_words(retention: Retention) -> str:
    def days(seconds: float) -> str:
        return f"{seconds / 86400:.3g} day{'s' * (seconds != 86400)}"

    return (
        f"Keeping each output's newest {retention.versions} versions, and those that were current "
        f"in the last {days(retention.version_age)}.\n"
        f"Keeping the notebooks and logs of each workflow's newest {retention.runs} runs, and of "
        f"those in the last {days(retention.run_age)}.\n"
        f"Keeping caches that were used in the last {days(retention.cache_age)}.\n"
    )
