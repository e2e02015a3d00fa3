"""Runs an `ingest` task."""

import os
import pickle
from base64 import b64encode
from collections.abc import Iterator
from dataclasses import replace
from datetime import date, datetime
from functools import partial
from pathlib import Path

from notebook_platform import ingest
from notebook_platform.base.atomic import discard
from notebook_platform.base.errors import ErrorCode, TaskError
from notebook_platform.base.text import counted
from notebook_platform.execution.attempt import Attempt, Outcome
from notebook_platform.execution.secrets import Secrets
from notebook_platform.ingest.binding import bound
from notebook_platform.ingest.file_listing import WatchedPath
from notebook_platform.ingest.job import Job
from notebook_platform.orchestration.context import references
from notebook_platform.orchestration.context.task_context import TaskContext
from notebook_platform.orchestration.features import managed_outputs
from notebook_platform.orchestration.tasks.process import prepared_attempt, run_prepared
from notebook_platform.orchestration.tasks.runner import TaskRunner
from notebook_platform.registry import windows
from notebook_platform.registry.environment_secrets import secret_sources
from notebook_platform.registry.references import find_references
from notebook_platform.registry.system_parameters import DATE_NAMES, TIME_NAMES
from notebook_platform.registry.task_types.ingest import IngestSpec
from notebook_platform.registry.values import Argument

_PROGRAM = Path(ingest.__file__).with_name("program.py")


class IngestRunner(TaskRunner):
    asset_kind = "ingest"

    def run(self, context: TaskContext) -> Outcome:
        attempt = prepared_attempt(context)
        attempt.program, attempt.extensions = _PROGRAM, {}
        job = _job(context, attempt)
        attempt.handlers["ingest_job"] = lambda: b64encode(pickle.dumps(job)).decode()
        try:
            outcome = run_prepared(context, attempt)
        finally:
            discard(job.scratch)
        if outcome.error_code is None:
            outcome.message = _summary(outcome.values, is_incremental=job.state is not None)
        elif outcome.error_code is ErrorCode.NOTEBOOK_ERROR:
            outcome.error_code = ErrorCode.INGEST_ERROR
        return outcome

    def expected_values(self, context: TaskContext) -> set[str]:
        return {"rows", "files"} if IngestSpec.of(context.task).files else {"rows"}


def _job(context: TaskContext, attempt: Attempt) -> Job:
    run, task, settings = context.run, context.task, IngestSpec.of(context.task)
    output, state = task.outputs[0], None
    is_incremental = task.spec.is_incremental(output)
    if is_incremental and not run.is_afresh:
        catalog = managed_outputs.tables_of(context).catalog
        state = (current := catalog.current(output.name)) and catalog.with_schema(current)
    location, scratch = Path(context.system_parameters["location"]), context.folder / "spill"
    job = Job(settings, output, run.environment, location, scratch, state)
    # It opens buckets as the step would. They are not the task's, which installers also get.
    withheld = (one.env for one in secret_sources(run.project.platform))
    job.variables.update(
        (name, os.environ[name]) for name in withheld if name and name in os.environ
    )
    if settings.files:
        arrivals = references.run_scope(run)["job"]["trigger"].get("file_arrival", {})
        paths = tuple(path for text in settings.files for path in _paths(context, text))
        return replace(job, paths=paths, arrivals=arrivals if is_incremental else {})
    names = {key: text for key in ("connection", "table") if (text := getattr(settings, key))}
    rendered = {key: references.render(context, text) for key, text in names.items()}
    url = Secrets(attempt).connection(rendered["connection"])
    values, clauses = _system_values(context) | references.arguments_of(context), {}
    for key in ("query", "where"):
        if sql := getattr(settings, key):
            backend = url.partition(":")[0].partition("+")[0]
            try:
                clauses[key] = bound(
                    sql, key, backend, values, partial(references.resolve, context)
                )
            except TaskError as error:
                raise TaskError(error.code, f"In {key}:, {error}") from None
    return replace(
        job,
        settings=settings.model_copy(update=rendered),
        url=url,
        query=clauses.get("query"),
        where=clauses.get("where"),
        zone=windows.zone_of(run.workflow).key if run.workflow.window else "UTC",
        has_one_source=not any(map(find_references, names.values())),
    )


def _system_values(context: TaskContext) -> dict[str, Argument]:
    kinds = dict.fromkeys(DATE_NAMES, date) | dict.fromkeys(TIME_NAMES, datetime)
    return {
        name: Argument(text, kinds[name].fromisoformat(text) if name in kinds else text)
        for name, text in context.system_parameters.items()
    }


def _paths(context: TaskContext, text: str) -> Iterator[WatchedPath]:
    """Yields a path's pattern, or each file of the list that its reference gives."""
    argument, environment = references.resolve(context, text), context.run.environment
    if isinstance(argument.value, list) and find_references(text):
        yield from (
            WatchedPath.of(str(one), environment, is_literal=True) for one in argument.value
        )
    elif argument.text.strip():
        yield WatchedPath.of(argument.text, environment)
    else:
        raise TaskError(ErrorCode.INVALID_PARAMETER, f"files: {text} is empty. Give it a path.")


def _summary(values: dict[str, int], *, is_incremental: bool) -> str:
    rows, files = values["rows"], values.get("files")
    if is_incremental and not (rows or files):
        return "nothing new"
    text = counted(rows, "new row" if is_incremental else "row")
    return text if files is None else f"{text} from {counted(files, 'file')}"
