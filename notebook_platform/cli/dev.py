"""`nbp dev`."""

from urllib.parse import urlsplit

import click

from notebook_platform.cli.shared import current_project
from notebook_platform.registry.project import Project

_DEFAULT_PORT = 3000


@click.command("dev")
@click.option(
    "--port",
    "-p",
    type=click.IntRange(1, 65535),
    help="The web UI's port. By default 3000, or that of a loopback url in platform.yaml.",
)
@click.option("--verbose", "-v", is_flag=True, help="Also print what the daemon does.")
def dev_command(port: int | None, verbose: bool) -> None:
    """Start the web UI and the scheduler, on loopback.

    Edits to workflow files take effect by themselves. Ctrl-C cancels the runs that it started;
    those in the queue wait for the next start.
    """
    project = current_project()
    port = port or _port_of(project)
    from notebook_platform.server.dev_server import DevServer, ServiceDiedError

    click.echo(f"Loading {project.root}")
    try:
        DevServer(project, port, click.echo).serve("info" if verbose else "error")
    except ServiceDiedError as error:
        raise click.ClickException(f"{error} Its own output, above, says why.") from None


def _port_of(project: Project) -> int:
    address = urlsplit(project.platform.url)
    is_local = address.hostname in ("127.0.0.1", "localhost")
    return address.port if is_local and address.port else _DEFAULT_PORT
