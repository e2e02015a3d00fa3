"""`nbp publish`."""

from typing import TYPE_CHECKING, Any

import click

from notebook_platform.cli.shared import current_project, json_option, print_json, print_table

if TYPE_CHECKING:
    from notebook_platform.sources.snapshots import Snapshot


@click.command("publish")
@click.argument("workflow")
@click.option("-m", "--message", help="A note to keep with the version.")
@click.option("--list", "listing", is_flag=True, help="List the versions, and publish nothing.")
@json_option
def publish_command(workflow: str, message: str | None, listing: bool, as_json: bool) -> None:
    """Make a numbered snapshot of a workflow's notebooks, for a schedule to pin."""
    from notebook_platform.registry.loader import load_workflow
    from notebook_platform.sources.publisher import publish
    from notebook_platform.sources.snapshots import list_snapshots

    project = current_project()
    loaded = load_workflow(project, workflow)
    if listing:
        versions = [_describe(loaded.name, one) for one in list_snapshots(project, loaded.name)]
        if as_json:
            print_json(versions)
        elif versions:
            rows = (
                (one["version"], f"{one['published']:%Y-%m-%d %H:%M} UTC", one["message"])
                for one in versions
            )
            print_table(("Version", "Published", "Message"), rows)
        else:
            click.echo(f"No version of {loaded.name} has been published.")
        return
    snapshot = publish(project, loaded, message)
    if as_json:
        print_json(_describe(loaded.name, snapshot))
    else:
        click.echo(f"Published version {snapshot.number} of {loaded.name}.")
        click.echo(f"To pin it, give a schedule `version: {snapshot.number}`.")


def _describe(workflow: str, snapshot: "Snapshot") -> dict[str, Any]:
    facts = snapshot.manifest().model_dump(exclude={"format"})
    return {"workflow": workflow, "version": snapshot.number, **facts, "folder": snapshot.files}
