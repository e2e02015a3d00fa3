"""Finds the tasks that would write the same rows for every window."""

import re
from collections.abc import Iterator

from notebook_platform.registry.findings import Finding, Severity
from notebook_platform.registry.loader import workflows_mentioning
from notebook_platform.registry.models.outputs import Mode, Output
from notebook_platform.registry.models.workflow import Task, Workflow
from notebook_platform.registry.project import Project
from notebook_platform.registry.references import find_references, texts_in
from notebook_platform.registry.system_parameters import DATE_NAMES, TIME_NAMES
from notebook_platform.registry.windows import date_column_of
from notebook_platform.validation.output_code import words_in, words_read
from notebook_platform.validation.table_names import Use, use_of
from notebook_platform.validation.whole_code import WholeCode

_WINDOW_WORDS = {
    *DATE_NAMES,
    *TIME_NAMES,
    # dagstermill's context has these.
    *("partition_key", "partition_time_window"),
    # These give every parameter at once.
    *("getAll", "getCurrentBindings", "globals", "locals", "NBP_"),
}
_CLOCK = re.compile(r"current_(date|timestamp)|\bstart_(time|date)\b|\btrigger\.")


def exposed_outputs(workflow: Workflow, task: Task) -> list[Output]:
    """Returns the outputs that keep each window's rows, and have nothing to vouch for them."""
    return [
        output
        for output in task.outputs
        if workflow.window
        and output.mode is not Mode.REPLACE
        and not (output.snapshot or date_column_of(output) or task.spec.is_incremental(output))
    ]


def ignored_window(
    project: Project, workflow: Workflow, task: Task, code: WholeCode
) -> Finding | None:
    """Returns an error if the window certainly does not reach the code.

    It is a warning if the code gets its date from the run's time, which is right only on schedule.
    """
    outputs = exposed_outputs(workflow, task)
    if not outputs or not code.is_complete:
        return None
    texts = [text for _, text in task.texts()]
    texts += (block.sql for block in code.blocks if task.spec.query)
    paths = [reference.path for text in texts for reference in find_references(text)]
    words = {word for block in code.blocks for word in words_read(block)}
    words.update(path[-1] for path in paths)
    if (
        words & _WINDOW_WORDS
        or any(path[0] == "backfill" or path[2:3] in [("values",), ("output",)] for path in paths)
        or _reads_task_values(task, code)
        or _reads_window_data(project, workflow, task, code)
        or _uses_any(words, _passed_by_callers(project, workflow))
    ):
        return None
    assert workflow.window
    name, every = outputs[0].name, workflow.window.every
    bounds = "fromTime and toTime" if every == "hour" else "fromDate and toDate"
    hint = (
        f"Filter on {bounds}, or read an input with windows: current. If a whole copy for each "
        f"{every} is meant, set snapshot: true on the output. To keep only the latest "
        "copy, set mode: replace."
    )
    follows_clock = any(_CLOCK.search(".".join(path)) for path in paths)
    if follows_clock or _uses_any(words, _set_by_clock(workflow)):
        message = (
            f'"{task.name}" takes its date from the time of the run, never from its window, so it '
            f'can write "{name}" only for the {every} that closed last, and not in a backfill.'
        )
        return Finding((), "window-from-clock", message, hint, Severity.WARNING)
    message = (
        f'"{task.name}" never reads its window, so it would write the same rows to "{name}" for '
        f"every {every}."
    )
    return Finding((), "window-not-read", message, hint)


def _uses_any(words: set[str], parameters: Iterator[str]) -> bool:
    return any(words.issuperset(words_in(name)) for name in parameters)


def _reads_task_values(task: Task, code: WholeCode) -> bool:
    gets = (re.search(r"taskValues\b(?!\s*\.\s*set\b)", block.source) for block in code.blocks)
    return bool(task.depends_on) and any(gets)


def _reads_window_data(project: Project, workflow: Workflow, task: Task, code: WholeCode) -> bool:
    """Returns whether the task reads an output of which it sees other rows in each window."""
    if any(one.windows != "all" for one in task.inputs):
        return True
    ancestors = workflow.ancestors(task.name)
    upstream = (output for one in workflow.tasks if one.name in ancestors for output in one.outputs)
    listed = set(map(workflow.output_key, task.input_names))
    return any(
        output.key in listed or use_of(output, code, project) is Use.TABLE
        for output in (*task.outputs, *(one for one in upstream if one.mode is Mode.REPLACE))
    )


def _passed_by_callers(project: Project, workflow: Workflow) -> Iterator[str]:
    """Yields the parameters that a calling workflow may fill from its own window."""
    for caller in workflows_mentioning(project, workflow.name):
        for task in caller.tasks:
            if task.spec.called_workflow == workflow.name:
                given = texts_in(task.parameters)
                yield from (path[0] for path, text in given if find_references(text))
                # The caller's own parameters may come from its caller.
                yield from () if caller.window else caller.parameters


def _set_by_clock(workflow: Workflow) -> Iterator[str]:
    """Yields the parameters that follow the time of the run, or its trigger."""
    sources = [(name, str(one.formula or one.default)) for name, one in workflow.parameters.items()]
    for automation in (*workflow.schedules, *workflow.triggers):
        sources += ((path[0], text) for path, text in texts_in(automation.parameters))
    if any(_CLOCK.search(text) for _, text in sources):
        yield from (name for name, text in sources if _CLOCK.search(text))
        # A formula may build on one of those.
        yield from (name for name, one in workflow.parameters.items() if one.formula)
