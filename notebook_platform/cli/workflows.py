"""`nbp list` and `nbp show`."""

from datetime import UTC, datetime
from typing import Any

import click

from notebook_platform.cli.shared import (
    counted,
    current_project,
    json_option,
    print_json,
    print_table,
)
from notebook_platform.registry.diagram import lanes, mermaid
from notebook_platform.registry.loader import WorkflowFile, load_registry, load_workflow, name_of
from notebook_platform.registry.models.conditions import Rule
from notebook_platform.registry.models.workflow import Task
from notebook_platform.registry.project import Project


@click.command()
@json_option
def list_command(as_json: bool) -> None:
    """List the workflows, broken ones too."""
    project = current_project()
    entries = [_entry(project, file) for file in load_registry(project).files]
    if as_json:
        print_json(entries)
    elif not entries:
        click.echo(f"There is no workflow in {project.workflows_folder}.")
    else:
        rows = [
            (one["name"], one["tasks"], "; ".join(one["starts"]) or "manual", one["description"])
            if one["valid"]
            else (
                one["name"],
                "",
                "",
                f"{counted(len(one['errors']), 'error')}: see `nbp validate`",
            )
            for one in entries
        ]
        print_table(("WORKFLOW", "TASKS", "STARTS", "DESCRIPTION"), rows)


def _entry(project: Project, file: WorkflowFile) -> dict[str, Any]:
    workflow = None if file.errors else file.require()
    starts: list[Any] = [*workflow.schedules, *workflow.triggers] if workflow else []
    return {
        "name": name_of(file),
        "file": str(file.file.relative_to(project.root)),
        "valid": workflow is not None,
        "errors": [str(error) for error in file.errors],
        "description": workflow and workflow.description,
        "tasks": workflow and len(workflow.tasks),
        "starts": [start.in_words() for start in starts],
    }


@click.command()
@click.argument("name", metavar="WORKFLOW")
@click.option("--mermaid", "as_mermaid", is_flag=True, help="Print the graph as a Mermaid diagram.")
@json_option
def show_command(name: str, as_mermaid: bool, as_json: bool) -> None:
    """Show a workflow's graph, parameters and schedules. Formulas are previewed as of now."""
    project = current_project()
    workflow = load_workflow(project, name)
    if as_mermaid:
        diagram = mermaid(workflow)
        print_json({"mermaid": diagram}) if as_json else click.echo(diagram)
        return
    from notebook_platform.validation.previews import preview_parameters

    parameters = preview_parameters(project, workflow, datetime.now(UTC))
    starts: dict[str, list[Any]] = {
        "schedules": list(workflow.schedules),
        "triggers": list(workflow.triggers),
    }
    if as_json:
        print_json(
            {
                "name": workflow.name,
                "description": workflow.description,
                "tasks": [_task_entry(task) for task in workflow.tasks],
                "parameters": parameters,
                **{
                    kind: [{"name": one.name, "when": one.in_words()} for one in listed]
                    for kind, listed in starts.items()
                },
            }
        )
        return
    click.secho(workflow.name, bold=True)
    click.echo(f"{workflow.description.strip()}\n" if workflow.description else "")
    rows = [
        (row, task.name, task.summary, ", ".join(task.upstreams), _notes(task))
        for row, task in lanes(workflow)
    ]
    print_table(("", "TASK", "RUNS", "AFTER", "WHEN"), rows)
    if parameters:
        click.echo()
        print_table(
            ("PARAMETER", "TYPE", "VALUE", "FORMULA", "USED BY"),
            (
                (name, one["type"], _shown(one), one["formula"], ", ".join(one["used_by"]))
                for name, one in parameters.items()
            ),
        )
    for kind, listed in starts.items():
        if listed:
            click.echo()
            print_table((kind[:-1].upper(), "WHEN"), ((one.name, one.in_words()) for one in listed))


def _shown(parameter: dict[str, Any]) -> str:
    return "(set at launch)" if parameter["text"] is None else str(parameter["text"])


def _task_entry(task: Task) -> dict[str, Any]:
    return {
        "name": task.name,
        "kind": task.spec.key,
        "runs": str(task.spec),
        "depends_on": list(task.upstreams),
        "run_if": str(task.run_if),
        "disabled": task.disabled,
        "retries": task.retries,
        "timeout": task.timeout,
        "inputs": list(task.inputs),
        "outputs": [output.name for output in task.outputs],
    }


def _notes(task: Task) -> str:
    notes = [
        f"{edge.task} is {str(edge.outcome).lower()}"
        for edge in task.depends_on
        if edge.outcome is not None
    ]
    if task.run_if.rule is not Rule.ALL_SUCCESS:
        notes.append(str(task.run_if))
    return "never: disabled" if task.disabled else "; ".join(notes)
