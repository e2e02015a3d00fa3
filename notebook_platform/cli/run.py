"""`nbp run` and `nbp repair`."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING

import click

from notebook_platform.cli.results import as_document, print_ending
from notebook_platform.cli.shared import (
    current_project,
    given_project_folder,
    json_option,
    pairs_option,
    parameters_option,
    print_json,
)
from notebook_platform.execution.processes.warm_kernels import warm_kernels
from notebook_platform.registry.states import RunState

if TYPE_CHECKING:
    from notebook_platform.orchestration.state.results import RunResult


@click.command()
@click.argument("target", metavar="WORKFLOW|NOTEBOOK")
@parameters_option
@click.option("--task", "tasks", multiple=True, metavar="TASK", help="Run only this task.")
@click.option("--date", metavar="DATE", help="The window to run. By default the last that closed.")
@click.option("--env", "environment", metavar="NAME", help="An environment of platform.yaml.")
@pairs_option("--compute", metavar="[TASK.]KEY=VALUE", help="Change the compute, as in size=large.")
@json_option
def run_command(
    target: str,
    parameters: dict[str, str],
    tasks: tuple[str, ...],
    date: str | None,
    environment: str | None,
    compute: dict[str, str],
    as_json: bool,
) -> None:
    """Run a workflow or one notebook to its end. Exits with 1 if the run does not succeed."""
    with ExitStack() as stack:
        # The kernels' template warms up while this process imports Dagster.
        stack.enter_context(warm_kernels())
        from notebook_platform.cli.targets import open_target
        from notebook_platform.registry.windows import window_key

        chosen = stack.enter_context(open_target(target, given_project_folder(), parameters, tasks))
        project, workflow = chosen.project, chosen.workflow
        window = window_key(workflow, date) if date else None

        from notebook_platform.compute.overrides import from_pairs
        from notebook_platform.orchestration.runs.start import start_run
        from notebook_platform.orchestration.state import tags
        from notebook_platform.orchestration.state.instance import open_instance

        run_tags = {tags.PARTITION: window, tags.ALONE: chosen.notebook}
        start = partial(
            start_run,
            project,
            stack.enter_context(open_instance(project)),
            workflow,
            parameters=parameters,
            environment=environment,
            compute=from_pairs(workflow, project.platform, compute) if compute else {},
            tags={key: value for key, value in run_tags.items() if value},
            tasks=tasks,
        )
        _run(start, as_json)


@click.command()
@click.argument("run")
@parameters_option
@json_option
def repair_command(run: str, parameters: dict[str, str], as_json: bool) -> None:
    """Rerun what failed or never ran, and decide all downstream of it afresh."""
    project = current_project()
    with warm_kernels():
        from notebook_platform.cli.targets import check_parameters
        from notebook_platform.orchestration.runs.lookup import find_run
        from notebook_platform.orchestration.runs.start import repaired_workflow, start_repair
        from notebook_platform.orchestration.state.instance import open_instance

        with open_instance(project) as instance:
            run_id = find_run(project, instance, run)
            check_parameters(*repaired_workflow(project, instance, run_id), parameters)
            _run(partial(start_repair, project, instance, run_id, parameters=parameters), as_json)


def _run(start: Callable[[], "RunResult"], as_json: bool) -> None:
    from notebook_platform.cli.progress import follow

    result = follow(start)
    if as_json:
        print_json(as_document(result))
    else:
        print_ending(result)
    if result.state is not RunState.SUCCESS:
        raise SystemExit(1)
