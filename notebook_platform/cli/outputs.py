"""`nbp outputs`: managed outputs and their versions."""

from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
from rich.filesize import decimal

from notebook_platform.base.errors import NbpError, suggest
from notebook_platform.cli.shared import (
    current_project,
    json_option,
    parameters_option,
    print_json,
    print_table,
)
from notebook_platform.execution.sql_record import cell_text
from notebook_platform.outputs.catalog import Catalog
from notebook_platform.outputs.environments import find_environment
from notebook_platform.outputs.input_folders import lasting_folder
from notebook_platform.outputs.manifest import Version
from notebook_platform.outputs.reader import Tables, table_of
from notebook_platform.registry.loader import load_registry
from notebook_platform.registry.values import Argument
from notebook_platform.sql.parameters import bind

environment_option = click.option("--env", "environment", help="The environment in platform.yaml.")
version_option = click.option("--version", "number", type=int, help="By default, the current one.")


@click.group(invoke_without_command=True)
@environment_option
@json_option
@click.pass_context
def outputs_command(context: click.Context, environment: str | None, as_json: bool) -> None:
    """List, show and roll back managed outputs. With no command, list them."""
    if context.invoked_subcommand is None:
        context.invoke(list_outputs, environment=environment, as_json=as_json)
    else:
        # `nbp outputs --env dev rollback X` must not act on the default environment.
        given = {"environment": environment, "as_json": as_json}
        context.default_map = {context.invoked_subcommand: {k: v for k, v in given.items() if v}}


def _catalog(environment: str | None) -> Catalog:
    return Catalog(find_environment(current_project(), environment))


def _version(catalog: Catalog, name: str, number: int | None = None) -> Version:
    if (latest := catalog.latest(name)) is None:
        raise NbpError(
            f'No output "{name}" has been published in the environment '
            f'"{catalog.environment.name}". {suggest(name, catalog.names())}'
        )
    return latest if number is None else catalog.kept_version(name, number)


def _facts(version: Version) -> dict[str, Any]:
    names = ("action", "restores", "published", "workflow", "task", "run_id", "window", "rows")
    facts = {name: getattr(version, name) for name in names}
    return {"version": version.number, **facts, "files": version.file_count, "bytes": version.size}


def _cells(version: Version) -> tuple[object, ...]:
    published = f"{version.published.astimezone():%Y-%m-%d %H:%M:%S}"
    return version.number, published, version.rows, version.file_count, decimal(version.size)


_HEADINGS = ("VERSION", "PUBLISHED", "ROWS", "FILES", "SIZE")


@outputs_command.command("list")
@environment_option
@json_option
def list_outputs(environment: str | None, as_json: bool) -> None:
    """List the outputs, each with its current version."""
    catalog = _catalog(environment)
    entries = {
        output.key: {"name": output.name, "workflow": workflow.name, "task": task.name}
        for workflow in load_registry(catalog.environment.project).workflows.values()
        for task in workflow.tasks
        for output in task.outputs
    }
    documents, rows = [], []
    for key in sorted({*entries, *catalog.names()}):
        latest = catalog.latest(key)
        entry = {"name": latest.name, **_facts(latest)} if latest else entries[key]
        documents.append({"version": None, **entry, "environment": catalog.environment.name})
        cells = _cells(latest) if latest else (None, "never", None, None, None)
        rows.append((entry["name"], f"{entry['workflow']}/{entry['task']}", *cells))
    if as_json:
        print_json(documents)
    elif rows:
        print_table(("OUTPUT", "WRITTEN BY", *_HEADINGS), rows)
    else:
        click.echo("There are no managed outputs. Declare one with outputs: on a task.")


