"""`nbp explain`."""

import click

from notebook_platform.cli.shared import (
    current_project,
    json_option,
    pairs_option,
    print_json,
    print_table,
    styled_state,
)
from notebook_platform.registry.loader import load_workflow
from notebook_platform.registry.simulation import explain


@click.command()
@click.argument("name", metavar="WORKFLOW")
@pairs_option(
    "--assume",
    metavar="TASK=STATE",
    help="Take a task as ending in this state, or a condition task as true or false.",
)
@json_option
def explain_command(name: str, assume: dict[str, str], as_json: bool) -> None:
    """Say which tasks would run, and why, taking each that runs as a success. Runs nothing."""
    workflow = load_workflow(current_project(), name)
    decisions = explain(workflow, assume)
    if as_json:
        tasks = {
            task: {"state": one.state, "error_code": one.error_code, "reason": one.reason}
            for task, one in decisions.items()
        }
        print_json({"workflow": workflow.name, "tasks": tasks})
    else:
        rows = ((task, styled_state(one.state), one.reason) for task, one in decisions.items())
        print_table(("TASK", "WOULD END", "WHY"), rows)
