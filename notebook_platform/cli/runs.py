"""`nbp runs`, `nbp logs` and `nbp cancel`."""

import re
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from notebook_platform.base.errors import NbpError, suggest
from notebook_platform.cli.results import SHORT_ID, as_document, elapsed, print_ending, print_tasks
from notebook_platform.cli.shared import (
    current_project,
    json_option,
    print_json,
    print_table,
    styled_state,
)

if TYPE_CHECKING:
    import dagster as dg

    from notebook_platform.registry.project import Project


@contextmanager
def _opened() -> Iterator[tuple["Project", "dg.DagsterInstance"]]:
    project = current_project()
    from notebook_platform.orchestration.state.instance import open_instance

    with open_instance(project) as instance:
        yield project, instance


@click.command()
@click.argument("words", nargs=-1, metavar="[WORKFLOW | show RUN]")
@click.option("--limit", type=click.IntRange(min=1), default=20, help="How many runs to list.")
@json_option
def runs_command(words: tuple[str, ...], limit: int, as_json: bool) -> None:
    """List the latest runs, or show one. A unique prefix of a run's id will do."""
    if len(words) == 2 and words[0] == "show":
        _show(words[1], as_json)
    elif len(words) <= 1:
        _list(words[0] if words else None, limit, as_json)
    else:
        raise click.UsageError("Give a workflow's name, or `show` and a run's id.")


def _list(workflow: str | None, limit: int, as_json: bool) -> None:
    from notebook_platform.orchestration.runs.lookup import recent_runs
    from notebook_platform.registry.loader import workflow_file

    with _opened() as (project, instance):
        results = recent_runs(project, instance, workflow, limit)
    if workflow == "show" and not results:
        raise click.UsageError("`nbp runs show` takes a run's id.")
    if workflow and not results:
        # A mistyped name is an error, but a deleted workflow's history is not.
        workflow_file(project, workflow)
    if as_json:
        print_json([result.model_dump(exclude={"tasks"}) for result in results])
    elif not results:
        click.echo("There is no run yet.")
    else:
        rows = (
            (
                result.run_id[:SHORT_ID],
                result.workflow,
                styled_state(result.state),
                f"{result.created:%Y-%m-%d %H:%M:%S}",
                elapsed(result.started, result.ended),
                result.window,
                result.repairs and f"repairs {result.repairs[:SHORT_ID]}",
            )
            for result in results
        )
        window = "WINDOW" if any(result.window for result in results) else ""
        print_table(("RUN", "WORKFLOW", "STATE", "CREATED (UTC)", "TIME", window, ""), rows)


def _show(run: str, as_json: bool) -> None:
    from notebook_platform.orchestration.runs.lookup import find_run
    from notebook_platform.orchestration.state.history import run_result

    with _opened() as (project, instance):
        result = run_result(instance, find_run(project, instance, run))
    if as_json:
        print_json(as_document(result))
        return
    facts = {("PARAMETER", "VALUE"): result.parameters, ("GIT", "COMMIT"): result.commits}
    for columns, rows in facts.items():
        if rows:
            print_table(columns, rows.items())
            click.echo()
    print_tasks(result)
    print_ending(result)


@click.command()
@click.argument("run")
@click.argument("task", required=False)
@json_option
def logs_command(run: str, task: str | None, as_json: bool) -> None:
    """Print what a run's tasks, or one of them, printed in each attempt."""
    from notebook_platform.execution.attempt import LOG_FILE
    from notebook_platform.orchestration.runs.lookup import find_run
    from notebook_platform.orchestration.state.history import run_result

    with _opened() as (project, instance):
        result = run_result(instance, find_run(project, instance, run))
    if task is not None and task not in result.tasks:
        raise NbpError(f'The run has no task "{task}". {suggest(task, result.tasks)}')
    logs: list[tuple[str, str, Path]] = []
    for name, ended in result.tasks.items():
        if task in (None, name) and ended.run_id:
            folder = project.task_folder(ended.run_id, *result.split(name))
            for file in sorted(folder.rglob(LOG_FILE), key=_in_number_order):
                logs.append((name, str(file.parent.relative_to(folder)), file))
    if as_json:
        print_json(
            [
                {
                    "task": name,
                    "attempt": attempt,
                    "file": file,
                    "text": file.read_text("utf-8", "replace"),
                }
                for name, attempt, file in logs
            ]
        )
        return
    for name, attempt, file in logs:
        if task is None or len(logs) > 1:
            click.secho(f"==> {name}, {attempt.replace('-', ' ')} <==", bold=True)
        with file.open("rb") as text:
            shutil.copyfileobj(text, sys.stdout.buffer)
        sys.stdout.buffer.flush()
    for name, ended in result.tasks.items():
        if task in (None, name) and ended.error_code and (task or ended.state.is_failure):
            click.echo(f"{name}: {ended.state} ({ended.error_code}): {ended.message}")


def _in_number_order(path: Path) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(9), str(path))


@click.command()
@click.argument("run")
@json_option
def cancel_command(run: str, as_json: bool) -> None:
    """Stop a run, and wait until its tasks' processes are gone."""
    from notebook_platform.orchestration.runs.lookup import cancel_run, find_run

    with _opened() as (project, instance):
        result = cancel_run(project, instance, find_run(project, instance, run))
    if as_json:
        print_json(as_document(result))
    else:
        click.echo(f"Run {result.run_id[:SHORT_ID]} of {result.workflow}: {result.state}.")
