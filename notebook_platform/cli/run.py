"""Defines `nbp run`, `repair` and `backfill`."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from notebook_platform.cli.remote_progress import RemoteProgress
from notebook_platform.cli.results import detail, elapsed, print_ending
from notebook_platform.cli.shared import (
    given_project_folder,
    json_option,
    pairs_option,
    parameters_option,
    platform,
    print_json,
    print_table,
    server,
    styled_state,
)
from notebook_platform.registry.states import RunState, TaskState
from notebook_platform.service import discovery
from notebook_platform.service.checks import warnings_in
from notebook_platform.service.runs import SHORT_ID, Foreground, Run, RunResult

if TYPE_CHECKING:
    from notebook_platform.service.remote import RemotePlatform


class _Terminal(Foreground):
    def execute(self, start: Callable[[], RunResult]) -> RunResult:
        from notebook_platform.cli.progress import follow

        return follow(start)

    def window_ended(self, window: str, outcome: Run | str) -> None:
        if isinstance(outcome, str):
            click.echo(f"{window}: no result: {outcome}", err=True)
        else:
            click.echo(f"{window}: {outcome.state} (run {outcome.run_id[:SHORT_ID]})", err=True)


@click.command()
@click.argument("target", metavar="WORKFLOW|NOTEBOOK")
@parameters_option
@click.option("--task", "tasks", multiple=True, metavar="TASK", help="Run only this task.")
@click.option("--date", metavar="DATE", help="The window to run. By default the last that closed.")
@click.option("--env", "environment", metavar="NAME", help="An environment of platform.yaml.")
@click.option("--version", metavar="VERSION", help="A published version, or a Git tag or commit.")
@pairs_option("--compute", metavar="[TASK.]KEY=VALUE", help="Change the compute, as in size=large.")
@click.option(
    "--scratch", is_flag=True, help="Read the real data, and publish, trigger and alert nothing."
)
@click.option("--afresh", is_flag=True, help="Have ingestions take everything again, once.")
@json_option
def run_command(target: str, as_json: bool, **options: Any) -> None:
    """Run a workflow or one notebook to its end. Exits with 1 if the run does not succeed."""
    if remote := server():
        return _finish(_followed(remote, remote.runs.start(target, **options)), as_json)
    found, target = discovery.for_run(given_project_folder(), Path(), target)
    return _finish(found.runs.start(target, **options, foreground=_Terminal()), as_json)


@click.command()
@click.argument("run")
@parameters_option
@click.option(
    "--current-packages", is_flag=True, help="Install what a new run would, not what the run had."
)
@json_option
def repair_command(run: str, as_json: bool, **options: Any) -> None:
    """Rerun what failed or never ran, and decide all downstream of it afresh."""
    if remote := server():
        return _finish(_followed(remote, remote.runs.repair(run, **options)), as_json)
    return _finish(platform().runs.repair(run, **options, foreground=_Terminal()), as_json)


def _followed(remote: "RemotePlatform", run: Run) -> Run:
    return remote.runs.wait(run, RemoteProgress(remote.runs.url_of(run)).show)


def _finish(run: Run, as_json: bool) -> None:
    print_json(run) if as_json else print_ending(run)
    if run.state is not RunState.SUCCESS:
        raise SystemExit(1)


@click.command()
@click.argument("name", metavar="WORKFLOW")
@click.option("--from", "first", required=True, metavar="DATE", help="The first date or hour.")
@click.option("--to", "last", required=True, metavar="DATE", help="The last one, included.")
@parameters_option
@click.option("--env", "environment", metavar="NAME", help="An environment of platform.yaml.")
@click.option("--missing", is_flag=True, help="Leave out windows whose last whole run succeeded.")
@click.option(
    "--replay", is_flag=True, help="First take outputs that build on themselves back to --from."
)
@click.option("--dry-run", is_flag=True, help="List the windows, and run nothing.")
@json_option
def backfill_command(as_json: bool, **options: Any) -> None:
    """Run a workflow once for each window, oldest first and max_concurrent_runs at a time.

    A failed window does not stop the others, unless they build on it: then they run one at a time.
    Exits with 1 unless all succeed.
    """
    result = platform().runs.backfill(**options, foreground=_Terminal())
    if as_json:
        print_json(result)
    elif not result.windows:
        click.echo("Every window in the range has already succeeded.")
    elif result.state is None:
        click.echo("\n".join(result.windows))
    else:
        click.echo()
        print_table(("WINDOW", "RUN", "STATE", "TIME", "DETAIL"), map(_window_row, result.runs))
        succeeded = sum(run.state is RunState.SUCCESS for run in result.runs)
        click.echo(f"\n{succeeded} of {len(result.windows)} windows succeeded.")
        if result.state is RunState.FAILED:
            change = "--missing in place of --replay" if options["replay"] else "--missing"
            click.echo(f"Run the rest with the same command and {change}.")
            place = f" --env {options['environment']}" if options["environment"] else ""
            for name, version in result.taken_back.items():
                undo = f"nbp outputs rollback {name} --to {version}{place}"
                click.echo(f'Until then "{name}" lacks those windows. To undo the replay: {undo}')
    if result.state is RunState.FAILED:
        raise SystemExit(1)


def _window_row(run: Run) -> tuple[object, ...]:
    failed = (
        f"{name}: {detail(task)}"
        for name, task in run.tasks.items()
        if task.state is TaskState.FAILED or warnings_in(task.output)
    )
    took, why = elapsed(run.started, run.ended), next(failed, run.message)
    return run.window, run.run_id[:SHORT_ID], styled_state(run.state), took, why