@outputs_command.command("show")
@click.argument("name")
@version_option
@environment_option
@json_option
def show_output(name: str, number: int | None, environment: str | None, as_json: bool) -> None:
    """Show an output's columns, windows and kept versions."""
    catalog = _catalog(environment)
    version = _version(catalog, name, number)
    history = list(catalog.history(name))
    windows = sorted(one.window.key for one in catalog.state_at(version).writes if one.window)
    if as_json:
        details = {"columns": version.columns, "windows": windows}
        place = {"name": version.name, "environment": catalog.environment.name}
        print_json({**place, **_facts(version), **details, "versions": list(map(_facts, history))})
        return
    click.echo(
        f"{version.name}, version {version.number}, in {catalog.storage.address(name.lower())}"
    )
    if windows:
        click.echo(f"Windows: {len(windows)}, from {windows[0]} to {windows[-1]}")
    if version.columns:
        click.echo()
        print_table(("COLUMN", "TYPE"), version.columns.items())
    click.echo()
    print_table(
        (*_HEADINGS, "CHANGE", "RUN"),
        ((*_cells(one), _change(one), (one.run_id or "")[:8]) for one in history),
    )


def _change(version: Version) -> str:
    if version.restores:
        return f"rollback to {version.restores}"
    return f"{version.action} {version.window or ''}".strip()


@outputs_command.command("path")
@click.argument("name")
@version_option
@environment_option
@json_option
def output_path(name: str, number: int | None, environment: str | None, as_json: bool) -> None:
    """Print a local folder that holds one whole version."""
    catalog = _catalog(environment)
    version = _version(catalog, name, number)
    folder = lasting_folder(table_of(catalog, version, catalog.state_at(version).writes).folder)
    if as_json:
        print_json({"name": version.name, "version": version.number, "path": folder})
    else:
        click.echo(folder)


@outputs_command.command("rollback")
@click.argument("name")
@click.option("--to", "number", type=int, help="By default, the one before the current data.")
@environment_option
@json_option
def roll_back(name: str, number: int | None, environment: str | None, as_json: bool) -> None:
    """Publish an earlier version's data again, as a new version."""
    catalog = _catalog(environment)
    current = _version(catalog, name)
    if number is None:
        number = (current.restores or current.number) - 1
        if number < 1:
            raise NbpError(f'"{current.name}" holds its first version, so there is no earlier one.')
    version = catalog.roll_back(name, number)

    from notebook_platform.orchestration.io_manager import report_rollback
    from notebook_platform.orchestration.state.instance import open_instance

    with open_instance(catalog.environment.project) as instance:
        report_rollback(instance, catalog, version)
    if as_json:
        print_json({"name": version.name, **_facts(version)})
    else:
        click.echo(f"{version.name} holds the data of version {number} again, as {version.number}.")


@outputs_command.command("query")
@click.argument("sql")
@click.option(
    "--limit", type=click.IntRange(min=1), default=100, show_default=True, help="Rows to print."
)
@parameters_option
@environment_option
@json_option
def query_outputs(
    sql: str, limit: int, parameters: dict[str, str], environment: str | None, as_json: bool
) -> None:
    """Run SQL on the outputs, as a SQL task would."""
    from notebook_platform.sql.session import SqlSession

    active = find_environment(current_project(), environment)
    values = {name: Argument(text, text) for name, text in (active.variables | parameters).items()}
    statements = [statement.text for statement in bind(sql, values, _no_reference)]
    with TemporaryDirectory() as spill, closing(SqlSession(Tables(active), Path(spill))) as session:
        session.attach(statements)
        result = [session.execute(statement, limit) for statement in statements][-1]
    if result is None:
        raise NbpError("The last statement gave no rows to show. End with a SELECT.")
    if as_json:
        rows = [dict(zip(result.columns, row, strict=True)) for row in result.rows]
        print_json({"columns": result.columns, "row_count": result.row_count, "rows": rows})
    else:
        print_table(result.columns, (list(map(cell_text, row)) for row in result.rows))
    if result.row_count > limit:
        click.echo(f"These are {limit:,} of {result.row_count:,} rows. Raise --limit.", err=True)


def _no_reference(reference: str) -> Argument:
    raise NbpError(f"{reference} has a value only in a run. Write $name, and give it with -p.")
