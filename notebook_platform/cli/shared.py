"""All commands share these options, the lookup of the project, and the printers."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from notebook_platform.base.errors import NbpError
from notebook_platform.registry.project import PROJECT_VARIABLE, TOKEN_VARIABLE, URL_VARIABLE
from notebook_platform.service import Platform
from notebook_platform.service.json_text import json_text

if TYPE_CHECKING:
    from notebook_platform.service.remote import RemotePlatform

Command = TypeVar("Command", bound=Callable[..., Any])

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON document.")
environment_option = click.option("--env", "environment", help="The environment in platform.yaml.")


def list_by_default(listing: click.Command, **given: Any) -> None:
    """Runs a group's listing if no command follows, and else hands the options on to that."""
    context = click.get_current_context()
    if context.invoked_subcommand is None:
        context.invoke(listing, **given)
    else:
        # `nbp outputs --env dev rollback X` must not act on the default environment.
        context.default_map = {context.invoked_subcommand: {k: v for k, v in given.items() if v}}


def _pairs(context: click.Context, option: click.Parameter, given: Sequence[str]) -> dict[str, str]:
    for pair in given:
        if "=" not in pair:
            raise click.BadParameter(f'"{pair}" has no "=". Write it as {option.metavar}.')
    return {name.strip(): value for name, _, value in (pair.partition("=") for pair in given)}


def pairs_option(
    *names: str, help: str, metavar: str = "NAME=VALUE"
) -> Callable[[Command], Command]:
    """Returns a repeatable option whose values become a dictionary."""
    return click.option(*names, multiple=True, callback=_pairs, metavar=metavar, help=help)


def parameters_option(command: Command) -> Command:
    return pairs_option("-p", "--parameter", "parameters", help="Set a parameter.")(command)


def given_project_folder() -> Path | None:
    folder: Path | None = click.get_current_context().find_root().params["project"]
    return folder


def checkout() -> Platform:
    """Returns the project here, for a command that needs only its files."""
    return Platform(given_project_folder(), Path())


def server() -> "RemotePlatform | None":
    """Returns the server that `NBP_URL` and `NBP_TOKEN` name, unless `-C` names a project."""
    url, token = (os.environ.get(name) for name in (URL_VARIABLE, TOKEN_VARIABLE))
    # A server gives its tasks NBP_URL and NBP_PROJECT, and no token.
    is_in_server = token is None and os.environ.get(PROJECT_VARIABLE)
    if url is None or is_in_server or given_project_folder() or (token is None and not url):
        return None
    # A CI job whose secret is missing must not run the workflow in its own checkout.
    if not (token and token.strip() and url.strip()):
        missing = TOKEN_VARIABLE if url.strip() else URL_VARIABLE
        raise NbpError(
            f"{missing} is empty or not set. Set both NBP_URL and NBP_TOKEN to work on a server, "
            "or unset both to work on this project."
        )
    from notebook_platform.service.remote import RemotePlatform

    return RemotePlatform(url.strip(), token.strip())


def platform_or_server() -> "Platform | RemotePlatform":
    return server() or checkout()


def platform() -> Platform:
    """Returns the project here, for a command that uses its history or its data."""
    if not os.environ.get(PROJECT_VARIABLE) and server():
        command = click.get_current_context().find_root().invoked_subcommand
        raise NbpError(
            f"NBP_URL and NBP_TOKEN name a server, and `nbp {command}` works only in a project's "
            f"own folder. Run it on the server, or for the project here write `nbp -C . {command}`."
        )
    return checkout()


def print_json(document: Any) -> None:
    click.echo(json_text(document, indent=2))


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    table = Table(box=None, pad_edge=False, header_style="bold")
    for column in columns:
        table.add_column(column, overflow="fold")
    for row in rows:
        cells = ("" if cell is None else cell for cell in row)
        table.add_row(*(cell if isinstance(cell, Text) else Text(str(cell)) for cell in cells))
    console = Console()
    if not console.is_terminal:
        console.width = 10_000
    with console.capture() as captured:
        console.print(table)
    click.echo("\n".join(line.rstrip() for line in captured.get().splitlines()))


STATE_COLOURS = {
    "SUCCESS": "green",
    "PASSED": "green",
    "WARNING": "yellow",
    "FAILED": "red",
    "UPSTREAM_FAILED": "yellow",
    "CANCELED": "yellow",
    "RUNNING": "cyan",
}


def styled_state(state: str) -> object:
    from rich.text import Text

    return Text(state, STATE_COLOURS.get(state, "dim"))
