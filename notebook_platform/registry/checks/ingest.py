"""Checks that an ingestion has its connection, and an output that suits it."""

from collections.abc import Iterator

from notebook_platform.base.errors import suggest
from notebook_platform.registry.environment_secrets import all_connections
from notebook_platform.registry.findings import Finding, KeyPath
from notebook_platform.registry.models.ingest import Ingest
from notebook_platform.registry.models.outputs import Mode
from notebook_platform.registry.models.platform import Platform
from notebook_platform.registry.models.workflow import Task, Workflow
from notebook_platform.registry.project import Project
from notebook_platform.registry.references import find_references
from notebook_platform.registry.task_types.ingest import IngestSpec


def check(workflow: Workflow, project: Project) -> Iterator[Finding]:
    for index, task in enumerate(workflow.tasks):
        if settings := IngestSpec.of(task):
            path = ("tasks", index)
            yield from _check_output(workflow, task, settings, path)
            yield from _check_connection(settings, project.platform, (*path, "ingest"))


def _check_output(
    workflow: Workflow, task: Task, settings: Ingest, path: KeyPath
) -> Iterator[Finding]:
    if len(task.outputs) != 1:
        message = f'"{task.name}" copies its source into one output, and has {len(task.outputs)}.'
        place = (*path, "outputs" if task.outputs else "ingest")
        yield Finding(place, "bad-value", message, "Write outputs: [Orders].", at_key=True)
        return
    output, place = task.outputs[0], (*path, "outputs", 0)
    if not output.table:
        message = "An ingestion's output is always a table."
        yield Finding((*place, "table"), "misplaced-key", message, "Remove it.", at_key=True)
    if settings.cursor and not task.spec.is_incremental(output):
        message = (
            f"With a cursor a run takes only new rows, so {output.mode} would lose the others."
        )
        hint = "Use append or merge, or remove cursor: to take a whole copy each time."
        yield Finding((*place, "mode"), "cursor-with-replace", message, hint)
    if settings.key_columns and output.mode is Mode.MERGE:
        message = "A merge's rows are identified by the output's own key."
        yield Finding((*path, "ingest", "key"), "misplaced-key", message, "Remove it.", at_key=True)
    if task.spec.is_incremental(output):
        message = f'"{output.name}" grows by what is new in its source, and has no windows.'
        for key in ("snapshot", "date_column"):
            if getattr(output, key):
                yield Finding((*place, key), "misplaced-key", message, "Remove it.", at_key=True)
        for index, reader in enumerate(workflow.tasks):
            for at, one in enumerate(reader.inputs):
                if one.windows != "all" and workflow.output_key(one.name) == output.key:
                    inner = ("tasks", index, "inputs", at, "windows")
                    yield Finding(
                        inner, "input-windows", message, "Remove windows:, and filter it."
                    )


def _check_connection(settings: Ingest, platform: Platform, path: KeyPath) -> Iterator[Finding]:
    known = dict(all_connections(platform))
    name = settings.connection
    if name and name not in known and not find_references(name):
        message = f'The connection "{name}" is not in platform.yaml.'
        hint = f"Add it there, as connections: {{{name}: {{url: {{env: DATABASE_URL}}}}}}."
        hint = suggest(name, known) if known else hint
        yield Finding((*path, "connection"), "unknown-connection", message, hint)
