"""Defines `nbp diff`."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import click

from notebook_platform.cli.results import duration
from notebook_platform.cli.shared import json_option, platform, print_json, print_table
from notebook_platform.service.diff.models import Change, FileDiff, RunDiff, TaskDiff
from notebook_platform.service.runs import SHORT_ID

_LINE_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
_LONGEST_VALUE = 200
_MAX_ITERATIONS = 10


@click.command()
@click.argument("runs", nargs=-1, required=True, metavar="[RUN] RUN")
@json_option
def diff_command(runs: tuple[str, ...], as_json: bool) -> None:
    """Show what differs between two runs, or between a run and the last success before it."""
    if len(runs) > 2:
        raise click.UsageError("Give two runs' ids, or one.")
    found = platform().runs.diff(*runs)
    if as_json:
        print_json(found)
        return
    columns = ("", "RUN", "WORKFLOW", "STATE", "CREATED (UTC)", "TIME")
    rows = (
        (
            *(mark, run.run_id[:SHORT_ID], run.workflow, run.state),
            *(f"{run.created:%Y-%m-%d %H:%M:%S}", _time(run.seconds)),
        )
        for mark, run in (("-", found.before), ("+", found.after))
    )
    print_table(columns, rows)
    sections = [(title, lines) for title, lines in _sections(found, "") if lines]
    for title, lines in sections:
        click.secho(f"\n{title}", bold=True)
        click.echo("\n".join(f"  {line}" for line in lines))
    if not sections:
        click.echo("\nNothing differs in their code, parameters, packages, inputs or row counts.")
    click.echo()
    print_table(("TASK", "STATE", "TIME", ""), _task_rows(found, ""))


def _sections(found: RunDiff, prefix: str) -> Iterator[tuple[str, list[str]]]:
    files = (line for file in found.workflow_files for line in _file_lines("workflow", file))
    lines = [
        *_lines("", found.settings),
        *_lines("parameter ", found.parameters),
        *_lines("commit ", found.commits),
        *files,
    ]
    yield f"The run of {prefix.rstrip('/')}" if prefix else "The run", lines
    for name, task in found.tasks.items():
        yield f"Task {prefix}{name}", list(_task_lines(task))
        if task.called:
            yield from _sections(task.called, f"{prefix}{name}/")


def _task_lines(task: TaskDiff) -> Iterator[str]:
    if task.error.before != task.error.after:
        yield from _lines("", {"error": task.error})
    for file in task.code:
        yield from _file_lines("code", file)
    yield from _lines("parameter ", task.parameters)
    yield from _lines("Python ", task.python)
    yield from _lines("package ", task.packages)
    yield from _lines("input ", task.inputs)
    yield from _lines("version of table ", task.tables)
    yield from _lines("output ", task.outputs)
    yield from _lines("", task.results)
    differing = [
        one for one in task.iterations if one.parameters or one.state.before != one.state.after
    ]
    for one in differing[:_MAX_ITERATIONS]:
        yield f"iteration {_shown(one.item)}: {_both(one.state)}"
        yield from _lines("  parameter ", one.parameters)
    if len(differing) > _MAX_ITERATIONS:
        yield f"and {len(differing) - _MAX_ITERATIONS} more iterations, which --json lists"
    yield from (click.style(line, fg="yellow") for line in task.unknown)


def _file_lines(kind: str, found: FileDiff) -> Iterator[str]:
    before, after = found.file.before, found.file.after
    if before is None or after is None:
        yield f"{kind} {before or after}: used only by the {'first' if before else 'second'} run"
        return
    name = f"{kind} {_both(found.file)}"
    if found.note:
        yield f"{name}: {found.note}"
    elif found.diff or not found.cells:
        yield name
        yield from _coloured(found.diff or "")
    for cell in found.cells:
        is_moved = cell.change == "changed" and cell.before != cell.after
        was = f" (was cell {cell.before})" * is_moved
        yield f"{name}, cell {cell.after or cell.before} {cell.change}{was}"
        yield from _coloured(cell.diff)


def _coloured(diff: str) -> Iterator[str]:
    for line in diff.split("\n") if diff else ():
        yield f"  {click.style(_printable(line), fg=_LINE_COLOURS.get(line[:1]))}"


def _lines(kind: str, changes: Mapping[str, Change[Any]]) -> Iterator[str]:
    for name, change in changes.items():
        yield f"{kind}{name}: {_shown(change.before)} -> {_shown(change.after)}"


def _shown(value: Any) -> str:
    if value is None:
        return "(none)"
    if hasattr(value, "in_words"):
        return str(value.in_words())
    is_plain = isinstance(value, str) and value and value == value.strip()
    text = _printable(value if is_plain else json.dumps(value, ensure_ascii=False, default=str))
    return text if len(text) <= _LONGEST_VALUE else f"{text[: _LONGEST_VALUE - 3]}..."


def _printable(text: str) -> str:
    """Spells out the characters that a terminal would obey or hide."""
    return "".join(one if one.isprintable() or one == "\t" else ascii(one)[1:-1] for one in text)


def _both(change: Change[Any]) -> str:
    before, after = _shown(change.before), _shown(change.after)
    return before if before == after else f"{before} -> {after}"


def _task_rows(found: RunDiff, prefix: str) -> Iterator[tuple[str, ...]]:
    for name, task in found.tasks.items():
        before, after = task.seconds.before, task.seconds.after
        took = f"{_time(before)} -> {_time(after)}" if before or after else ""
        notes = []
        # Below a second, a factor is only noise.
        if before and after and abs(after - before) >= 1 and not 0.5 < after / before < 2:
            notes.append(f"{after / before:.2g}x" if after < before else f"{after / before:.1f}x")
        if max(task.attempts.before or 0, task.attempts.after or 0) > 1:
            notes.append(f"attempts: {_both(task.attempts)}")
        yield prefix + name, _both(task.state), took, ", ".join(notes)
        if task.called:
            yield from _task_rows(task.called, f"{prefix}{name}/")


def _time(seconds: float | None) -> str:
    return "-" if seconds is None else duration(seconds)
