"""Defines `nbp runs`, `cancel` and `report`."""

from pathlib import Path

import click

from notebook_platform.base.errors import NbpError
from notebook_platform.cli.results import (
    elapsed,
    print_ending,
    print_packages,
    print_records,
    print_tasks,
    print_used_tables,
)
from notebook_platform.cli.shared import (
    json_option,
    platform_or_server,
    print_json,
    print_table,
    styled_state,
)
from notebook_platform.service.runs import SHORT_ID


@click.command()
@click.argument("words", nargs=-1, metavar="[WORKFLOW | show RUN]")
@click.option("--limit", type=click.IntRange(min=1), default=20, help="How many runs to list.")
@click.option("--packages", is_flag=True, help="With `show`, list every package's version.")
@json_option
def runs_command(words: tuple[str, ...], limit: int, packages: bool, as_json: bool) -> None:
    """List the latest runs, or show one. A unique prefix of a run's id will do."""
    if len(words) == 2 and words[0] == "show":
        _show(words[1], packages, as_json)
    elif packages:
        raise click.UsageError("--packages goes with `nbp runs show RUN`.")
    elif len(words) <= 1:
        _list(words[0] if words else None, limit, as_json)
    else:
        raise click.UsageError("Give a workflow's name, or `show` and a run's id.")


def _list(workflow: str | None, limit: int, as_json: bool) -> None:
    runs = platform_or_server().runs
    try:
        results = runs.list(workflow, limit=limit)
    except NbpError:
        if workflow != "show":
            raise
        results = []
    if workflow == "show" and not results:
        raise click.UsageError("`nbp runs show` takes a run's id.")
    if as_json:
        print_json(results)
    elif not results:
        click.echo("There is no run yet.")
    else:
        rows = (
            (
                result.run_id[:SHORT_ID],
                f"{result.workflow} (scratch)" if result.scratch else result.workflow,
                styled_state(result.state),
                f"{result.created:%Y-%m-%d %H:%M:%S}",
                elapsed(result.started, result.ended),
                result.window,
                result.repairs and f"repairs {result.repairs[:SHORT_ID]}",
            )
            for result in results
        )
        window = "WINDOW" if any(result.window for result in results) else ""
        print_table(("RUN", "WORKFLOW", "STATE", "CREATED (UTC)", "TIME", window, ""), rows)


def _show(run: str, packages: bool, as_json: bool) -> None:
    result = platform_or_server().runs.show(run)
    if as_json:
        print_json(result)
        return
    facts = {("PARAMETER", "VALUE"): result.parameters, ("GIT", "COMMIT"): result.commits}
    for columns, rows in facts.items():
        if rows:
            print_table(columns, rows.items())
            click.echo()
    print_tasks(result)
    print_records(result)
    print_used_tables(result)
    if packages:
        print_packages(result)
    print_ending(result)


@click.command()
@click.argument("run")
@json_option
def cancel_command(run: str, as_json: bool) -> None:
    """Stop a run, and wait until its tasks' processes are gone."""
    result = platform_or_server().runs.cancel(run)
    if as_json:
        print_json(result)
    else:
        click.echo(f"Run {result.run_id[:SHORT_ID]} of {result.workflow}: {result.state}.")


@click.command("report")
@click.argument("run")
@click.option(
    "-o",
    "--output",
    type=click.Path(path_type=Path),
    help="The file or folder to write to. By default report-<workflow>-<run>.html here.",
)
@click.option("--hide-code", is_flag=True, help="Leave out the code and the tracebacks.")
@json_option
def report_command(run: str, output: Path | None, hide_code: bool, as_json: bool) -> None:
    """Write a run's graph, timeline, values and notebooks as one HTML page."""
    report = platform_or_server().runs.report(run, output, hide_code=hide_code)
    print_json(report) if as_json else click.echo(f"Wrote {report.file}")
