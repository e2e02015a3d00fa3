"""Defines `nbp init` and `alert`."""

import shlex
from pathlib import Path

import click

from notebook_platform.cli.shared import checkout, given_project_folder, json_option, print_json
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


@click.command("alert")
@click.argument("recipient")
def alert_command(recipient: str) -> None:
    """Send a test alert to a destination in platform.yaml, or to an e-mail address."""
    try:
        checkout().send_test_alert(recipient)
    except DeliveryError as error:
        raise click.ClickException(str(error)) from None
    click.echo(f"Sent a test alert to {recipient}.")
