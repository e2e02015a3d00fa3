"""`nbp compute`: quotas, and what each task asks of them."""

from contextlib import closing
from typing import TYPE_CHECKING, Any

import click

from notebook_platform.base.errors import NbpError, suggest
from notebook_platform.cli.shared import (
    current_project,
    json_option,
    pairs_option,
    print_json,
    print_table,
)

if TYPE_CHECKING:
    from notebook_platform.registry.project import Project


@click.group("compute", invoke_without_command=True)
@json_option
@click.pass_context
def compute_command(context: click.Context, as_json: bool) -> None:
    """Show each compute resource's quota, use and free share."""
    if context.invoked_subcommand:
        return
    resources = _usage(current_project())
    if as_json:
        print_json(resources)
    elif resources:
        _print_usage(resources)
    else:
        click.echo("platform.yaml declares no compute resource, so no task waits for a quota.")


def _usage(project: "Project") -> list[dict[str, Any]]:
    if not project.platform.compute:
        return []
    from notebook_platform.compute.ledger import usage
    from notebook_platform.orchestration.features.ledger_store import ledger_store
    from notebook_platform.orchestration.state.instance import open_instance

    with (
        open_instance(project) as instance,
        closing(ledger_store(instance, project)) as store,
        store.claims() as claims,
    ):
        return [usage(name, found, claims) for name, found in project.platform.compute.items()]


def _print_usage(resources: list[dict[str, Any]]) -> None:
    from notebook_platform.compute.specification import amount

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
@click.argument("workflow_name", metavar="WORKFLOW")
@click.argument("task_name", metavar="[TASK]", required=False)
@pairs_option("--compute", "changes", metavar="[TASK.]KEY=VALUE", help="Try a launch's change.")
@json_option
def show(workflow_name: str, task_name: str | None, changes: dict[str, str], as_json: bool) -> None:
    """Show the sizes of a workflow's tasks. --json prints their RuntimePropertyList."""
    from notebook_platform.compute.overrides import from_config, from_pairs
    from notebook_platform.compute.quota import excess
    from notebook_platform.compute.resolver import specify
    from notebook_platform.compute.specification import amount
    from notebook_platform.registry.loader import load_workflow

    project = current_project()
    workflow = load_workflow(project, workflow_name)
    if task_name is not None and task_name not in workflow.task_by_name:
        hint = suggest(task_name, workflow.task_by_name)
        raise NbpError(f'Workflow "{workflow.name}" has no task "{task_name}". {hint}')
    overrides = from_config(workflow, from_pairs(workflow, project.platform, changes))
    specs = {
        task.name: specify(project, workflow, task, overrides)
        for task in workflow.tasks
        if task_name in (None, task.name)
    }
    if as_json:
        forms = {name: spec.json_form() if spec else None for name, spec in specs.items()}
        print_json(forms if task_name is None else forms[task_name])
        return
    rows: list[list[object]] = []
    for name, spec in specs.items():
        if spec is None:
            rows.append([name, None, None, None, "reserves nothing"])
            continue
        problem = excess(spec)
        sizes = spec.in_words() + (f"; QuotaExceeded: {problem[0]}" if problem else "")
        place = spec.resource_name or "(this machine)"
        rows.append([name, place, spec.total_cu, amount(spec.total_gpu), sizes])
    print_table(["Task", "Resource", "CU", "GPU", "Sizes"], rows)
