"""`nbp validate` and `nbp schema`."""

from dataclasses import asdict

import click

from notebook_platform.cli.shared import counted, current_project, json_option, print_json
from notebook_platform.registry.findings import Severity
from notebook_platform.registry.loader import load_registry
from notebook_platform.registry.schema import json_schema
from notebook_platform.validation.project import diagnostics_of

_COLOURS = {Severity.ERROR: "red", Severity.WARNING: "yellow", Severity.HINT: "cyan"}


@click.command()
@click.option("--strict", is_flag=True, help="Count warnings as errors.")
@json_option
def validate_command(strict: bool, as_json: bool) -> None:
    """Report every mistake in the registry and its notebooks. Exits with 2 if there is an error."""
    project = current_project()
    registry = load_registry(project)
    diagnostics = diagnostics_of(project, registry)
    errors = sum(found.severity is Severity.ERROR for found in diagnostics)
    warnings = sum(found.severity is Severity.WARNING for found in diagnostics)
    is_valid = not errors and not (strict and warnings)
    if as_json:
        print_json({"valid": is_valid, "diagnostics": [asdict(found) for found in diagnostics]})
    else:
        for found in diagnostics:
            first, _, rest = str(found).partition("\n")
            click.secho(first, fg=_COLOURS[found.severity])
            click.echo(f"{rest}\n" if rest else "")
        checked = counted(len(registry.files), "workflow")
        click.echo(f"{checked}: {counted(errors, 'error')}, {counted(warnings, 'warning')}.")
    if not is_valid:
        raise SystemExit(2)


@click.command()
@click.argument("file", type=click.Choice(["workflow", "platform"]), default="workflow")
def schema_command(file: str) -> None:
    """Print the JSON Schema of a workflow file or of platform.yaml, for editors."""
    print_json(json_schema(file))
