"""Defines `nbp serve` and `nbp dev`."""

from typing import Any

import click

from notebook_platform.cli.shared import Command, checkout
from notebook_platform.registry.project import Project


def server_options(command: Command) -> Command:
    port_help = "By default 3000, or that of a loopback url: in platform.yaml."
    prefix_help = "The path to serve under, such as /nbp. By default that of url: in platform.yaml."
    for option in (
        click.option("--verbose", "-v", is_flag=True, help="Also print what the daemon does."),
        click.option("--path-prefix", "prefix", metavar="PATH", help=prefix_help),
        click.option("--port", "-p", type=click.IntRange(1, 65535), help=port_help),
    ):
        command = option(command)
    return command


@click.command("serve")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@server_options
def serve_command(verbose: bool, **options: Any) -> None:
    """Run the web UI, the API and the scheduler on one port, and restart whichever dies.

    Edits to the project take effect by themselves. Runs go on while the server is stopped, and
    those in the queue wait for the next start.
    """
    _serve("info" if verbose else "warning", gives_up=False, **options)


@click.command("dev")
@server_options
def dev_command(verbose: bool, **options: Any) -> None:
    """Run the server of `nbp serve` on loopback, quietly, and stop if a part keeps dying."""
    _serve("info" if verbose else "error", gives_up=True, host="127.0.0.1", **options)


def _serve(log_level: str, **options: Any) -> None:
    project = Project(checkout().root)
    from notebook_platform.server.supervisor import ServiceDiedError, Supervisor

    supervisor = Supervisor(project, click.echo, **options)
    click.echo(f"Loading {project.root}")
    try:
        supervisor.serve(log_level)
    except ServiceDiedError as error:
        raise click.ClickException(f"{error} Its own output, above, says why.") from None
