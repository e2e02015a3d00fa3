"""Prepares a past attempt again, by the code that prepared it, on a throwaway layer."""

import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

import dagster as dg

from notebook_platform.base.atomic import discard
from notebook_platform.compute.grants import Grant, load_grant
from notebook_platform.execution.attempt import Attempt
from notebook_platform.execution.packages.inventory import UsedPython
from notebook_platform.interactive.debugging import past_code, past_tables
from notebook_platform.interactive.debugging.past_inputs import PastTables
from notebook_platform.interactive.debugging.past_records import PastAttempt, as_recorded
from notebook_platform.orchestration.context.run_config import with_parameters
from notebook_platform.orchestration.context.run_context import RunContext
from notebook_platform.orchestration.context.task_context import TaskContext
from notebook_platform.orchestration.features import dagstermill, managed_outputs
from notebook_platform.orchestration.features.same_python import python_differences
from notebook_platform.orchestration.state.provenance import PythonEnvironment
from notebook_platform.orchestration.tasks.op import upstream_results
from notebook_platform.orchestration.tasks.process import prepared_attempt
from notebook_platform.outputs import scratch
from notebook_platform.outputs.environments import ActiveEnvironment
from notebook_platform.registry.names import step_key

Say = Callable[[str], None]


@dataclass(frozen=True)
class _SessionRun(RunContext):
    """A past run, whose folder and data are a debug session's."""

    session: Path

    @property
    def folder(self) -> Path:
        return self.session / "run"

    @cached_property
    def environment(self) -> ActiveEnvironment:
        return super().environment.as_scratch(self.session)


@contextmanager
def prepared_again(past: PastAttempt, cancel: threading.Event, say: Say) -> Iterator[Attempt]:
    """Yields the attempt, and then deletes all that it wrote. `say` is told what differs."""
    session = scratch.new_folder(past.run.project)
    try:
        context = _context(past, session, cancel, say)
        source = past_code.restore(context.run, context.task, past.record, cancel, say)
        with managed_outputs.staged(context):
            attempt = prepared_attempt(context, source, is_recorded=False)
            dagstermill.Bridge(context, attempt)
            _hold_to_record(attempt, past, context.run.environment, say)
            yield attempt
    finally:
        discard(session)


def _context(past: PastAttempt, session: Path, cancel: threading.Event, say: Say) -> TaskContext:
    record, history, workflow = past.record, past.history, past.run.workflow
    given = history.workflows[workflow.name].parameters
    facts = {field.name: getattr(past.run, field.name) for field in fields(past.run)}
    facts["parameters"] = as_recorded(with_parameters(past.run).parameters, given)
    run = _SessionRun(**facts, session=session)
    run.folder.mkdir()
    # These hold what the run's first task settled for all, such as the meaning of a bare path.
    for verdict in past.run.folder.glob(".paths-*"):
        shutil.copy(verdict, run.folder)
    # A person takes as long as they need, and the real tables have nothing to undo.
    task = past.task.model_copy(update={"timeout": None, "keep_writes": True})
    assert record.started
    return TaskContext(
        dagster=_step_without_events(past),
        run=run,
        task=task,
        attempt=record.attempt,
        started=record.started,
        folder=run.folder / "attempt",
        upstream=upstream_results(past.run, history, task, record.started),
        previous=None,
        cancel=cancel,
        grant=_grant(past, say),
        earlier_executions=max(past.result.executions - record.attempt, 0),
        iteration=record.iteration,
        item_key=record.item_key,
        references={"input": record.item} if record.iteration else {},
        tables=PastTables(run.environment, workflow.output_aliases, record, say),
    )


def _step_without_events(past: PastAttempt) -> dg.AssetExecutionContext:
    """Returns the few facts of a step that preparing it reads. The run's log is closed."""
    run = past.history.run
    step = SimpleNamespace(
        run=run,
        instance=past.history.instance,
        job_name=run.job_name,
        op_def=SimpleNamespace(name=step_key(past.run.workflow.name, past.task.name)),
        log=SimpleNamespace(info=lambda message: None, log=lambda level, message: None),
    )
    return cast(dg.AssetExecutionContext, step)


def _grant(past: PastAttempt, say: Say) -> Grant | None:
    """Returns the attempt's limits, unless they stand for something that others may hold now."""
    grant = load_grant(past.run.folder, step_key(past.run.workflow.name, past.task.name))
    if grant is None:
        return None
    spec = grant.spec
    if spec.resource.kind == "local" and not (spec.executors or spec.gpu):
        return grant
    say(
        f'The attempt ran on compute "{spec.resource_name}" ({spec.in_words()}). This session '
        "runs on this machine, with no share of any quota."
    )
    return None


def _hold_to_record(
    attempt: Attempt, past: PastAttempt, environment: ActiveEnvironment, say: Say
) -> None:
    record, spark_settings = past.record, attempt.handlers["spark_settings"]
    attempt.parameters = as_recorded(attempt.parameters, record.parameters)
    attempt.arguments = tuple(record.arguments)
    attempt.pinned = tuple(record.resolved)
    attempt.base_python = Path(past.python.executable) if past.python else None
    attempt.on_cell = lambda number, total: None
    attempt.on_python = lambda used: _compare_python(used, attempt, past, say)
    is_rewound = False

    def rewound_settings() -> Any:
        nonlocal is_rewound
        settings = spark_settings()
        if not is_rewound:
            is_rewound = True
            for difference in past_tables.rewind(environment, record, settings["mark"]):
                say(difference)
        return settings

    attempt.handlers["spark_settings"] = rewound_settings


def _compare_python(used: UsedPython, attempt: Attempt, past: PastAttempt, say: Say) -> list[str]:
    if used.folder == attempt.folder and (then := past.python):
        for difference in python_differences(then, PythonEnvironment.of(used.venv), "the attempt"):
            say(difference)
    return []
