"""`nbp backfill`: one run for each window in a range."""

from contextlib import ExitStack
from typing import TYPE_CHECKING

import click

from notebook_platform.cli.results import SHORT_ID, as_document, detail, elapsed
from notebook_platform.cli.shared import (
    current_project,
    json_option,
    parameters_option,
    print_json,
    print_table,
    styled_state,
)
from notebook_platform.execution.processes.warm_kernels import warm_kernels
from notebook_platform.registry.states import RunState, TaskState

if TYPE_CHECKING:
    from notebook_platform.orchestration.state.results import RunResult


@click.command()
@click.argument("workflow_name", metavar="WORKFLOW")
@click.option("--from", "first", required=True, metavar="DATE", help="The first date or hour.")
@click.option("--to", "last", required=True, metavar="DATE", help="The last one, included.")
@parameters_option
@click.option("--env", "environment", metavar="NAME", help="An environment of platform.yaml.")
@click.option("--missing", is_flag=True, help="Leave out windows whose last whole run succeeded.")
@click.option("--dry-run", is_flag=True, help="List the windows, and run nothing.")
@json_option
def backfill_command(
    workflow_name: str,
    first: str,
    last: str,
    parameters: dict[str, str],
    environment: str | None,
    missing: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Run a workflow once for each window, oldest first and max_concurrent_runs at a time.

    A failed window does not stop the others. Exits with 1 unless all succeed.
    """
    with ExitStack() as stack:
        stack.enter_context(warm_kernels())
        from notebook_platform.cli.targets import check_parameters
        from notebook_platform.outputs.environments import find_environment
        from notebook_platform.registry.loader import load_workflow
        from notebook_platform.registry.windows import windows_from_to

        project = current_project()
        workflow = load_workflow(project, workflow_name)
        keys = [span.key for span in windows_from_to(workflow, first, last)]
        active = find_environment(project, environment)
        check_parameters(project, workflow, parameters)

        from notebook_platform.cli.progress import follow
        from notebook_platform.orchestration.runs.backfills import Backfill
        from notebook_platform.orchestration.state.instance import open_instance

        backfill = Backfill(
            stack.enter_context(open_instance(project)), active, workflow, parameters
        )
        keys = [key for key in keys if not (missing and backfill.has_succeeded(key))]
        results: dict[str, RunResult] = {}
        if not dry_run and min(workflow.max_concurrent_runs, len(keys)) > 1:
            for key, result in backfill.run_side_by_side(keys):
                if isinstance(result, str):
                    click.echo(f"{key}: no result: {result}", err=True)
                else:
                    click.echo(f"{key}: {result.state} (run {result.run_id[:SHORT_ID]})", err=True)
                    results[key] = result
        elif not dry_run:
            results.update(backfill.run_in_turn(keys, follow))
    succeeded = sum(result.state is RunState.SUCCESS for result in results.values())
    is_done = dry_run or succeeded == len(keys)
    if as_json:
        runs = [as_document(results[key]) for key in keys if key in results]
        state = None if dry_run else RunState.SUCCESS if is_done else RunState.FAILED
        print_json({"workflow": workflow.name, "state": state, "windows": keys, "runs": runs})
    elif not keys:
        click.echo("Every window in the range has already succeeded.")
    elif dry_run:
        click.echo("\n".join(keys))
    else:
        click.echo()
        headings = ("WINDOW", "RUN", "STATE", "TIME", "DETAIL")
        print_table(headings, (_row(key, results[key]) for key in keys if key in results))
        click.echo(f"\n{succeeded} of {len(keys)} windows succeeded.")
        if not is_done:
            click.echo("Run the rest with the same command and --missing.")
    if not is_done:
        raise SystemExit(1)


def _row(key: str, result: "RunResult") -> tuple[object, ...]:
    failed = (
        f"{name}: {detail(task)}"
        for name, task in result.tasks.items()
        if task.state is TaskState.FAILED
    )
    took = elapsed(result.started, result.ended)
    why = next(failed, result.message)
    return key, result.run_id[:SHORT_ID], styled_state(result.state), took, why
