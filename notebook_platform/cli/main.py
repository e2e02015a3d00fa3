"""`main` is the entry point of `nbp`."""

from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import click

from notebook_platform.access import local_via
from notebook_platform.base.collector import spare_lasting_objects
from notebook_platform.base.errors import NbpError

# Each command's module and summary. Help is printed from here, so that it imports none of them.
COMMANDS = {
    "init": ("project", "Write a small working project."),
    "validate": ("validate", "Report every mistake in the registry and its code."),
    "list": ("workflows", "List the workflows."),
    "show": ("workflows", "Show a workflow's tasks, parameters and schedules."),
    "explain": ("workflows", "Say which tasks would run, and why."),
    "run": ("run", "Run a workflow or one notebook to its end."),
    "repair": ("run", "Rerun what failed or never ran."),
    "backfill": ("run", "Run a workflow once for each window in a range."),
    "cancel": ("runs", "Stop a run."),
    "runs": ("runs", "List runs, or show one."),
    "diff": ("diff", "Show what differs between two runs."),
    "logs": ("logs", "Print what a run's tasks printed."),
    "debug": ("debug", "Open a notebook that stands where a task's attempt stood."),
    "report": ("runs", "Write a run's report as one HTML page."),
    "serve": ("serve", "Run the web UI, the API and the scheduler for a team."),
    "dev": ("serve", "Run the same with a developer's defaults."),
    "tokens": ("tokens", "List, create and revoke API tokens."),
    "audit": ("audit", "Show who changed what, and when."),
    "schedule": ("schedule", "Add, list and change schedules."),
    "functions": ("workflows", "List the functions that formulas can use."),
    "publish": ("workflows", "Make a numbered snapshot of a workflow."),
    "alert": ("project", "Send a test alert to a destination."),
    "outputs": ("outputs", "List, show and roll back managed outputs."),
    "connections": ("connections", "List and test database connections, and show their tables."),
    "files": ("files", "List and copy the files in dbfs:/ and volumes."),
    "tables": ("tables", "List Spark's tables, or show one."),
    "clean": ("outputs", "Delete old versions, executed notebooks and caches."),
    "backup": ("backup", "Write a consistent copy of the project to one file."),
    "restore": ("backup", "Bring a backup up in another folder."),
    "packages": ("packages", "Show what requirements resolved to, or refresh them."),
    "compute": ("compute", "Show each compute resource's quota, use and free share."),
    "spark": ("spark", "Prepare Spark ahead of the first task."),
    "import": ("import_jobs", "Turn another product's jobs into workflows."),
    "schema": ("workflows", "Print the JSON Schema of the registry's files."),
}


class BadInput(click.ClickException):
    exit_code = 2


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        module = import_module(f"notebook_platform.cli.{COMMANDS[cmd_name][0]}")
        command: click.Command = getattr(module, f"{cmd_name}_command")
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except NbpError as error:
            raise BadInput(str(error)) from None


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "-C",
    "project",
    type=click.Path(path_type=Path),
    metavar="PROJECT",
    help="The project's folder. By default NBP_PROJECT, or the nearest that holds workflows/.",
)
@click.version_option(package_name="notebook-platform")
def main(project: Path | None) -> None:
    """Run notebooks as production workflows."""
    spare_lasting_objects()
    click.get_current_context().call_on_close(partial(local_via.reset, local_via.set("cli")))
