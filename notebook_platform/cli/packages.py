"""Defines `nbp packages`."""

from functools import partial

import click

from notebook_platform.cli.shared import json_option, platform, print_json
from notebook_platform.service.packages import Installation, TaskPackages


@click.command("packages")
@click.argument("workflow", required=False)
@click.argument("task", required=False)
@click.option("--refresh", is_flag=True, help="Install the newest versions that suit.")
@click.option("--env", "environment", metavar="NAME", help="An environment of platform.yaml.")
@json_option
def packages_command(
    workflow: str | None, task: str | None, refresh: bool, environment: str | None, as_json: bool
) -> None:
    """Show what tasks' requirements resolved to. WORKFLOW may also be a notebook's path."""
    packages = platform().packages
    if refresh:
        tell = partial(click.echo, err=True)
        found = packages.refresh(workflow, task, environment=environment, on_notice=tell)
    else:
        found = packages.show(workflow, task, environment=environment)
    if as_json:
        print_json(found)
    elif found:
        click.echo("\n\n".join(_text(one, refresh) for one in found))
    else:
        click.echo("No task asks for packages of its own.")
    if any(one.error for one in found):
        raise SystemExit(1)


def _text(found: TaskPackages, is_refreshed: bool) -> str:
    lines = [f"{found.workflow}/{found.task}" + (f" ({found.file})" if found.file else "")]
    if not is_refreshed:
        lines += [line for one in found.installations for line in _installation(one)]
    elif not (found.changes or found.error):
        lines.append("  No version changed.")
    lines += [
        f"  {one.name} {one.before or '(none)'} -> {one.after or '(none)'}" for one in found.changes
    ]
    if found.error:
        lines.append(f"  {'Not refreshed' if is_refreshed else 'Error'}: {found.error}")
    return "\n".join(lines)


def _installation(found: Installation) -> list[str]:
    if found.origin == "%pip":
        asked = f"%pip install {' '.join(found.requirements)}"
    else:
        asked = ", ".join(found.requirements)
    when = f"resolved on {found.resolved_at}" if found.resolved_at else "not installed yet"
    return [f"  {asked}: {when}", *(f"    {name} {one}" for name, one in found.packages.items())]
