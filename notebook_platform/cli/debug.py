"""Defines `nbp debug`."""

import os
import shlex
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

import click

from notebook_platform.cli.shared import json_option, platform, print_json


@click.command("debug")
@click.argument("run")
@click.argument("task", required=False)
@click.option(
    "--iteration", type=int, metavar="N", help="A loop's iteration. By default the first failure."
)
@click.option("--attempt", type=int, metavar="N", help="The attempt. By default the last.")
@click.option("--no-open", is_flag=True, help="Only write the notebook, as --json does.")
@json_option
def debug_command(
    run: str,
    task: str | None,
    iteration: int | None,
    attempt: int | None,
    no_open: bool,
    as_json: bool,
) -> None:
    """Open a notebook that stands where a task's attempt stood.

    It has the attempt's code, Python, parameters and inputs, and publishes nothing. TASK is by
    default the one that failed.
    """
    made = platform().runs.debug(run, task, iteration=iteration, attempt=attempt)
    notes = [*made.differences, *(f"{file} has been edited, and is kept." for file in made.edited)]
    for note in filter(None, [*notes, made.other_failures]):
        click.secho(note, fg="yellow", err=True)
    if as_json:
        print_json(made)
        return
    click.echo(f"The notebook for {made.attempt} is {made.notebook}")
    if no_open:
        return
    if command := jupyter_command(made.notebook):
        click.echo("Starting JupyterLab. Stop it with Ctrl-C.")
        os.execv(command[0], command)
    click.echo(
        "Open it in any Jupyter editor, such as VS Code. For `nbp debug` to open it, install "
        f"JupyterLab:\n  {shlex.quote(sys.executable)} -m pip install jupyterlab"
    )


def jupyter_command(notebook: Path) -> list[str] | None:
    """Returns the command that opens a notebook in JupyterLab, if that is installed."""
    if find_spec("jupyterlab"):
        program = [sys.executable, "-P", "-m", "jupyterlab"]
    elif found := shutil.which("jupyter-lab"):
        program = [found]
    else:
        return None
    # Jupyter serves no file in a hidden folder, such as .nbp, below its root.
    options = ["--ServerApp.ip=127.0.0.1", f"--ServerApp.root_dir={notebook.parent}"]
    return [*program, *options, *["--allow-root"] * (os.geteuid() == 0), str(notebook)]
