"""Defines `nbp logs`."""

import sys
from collections.abc import Iterable

import click

from notebook_platform.cli.shared import json_option, platform_or_server, print_json
from notebook_platform.service.logs import AttemptLog, PrintedText


@click.command()
@click.argument("run")
@click.argument("task", required=False)
@click.option("-f", "--follow", is_flag=True, help="Keep printing until the run, or TASK, ends.")
@json_option
def logs_command(run: str, task: str | None, follow: bool, as_json: bool) -> None:
    """Print what a run's tasks, or one of them, printed in each attempt."""
    if follow and as_json:
        raise click.UsageError("--json prints one document, so leave out --follow.")
    runs = platform_or_server().runs
    if follow:
        _print_live(runs.follow(run, task))
    result = runs.show(run)
    logs = [] if follow else runs.logs(result, task)
    if as_json:
        print_json(logs)
        return
    for log in logs:
        if task is None or len(logs) > 1:
            _print_heading(log)
        sys.stdout.buffer.writelines(log.pieces())
        sys.stdout.buffer.flush()
    for name, ended in result.tasks.items():
        if task in (None, name) and ended.error_code and (task or ended.state.is_failure):
            click.echo(f"{name}: {ended.state} ({ended.error_code}): {ended.message}")


def _print_live(pieces: Iterable[PrintedText]) -> None:
    shown, is_mid_line = None, False
    for piece in pieces:
        if shown != (piece.task, piece.attempt):
            click.echo(nl=is_mid_line)
            _print_heading(piece)
        click.echo(piece.text.encode(), nl=False)
        shown, is_mid_line = (piece.task, piece.attempt), not piece.text.endswith("\n")
    click.echo(nl=is_mid_line)


def _print_heading(log: AttemptLog | PrintedText) -> None:
    click.secho(f"==> {log.task}, {log.attempt.replace('-', ' ')} <==", bold=True)
