"""Defines `nbp connections`."""

import click

from notebook_platform.cli.shared import (
    environment_option,
    json_option,
    list_by_default,
    platform,
    print_json,
    print_table,
)


@click.group(invoke_without_command=True)
@environment_option
@json_option
def connections_command(environment: str | None, as_json: bool) -> None:
    """List the database connections, test one, or show its tables. With no command, list them."""
    list_by_default(list_connections, environment=environment, as_json=as_json)


@connections_command.command("list")
@environment_option
@json_option
def list_connections(environment: str | None, as_json: bool) -> None:
    """List the connections, without their passwords."""
    found = platform().connections.list(environment=environment)
    if as_json:
        print_json(found)
    elif found:
        rows = ((one.name, one.environment or "all", one.url or one.problem) for one in found)
        print_table(("CONNECTION", "ENVIRONMENT", "URL"), rows)
    else:
        click.echo("There are no connections. Add one under connections: in platform.yaml.")


@connections_command.command("test")
@click.argument("name")
@environment_option
@json_option
def test_connection(name: str, environment: str | None, as_json: bool) -> None:
    """Sign in to a database. Exits with 1 if that fails."""
    result = platform().connections.test(name, environment=environment)
    print_json(result) if as_json else click.echo(result.message)
    if not result.ok:
        raise SystemExit(1)


@connections_command.command("show")
@click.argument("name")
@click.argument("table", required=False)
@environment_option
@json_option
def show_connection(name: str, table: str | None, environment: str | None, as_json: bool) -> None:
    """List a database's tables and views, or one table's columns."""
    if table is None:
        names = platform().connections.tables(name, environment=environment)
        print_json(names) if as_json else click.echo("\n".join(names) or "There are no tables.")
        return
    columns = platform().connections.columns(name, table, environment=environment)
    if as_json:
        print_json(columns)
        return
    notes = (
        "primary key" if one.primary_key else "" if one.nullable else "not null" for one in columns
    )
    rows = ((one.name, one.type, note) for one, note in zip(columns, notes, strict=True))
    print_table(("COLUMN", "TYPE", ""), rows)
