"""`nbp clean`: applies the retention."""

from collections import defaultdict
from typing import Any

import click
from pydantic import ValidationError

from notebook_platform.base.errors import NbpError
from notebook_platform.cli.shared import current_project, json_option, print_json, print_table
from notebook_platform.outputs.environments import environment_names, find_environment
from notebook_platform.registry.models.outputs import Retention

_LABELS = {
    "old version": "Folders of old versions",
    "unpublished": "Folders that were never published",
    "run": "Runs' executed notebooks and logs",
    "cache": "Cache entries",
}


@click.command()
@click.option(
    "--keep",
    type=click.IntRange(min=1),
    metavar="N",
    help="Versions and runs to keep, however old.",
)
@click.option(
    "--older-than", metavar="DURATION", help="The age, such as 30d, past which the rest go."
)
@click.option("--env", "environment", metavar="NAME", help="Clean only this one's outputs.")
@click.option("--dry-run", is_flag=True, help="Say what would be deleted, and delete nothing.")
@json_option
def clean_command(
    keep: int | None, older_than: str | None, environment: str | None, dry_run: bool, as_json: bool
) -> None:
    """Delete old versions, executed notebooks and caches, by retention: in platform.yaml.

    Current data, run history and whatever a live run may use always stay.
    """
    project = current_project()
    retention = _with_options(project.platform.retention, keep, older_than)
    names = [environment] if environment else environment_names(project.platform)
    environments = [find_environment(project, name) for name in names]

    from rich.filesize import decimal

    from notebook_platform.orchestration.runs.retention import find_garbage
    from notebook_platform.orchestration.state.instance import open_instance

    if not as_json:
        click.echo(_in_words(retention))
    deleted = []
    with open_instance(project) as instance:
        for garbage in find_garbage(project, instance, retention, environments, dry_run=dry_run):
            if dry_run or garbage.delete() is not False:
                deleted.append(garbage)
    if as_json:
        items = [{"kind": one.kind, "path": one.place, "bytes": one.size} for one in deleted]
        print_json({"dry_run": dry_run, "retention": retention.model_dump(), "deleted": items})
        return
    sizes = defaultdict(list)
    for garbage in deleted:
        sizes[_LABELS[garbage.kind]].append(garbage.size)
    if sizes:
        rows = ((label, len(each), decimal(sum(each))) for label, each in sizes.items())
        print_table(("WOULD DELETE" if dry_run else "DELETED", "COUNT", "SIZE"), rows)
    else:
        click.echo("There is nothing to delete.")


def _with_options(retention: Retention, keep: int | None, older_than: str | None) -> Retention:
    changes: dict[str, Any] = dict.fromkeys(("versions", "runs") if keep else (), keep)
    if older_than is not None:
        # Elsewhere a bare number is seconds, but whoever types 30 here means days.
        if older_than.strip("0. ").replace(".", "").isdigit():
            raise NbpError(f"--older-than {older_than} has no unit. Write it like {older_than}d.")
        changes |= dict.fromkeys(("version_age", "run_age", "cache_age"), older_than)
    try:
        return Retention.model_validate(retention.model_dump() | changes)
    except ValidationError as error:
        raise NbpError(f"--older-than: {error.errors()[0]['ctx']['error']}") from None


def _in_words(retention: Retention) -> str:
    def days(seconds: float) -> str:
        return f"{seconds / 86400:.3g} day{'s' * (seconds != 86400)}"

    return (
        f"Keeping each output's newest {retention.versions} versions, and those that were current "
        f"in the last {days(retention.version_age)}.\n"
        f"Keeping the notebooks and logs of each workflow's newest {retention.runs} runs, and of "
        f"those in the last {days(retention.run_age)}.\n"
        f"Keeping caches that were used in the last {days(retention.cache_age)}.\n"
    )
