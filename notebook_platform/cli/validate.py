"""Defines `nbp validate`, which prints its findings as text, JSON or GitHub's annotations."""

import os
from pathlib import Path

import click

from notebook_platform.base.text import counted
from notebook_platform.cli.shared import checkout, json_option, print_json
from notebook_platform.registry.findings import Diagnostic, Severity

_COLOURS = {Severity.ERROR: "red", Severity.WARNING: "yellow", Severity.HINT: "cyan"}
_IN_MESSAGE = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_IN_PROPERTY = _IN_MESSAGE | str.maketrans({":": "%3A", ",": "%2C"})


@click.command()
@click.option("--strict", is_flag=True, help="Count warnings as errors.")
@click.option(
    "--fetch", is_flag=True, help="Also fetch and check code in Git, and build environments."
)
@click.option(
    "--format",
    "style",
    type=click.Choice(["text", "github"]),
    default="text",
    help="With github, print annotations for GitHub Actions.",
)
@json_option
def validate_command(strict: bool, fetch: bool, style: str, as_json: bool) -> None:
    """Report every mistake in the registry and its code. Exits with 2 if there is an error."""
    if as_json and style != "text":
        raise click.UsageError("Give either --json or --format.")
    opened = checkout()
    result = opened.workflows.validate(strict=strict, fetch=fetch)
    if as_json:
        print_json(result)
    else:
        for found in result.diagnostics:
            click.echo(annotation(found, opened.root) if style == "github" else _as_text(found))
        severities = [found.severity for found in result.diagnostics]
        errors = counted(severities.count(Severity.ERROR), "error")
        warnings = counted(severities.count(Severity.WARNING), "warning")
        click.echo(f"{counted(result.workflow_count, 'workflow')}: {errors}, {warnings}.")
    if not result.valid:
        raise SystemExit(2)


def _as_text(found: Diagnostic) -> str:
    first, end, rest = str(found).partition("\n")
    return f"{click.style(first, fg=_COLOURS[found.severity])}{end}{rest}\n"


def annotation(found: Diagnostic, root: Path) -> str:
    """Returns a finding as a workflow command, whose path starts at the repository's root."""
    checkouts = (folder for folder in (root, *root.parents) if (folder / ".git").exists())
    file = os.path.relpath(root / found.file, next(checkouts, root))
    facts = {"file": file, "line": found.line, "col": found.column, "title": found.code}
    listed = ",".join(f"{key}={str(fact).translate(_IN_PROPERTY)}" for key, fact in facts.items())
    level = "notice" if found.severity is Severity.HINT else found.severity
    return f"::{level} {listed}::{f'{found.message} {found.hint}'.strip().translate(_IN_MESSAGE)}"
