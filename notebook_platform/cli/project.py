"""Defines `nbp init`, `dev` and `alert`."""

import shlex
from pathlib import Path

import click

from notebook_platform.cli.shared import given_project_folder, json_option, platform, print_json
from notebook_platform.registry.project import Project
from notebook_platform.service.platform import DeliveryError, Platform


@click.command()
@click.argument("folder", metavar="[DIR]", type=click.Path(path_type=Path), required=False)
@json_option
def init_command(folder: Path | None, as_json: bool) -> None:
    """Write a small working project. No existing file is changed.

    In an existing repository, it also says which Python the tasks will run on.
    """
    root = (given_project_folder() or Path()) / (folder or Path())
    new = Platform.init(root)
    if as_json:
        print_json(new)
        return
    click.echo("\n".join(f"Wrote {root / name}" for name in new.files))
    for note in new.notes:
        click.echo(f"\n{note}")
    enter = "" if new.project == Path.cwd().resolve() else f"cd {shlex.quote(str(root))} && "
    click.echo(f"\nRun it:  {enter}nbp run hello")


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
    project = Project(platform().root)
    from notebook_platform.server.dev_server import DevServer, ServiceDiedError

    server = DevServer(project, port, click.echo)
    click.echo(f"Loading {project.root}")
    try:
        server.serve("info" if verbose else "error")
    except ServiceDiedError as error:
        raise click.ClickException(f"{error} Its own output, above, says why.") from None


@click.command("alert")
@click.argument("recipient")
def alert_command(recipient: str) -> None:
    """Send a test alert to a destination in platform.yaml, or to an e-mail address."""
    try:
        platform().send_test_alert(recipient)
    except DeliveryError as error:
        raise click.ClickException(str(error)) from None
    click.echo(f"Sent a test alert to {recipient}.")
