"""Says where a run read and wrote, if that was not its own environment."""

import click

from notebook_platform.service.runs import RunResult


def print_data_sources(result: RunResult) -> None:
    borrowed = {pair for task in result.tasks.values() for pair in task.read_from.items()}
    if borrowed:
        click.echo()
    for name, environment in sorted(borrowed):
        click.secho(f"{name} was read from the environment {environment}.", fg="yellow")
    if not result.scratch:
        return
    click.secho("\nThis is a scratch run: it publishes, triggers and alerts nothing.", fg="yellow")
    for task in result.tasks.values():
        for name, folder in task.outputs.items():
            click.echo(f"  {name}: {folder}")
    click.echo(
        f"To see its data, add `--env {result.scratch}` to `nbp outputs`, `nbp tables` or "
        "`nbp files`. `nbp clean` removes it."
    )
