"""`nbp schedule`."""

import click

from notebook_platform.cli.schedule.add import add_command, clone_command
from notebook_platform.cli.schedule.edit import (
    delete_command,
    edit_command,
    pause_command,
    resume_command,
)
from notebook_platform.cli.schedule.show import history_command, list_command, next_command


@click.group(
    "schedule",
    commands=[
        *(add_command, list_command, next_command, edit_command, clone_command),
        *(pause_command, resume_command, delete_command, history_command),
    ],
)
def schedule_command() -> None:
    """Add, list and change schedules. They run while `nbp dev` does.

    list, pause, resume, delete and history also apply to triggers.
    """
