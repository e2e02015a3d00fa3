"""Defines `nbp audit`."""

from typing import Any

import click

from notebook_platform.cli.shared import json_option, platform_or_server, print_json, print_table
from notebook_platform.service.audit import AuditEntry, AuditFilter


@click.command()
@click.option("--user", help="A person, a token's name, or `owner`.")
@click.option("--action", help="An action such as run.start, or a kind such as run.")
@click.option("--outcome", type=click.Choice(["allowed", "refused", "failed"]))
@click.option("--workflow", metavar="NAME", help="Only what was done to this workflow.")
@click.option(
    "--env", "environment", metavar="NAME", help="Only what was done in this environment."
)
@click.option("--target", help="The start of a run's id, or of a schedule's or an output's name.")
@click.option("--since", metavar="TIME", help="A date or a time, by default in UTC, or an age: 7d.")
@click.option("--until", metavar="TIME", help="The same. Only entries before it are shown.")
@click.option("--limit", "-n", type=click.IntRange(min=1), default=50, show_default=True)
@json_option
def audit_command(limit: int, as_json: bool, **wanted: Any) -> None:
    """Show who changed what and when, and what was refused, newest first."""
    entries = platform_or_server().audit.list(AuditFilter(**wanted), limit=limit)
    if as_json:
        print_json(entries)
    elif entries:
        columns = (
            "TIME (UTC)",
            "USER",
            "VIA",
            "ACTION",
            "OUTCOME",
            "WORKFLOW",
            "ENV",
            "TARGET",
            "",
        )
        print_table(columns, map(_row, entries))
    else:
        click.echo("The audit log has no such entry.")


def _row(entry: AuditEntry) -> list[str]:
    places = (", ".join(names) for names in (entry.workflows, entry.environments))
    who, when = (entry.user, entry.via), f"{entry.time:%Y-%m-%d %H:%M:%S}"
    cells = (when, *who, entry.action, entry.outcome, *places, entry.target, entry.detail)
    # Whoever was refused chose some of these texts, and must not draw rows of their own.
    return [cell if cell.isprintable() else ascii(cell) for cell in (one or "" for one in cells)]
