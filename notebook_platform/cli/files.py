"""Defines `nbp files`."""

import shutil

import click
from rich.filesize import decimal

from notebook_platform.base.text import counted
from notebook_platform.cli.shared import json_option, platform, print_json, print_table

environment_option = click.option("--env", "environment", help="The environment in platform.yaml.")
recursive_option = click.option("-r", "--recursive", is_flag=True, help="All that a folder holds.")


@click.group(invoke_without_command=True)
@environment_option
@json_option
@click.pass_context
def files_command(context: click.Context, environment: str | None, as_json: bool) -> None:
    """List and copy the files in dbfs:/ and volumes. With no command, list dbfs:/."""
    if context.invoked_subcommand is None:
        context.invoke(list_files, environment=environment, as_json=as_json)
    else:
        # `nbp files --env dev rm X` must not act on the default environment.
        given = {"environment": environment, "as_json": as_json}
        context.default_map = {context.invoked_subcommand: {k: v for k, v in given.items() if v}}


@files_command.command("ls")
@click.argument("path", default="dbfs:/")
@recursive_option
@environment_option
@json_option
def list_files(path: str, recursive: bool, environment: str | None, as_json: bool) -> None:
    """List a folder."""
    entries = platform().files.list(path, recursive=recursive, environment=environment)
    if as_json:
        print_json(entries)
    elif not entries:
        click.echo(f"{path} is empty.")
    else:
        rows = (
            (
                one.path + "/" * one.is_folder,
                None if one.is_folder else decimal(one.bytes),
                f"{one.modified.astimezone():%Y-%m-%d %H:%M:%S}",
            )
            for one in entries
        )
        print_table(["PATH", "SIZE", "MODIFIED"], rows)


@files_command.command("cp")
@click.argument("source")
@click.argument("target")
@recursive_option
@click.option("--overwrite", is_flag=True, help="Replace files that exist.")
@environment_option
@json_option
def copy(
    source: str,
    target: str,
    recursive: bool,
    overwrite: bool,
    environment: str | None,
    as_json: bool,
) -> None:
    """Copy a file, or a folder's contents, to or from dbfs:/ or a volume."""
    copied = platform().files.copy(
        source, target, recursive=recursive, overwrite=overwrite, environment=environment
    )
    if as_json:
        print_json(copied)
    else:
        size = decimal(sum(one.bytes for one in copied))
        place = copied[0].target if len(copied) == 1 else target
        click.echo(f"Copied {counted(len(copied), 'file')} ({size}) to {place}.")


@files_command.command("cat")
@click.argument("path")
@environment_option
def print_file(path: str, environment: str | None) -> None:
    """Print a file."""
    with platform().files.open(path, environment=environment) as file:
        shutil.copyfileobj(file, click.open_file("-", "wb"))


@files_command.command("mkdir")
@click.argument("path")
@environment_option
@json_option
def make_folder(path: str, environment: str | None, as_json: bool) -> None:
    """Make a folder or a volume, with its parents."""
    entry = platform().files.make_folder(path, environment=environment)
    print_json(entry) if as_json else click.echo(f"Made {entry.path}.")


@files_command.command("rm")
@click.argument("path")
@recursive_option
@environment_option
@json_option
def remove(path: str, recursive: bool, environment: str | None, as_json: bool) -> None:
    """Remove a file or a folder."""
    entry = platform().files.remove(path, recursive=recursive, environment=environment)
    print_json(entry) if as_json else click.echo(f"Removed {entry.path}.")
