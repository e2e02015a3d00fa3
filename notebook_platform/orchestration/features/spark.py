"""Gives a notebook or a script its Spark session."""

from functools import cache
from typing import Any

from notebook_platform.execution.attempt import Attempt
from notebook_platform.orchestration.context import references
from notebook_platform.orchestration.context.task_context import TaskContext
from notebook_platform.orchestration.features import compute, managed_outputs, table_writes
from notebook_platform.orchestration.features.recorder import recorder_of
from notebook_platform.orchestration.state.identity import former_roots
from notebook_platform.outputs.spark_host import SparkHost, make_archive
from notebook_platform.runtime.integrations.spark.writes import MARK_KEY, MARK_PREFIX


def prepare(context: TaskContext, attempt: Attempt) -> None:
    """Adds the Spark extension, which reads no setting or secret until the task uses Spark."""
    run, task = context.run, context.task

    @cache
    def host() -> SparkHost:
        return SparkHost(managed_outputs.tables_of(context))

    def settings() -> dict[str, Any]:
        conf = {key: references.render(context, text) for key, text in task.spark.items()}
        name = f"{run.workflow.name}/{task.name} ({run.run_id[:8]})"
        common = host().settings(name, conf, compute.spark_conf(context))
        iteration = f", iteration {context.iteration}" if context.iteration else ""
        mark = f"{MARK_PREFIX}{name}{iteration}, attempt {context.attempt}"
        return {
            **common,
            "conf": {MARK_KEY: mark, **common["conf"]},
            "executors": compute.awaited_executors(context),
            "mark": mark,
            "moves": dict.fromkeys(former_roots(run.project), str(run.project.root)),
            "journal": None if task.keep_writes else str(table_writes.journal_of(context)),
        }

    def note_table(kind: str, name: str) -> None:
        (attempt.tables_read if kind == "read" else attempt.tables_written).add(name)

    def output_names() -> list[str]:
        # Those of this workflow count before they are first published, so no table takes the name.
        declared = (output.key for one in run.workflow.tasks for output in one.outputs)
        return sorted({*host().tables.names(), *declared})

    def output(name: str, convert: Any) -> Any:
        found = host().output(name, convert)
        recorder_of(context).save()
        return found

    def missing_executors(registered: int) -> None:
        raise compute.missing_executors(context, registered)

    attempt.extensions[table_writes.EXTENSION] = None
    attempt.handlers.update(
        spark_settings=settings,
        spark_archive=make_archive,
        spark_table=note_table,
        spark_table_version=recorder_of(context).note_table,
        spark_output_names=output_names,
        spark_output=output,
        spark_missing_executors=missing_executors,
    )
