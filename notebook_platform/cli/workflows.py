"""Defines `nbp list`, `show`, `explain`, `publish`, `functions` and `schema`."""

from functools import partial

import click

from notebook_platform.base.text import counted
from notebook_platform.cli.shared import (
    checkout,
    json_option,
    pairs_option,
    platform,
    print_json,
    print_table,
    styled_state,
)
from notebook_platform.registry.diagram import lanes
from notebook_platform.registry.models.conditions import Rule
from notebook_platform.registry.models.workflow import Task
from notebook_platform.registry.schema import json_schema
from notebook_platform.service.workflows import ParameterPreview, Workflows, WorkflowSummary


@click.command()
@json_option
def list_command(as_json: bool) -> None:
    """List the workflows, broken ones too."""
    workflows = checkout().workflows.list()
    if as_json:
        print_json(workflows)
    elif workflows:
        print_table(("WORKFLOW", "TASKS", "STARTS", "DESCRIPTION"), map(_summary_row, workflows))
    else:
        click.echo(f"There is no workflow in {checkout().root / 'workflows'}.")


def _summary_row(one: WorkflowSummary) -> tuple[object, ...]:
    if one.valid:
        return one.name, one.tasks, "; ".join(one.starts) or "manual", one.description
    return one.name, "", "", f"{counted(len(one.errors), 'error')}: see `nbp validate`"


@click.command()
@click.argument("name", metavar="WORKFLOW")
@click.option("--mermaid", "as_mermaid", is_flag=True, help="Print the graph as a Mermaid diagram.")
@json_option
def show_command(name: str, as_mermaid: bool, as_json: bool) -> None:
    """Show a workflow's graph, parameters and schedules. Formulas are previewed as of now."""
    if as_mermaid:
        diagram = checkout().workflows.diagram(name)
        print_json(diagram) if as_json else click.echo(diagram.mermaid)
        return
    workflow = checkout().workflows.show(name)
    if as_json:
        print_json(workflow)
        return
    click.secho(workflow.name, bold=True)
    click.echo(f"{workflow.description.strip()}\n" if workflow.description else "")
    rows = [
        (row, task.name, task.summary, ", ".join(task.upstreams), _notes(task))
        for row, task in lanes(workflow.definition)
    ]
    print_table(("", "TASK", "RUNS", "AFTER", "WHEN"), rows)
    if workflow.parameters:
        click.echo()
        headings = ("PARAMETER", "TYPE", "VALUE", "FORMULA", "USED BY")
        print_table(headings, (_parameter_row(*item) for item in workflow.parameters.items()))
    for heading, starts in (("SCHEDULE", workflow.schedules), ("TRIGGER", workflow.triggers)):
        if starts:
            click.echo()
            print_table((heading, "WHEN"), ((one.name, one.when) for one in starts))


def _parameter_row(name: str, one: ParameterPreview) -> tuple[object, ...]:
    value = "(set at launch)" if one.text is None else one.text
    return name, one.type, value, one.formula, ", ".join(one.used_by)


def _notes(task: Task) -> str:
    notes = [
        f"{edge.task} is {str(edge.outcome).lower()}"
        for edge in task.depends_on
        if edge.outcome is not None
    ]
    if task.run_if.rule is not Rule.ALL_SUCCESS:
        notes.append(str(task.run_if))
    return "never: disabled" if task.disabled else "; ".join(notes)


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
    result = checkout().workflows.explain(name, assume)
    if as_json:
        print_json(result)
    else:
        rows = ((task, styled_state(one.state), one.reason) for task, one in result.tasks.items())
        print_table(("TASK", "WOULD END", "WHY"), rows)


@click.command("publish")
@click.argument("workflow")
@click.option("-m", "--message", help="A note to keep with the version.")
@click.option("--list", "listing", is_flag=True, help="List the versions, and publish nothing.")
@json_option
def publish_command(workflow: str, message: str | None, listing: bool, as_json: bool) -> None:
    """Make a numbered snapshot of a workflow's file, code and packages, for a schedule to pin."""
    workflows = platform().workflows
    if not listing:
        new = workflows.publish(workflow, message, on_notice=partial(click.echo, err=True))
        for warning in new.warnings:
            click.secho(f"Warning: {warning}", fg="yellow", err=True)
        if as_json:
            print_json(new)
        else:
            click.echo(f"Published version {new.version} of {new.workflow}.")
            click.echo(f"To pin it, give a schedule `version: {new.version}`.")
    elif as_json:
        print_json(workflows.versions(workflow))
    elif listed := workflows.versions(workflow):
        rows = ((one.version, f"{one.published:%Y-%m-%d %H:%M} UTC", one.message) for one in listed)
        print_table(("Version", "Published", "Message"), rows)
    else:
        click.echo(f"No version of {workflows.definition(workflow).name} has been published.")


@click.command("functions")
@json_option
def functions_command(as_json: bool) -> None:
    """List the functions that formulas can use, each with an example and its value now."""
    functions = Workflows.functions()
    if as_json:
        print_json(functions)
    else:
        rows = ((one.signature, one.summary, one.example, one.value) for one in functions)
        print_table(("Function", "Gives", "Example", "Now"), rows)


@click.command()
@click.argument("file", type=click.Choice(["workflow", "platform"]), default="workflow")
def schema_command(file: str) -> None:
    """Print the JSON Schema of a workflow file or of platform.yaml, for editors."""
    print_json(json_schema(file))
