"""Prints a run's result."""

from datetime import datetime

import click

from notebook_platform.base.text import counted
from notebook_platform.cli.data_sources import print_data_sources
from notebook_platform.cli.shared import STATE_COLOURS, print_table, styled_state
from notebook_platform.registry.states import RunState, TaskState
from notebook_platform.service.checks import checks_in, tally, warnings_in
from notebook_platform.service.runs import SHORT_ID, Run, RunResult, TaskResult

_TRACEBACK_LINES = 30


def elapsed(started: datetime | None, ended: datetime | None) -> str:
    if started is None:
        return ""
    return duration(((ended or datetime.now(started.tzinfo)) - started).total_seconds())


def duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.1f}s"
    hours, minutes = divmod(int(seconds) // 60, 60)
    return f"{hours}h{minutes:02}m" if hours else f"{minutes}m{int(seconds) % 60:02}s"


def detail(task: TaskResult) -> str:
    """Returns one line on how a task ended."""
    values = ", ".join(f"{key}={value}" for key, value in task.values.items())
    checks = tally(one for _, one in checks_in(task.output)) if task.error_code is None else ""
    said = task.message or task.exit_value or values
    text = " ".join("; ".join(filter(None, (checks, said))).split())
    return text if len(text) <= 160 else f"{text[:157]}..."


def print_tasks(result: RunResult) -> None:
    rows = (
        (
            name,
            styled_state(task.state),
            task.attempts or "",
            elapsed(task.started, task.ended),
            detail(task),
        )
        for name, task in result.tasks.items()
    )
    print_table(("TASK", "STATE", "ATTEMPTS", "TIME", "DETAIL"), rows)


def print_used_tables(result: RunResult) -> None:
    rows = [
        (name, "\n".join(task.tables_read), "\n".join(task.tables_written))
        for name, task in result.tasks.items()
        if task.tables_read or task.tables_written
    ]
    if rows:
        click.echo()
        print_table(("TASK", "TABLES READ", "TABLES WRITTEN"), rows)


def print_records(run: Run) -> None:
    """Prints the Python, the inputs and the outputs of each task's last attempts."""
    rows = []
    for name, task in run.tasks.items():
        records = {one.item_key: one for one in task.records}.values()
        pythons = (run.pythons[one.python] for one in records if one.python in run.pythons)
        columns = (
            (f"{one.in_words()}, {counted(len(one.packages), 'package')}" for one in pythons),
            (f"{key} {read.in_words()}" for one in records for key, read in one.inputs.items()),
            (f"{key} {made.in_words()}" for one in records for key, made in one.outputs.items()),
        )
        if any(cells := ["\n".join(dict.fromkeys(column)) for column in columns]):
            rows.append((name, *cells))
    if rows:
        click.echo()
        print_table(("TASK", "PYTHON", "READ", "PUBLISHED"), rows)


def print_packages(run: Run) -> None:
    """Prints each environment's packages, under the names of the tasks that ran in it."""
    for key, python in run.pythons.items():
        users = (
            name
            for name, task in run.tasks.items()
            if any(key in (one.python, *one.called_pythons.values()) for one in task.records)
        )
        click.echo(f"\n{', '.join(users)}: Python {python.in_words()}, at {python.executable}")
        print_table(("PACKAGE", "VERSION"), python.packages.items())
    for name, task in run.tasks.items():
        if installed := {pair: None for one in task.records for pair in one.installed.items()}:
            click.echo(f"\n{name} installed while it ran:")
            print_table(("PACKAGE", "VERSION"), installed)


def _print_differences(result: RunResult) -> None:
    tasks: dict[str, list[str]] = {}
    for name, task in result.tasks.items():
        for line in task.differences if task.run_id == result.run_id else ():
            tasks.setdefault(line, []).append(name)
    for line, names in tasks.items():
        click.secho(f"\n{', '.join(names)}: {line}", fg="yellow")


def print_ending(result: RunResult) -> None:
    """Prints each warning, each failure with its cell and error, and then the run's state."""
    short = result.run_id[:SHORT_ID]
    print_data_sources(result)
    _print_differences(result)
    for name, task in result.tasks.items():
        for output, check in warnings_in(task.output):
            click.secho(f"\n{result.workflow}/{name} warns: {check.describe(output)}", fg="yellow")
    failed = {name: task for name, task in result.tasks.items() if task.state is TaskState.FAILED}
    for name, task in failed.items():
        click.echo()
        if task.traceback:
            click.echo("\n".join(task.traceback.strip().splitlines()[-_TRACEBACK_LINES:]) + "\n")
        place = "in" if (task.message or "").startswith("cell ") else "with"
        line = f"{result.workflow}/{name} failed {place} {task.message} [{task.error_code}]"
        click.secho(line.replace(" failed with ", " failed: ", 1), fg="red", bold=True)
        if task.notebook:
            click.echo(f"  Notebook: {task.notebook}")
    took = f" in {elapsed(result.started, result.ended)}" if result.started and result.ended else ""
    state = click.style(result.state, fg=STATE_COLOURS.get(result.state), bold=True)
    why = f": {result.message.rstrip('.')}" if result.message else ""
    click.echo(f"\nRun {short} of {result.workflow}: {state}{took}{why}.")
    if result.state in (RunState.FAILED, RunState.CANCELED):
        click.echo(
            f"See its output with `nbp logs {short}`, open it with `nbp debug {short}`, or rerun "
            f"the rest with `nbp repair {short}`."
        )
