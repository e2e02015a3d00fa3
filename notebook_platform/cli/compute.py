"""Defines `nbp compute`."""

import click

from notebook_platform.cli.shared import (
    json_option,
    pairs_option,
    platform,
    print_json,
    print_table,
)
from notebook_platform.service.compute import ResourceUsage, TaskSizes, amount


@click.group("compute", invoke_without_command=True)
@json_option
@click.pass_context
def compute_command(context: click.Context, as_json: bool) -> None:
    """Show each compute resource's quota, use and free share."""
    if context.invoked_subcommand:
        return
    resources = platform().compute.usage()
    if as_json:
        print_json(resources)
    elif resources:
        _print_usage(resources)
    else:
        click.echo("platform.yaml declares no compute resource, so no task waits for a quota.")


def _print_usage(usage: list[ResourceUsage]) -> None:
    resources = [one.model_dump() for one in usage]
    units = ("cu", "gpu") if any(one["gpu"]["quota"] for one in resources) else ("cu",)
    figures = [(unit, part) for unit in units for part in ("quota", "used", "free")]
    print_table(
        ["Resource", "Kind", *(f"{unit.upper()} {part}" for unit, part in figures)],
        (
            [one["name"], one["kind"], *(amount(one[unit][part]) for unit, part in figures)]
            for one in resources
        ),
    )
    rows = [
        [
            one["name"],
            state,
            f"{task['workflow']}/{task['task']}",
            task["run_id"][:8],
            *(amount(task[unit]) for unit in units),
            task["since"],
        ]
        for one in resources
        for state in ("running", "waiting")
        for task in one[state]
    ]
    if rows:
        click.echo()
        print_table(["Resource", "State", "Task", "Run", *map(str.upper, units), "Since"], rows)


@compute_command.command("show")
@click.argument("workflow")
@click.argument("task", required=False)
@pairs_option("--compute", "changes", metavar="[TASK.]KEY=VALUE", help="Try a launch's change.")
@json_option
def show(workflow: str, task: str | None, changes: dict[str, str], as_json: bool) -> None:
    """Show the sizes of a workflow's tasks. --json prints their RuntimePropertyList."""
    sizes = platform().compute.show(workflow, task, compute=changes)
    if as_json:
        forms = {name: one and one.properties for name, one in sizes.items()}
        print_json(forms if task is None else forms[task])
    else:
        rows = ((name, *_size_cells(one)) for name, one in sizes.items())
        print_table(["Task", "Resource", "CU", "GPU", "Sizes"], rows)


def _size_cells(one: TaskSizes | None) -> tuple[object, ...]:
    if one is None:
        return None, None, None, "reserves nothing"
    words = one.sizes + (f"; QuotaExceeded: {one.over_quota}" if one.over_quota else "")
    return one.resource or "(this machine)", one.cu, amount(one.gpu), words
