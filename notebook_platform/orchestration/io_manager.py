"""The Dagster IO manager of managed outputs."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any, get_origin

import dagster as dg

from notebook_platform.base.errors import ErrorCode, NbpError, TaskError, suggest
from notebook_platform.dagster_compat.runs import run_config_of
from notebook_platform.execution.secrets import without_secrets
from notebook_platform.outputs.catalog import Catalog
from notebook_platform.outputs.environments import ActiveEnvironment, find_environment
from notebook_platform.outputs.errors import shortened
from notebook_platform.outputs.input_folders import lasting_folder
from notebook_platform.outputs.input_versions import version_of
from notebook_platform.outputs.manifest import Version, Write
from notebook_platform.outputs.publisher import Draft
from notebook_platform.outputs.reader import Tables, empty_folder, table_of
from notebook_platform.registry.loader import workflows_mentioning
from notebook_platform.registry.names import SETTINGS_SUFFIX
from notebook_platform.registry.project import Project, find_project

IO_MANAGER_KEY = "managed_outputs"
TASK_TABLES = "nbp/tables"
"""The key of an input's metadata that holds the `Tables` of the task that reads it."""
_CELL_WIDTH = 100
# Dagster takes these keys for its own wherever it stores them.
_MARKERS = {"__class__", "__enum__", "__set__", "__frozenset__", "__mapping_items__"}


class ManagedOutputIOManager(dg.IOManager):
    """Publishes the outputs that a task staged, and loads them for tasks and other assets.

    An input annotated `Path` or `str` gets a folder, `pyarrow.Table` a table, and any other a
    pandas DataFrame. `environment` is the one to load from; by default, that of the run's
    tasks, or else the project's default.
    """

    def __init__(self, project: Project | Path | str, environment: str | None = None) -> None:
        self.project = project if isinstance(project, Project) else find_project(Path(project))
        self.environment = environment

    def handle_output(self, context: dg.OutputContext, obj: Any) -> None:
        if not isinstance(obj, Draft):
            raise NbpError(
                f"{context.step_key} cannot store a {type(obj).__name__} as a managed output. "
                "Only a workflow's task can write one: give this asset another IO manager."
            )
        metadata = version_metadata(obj.catalog, obj.commit()) | _write_metadata(obj)
        context.add_output_metadata(metadata)

    def load_input(self, context: dg.InputContext) -> Any:
        name = context.asset_key.path[-1]
        if tables := (context.definition_metadata or {}).get(TASK_TABLES):
            return _task_input(tables, name)
        environment = find_environment(self.project, self.environment or _environment(context))
        catalog = Tables(environment).nearest(name.lower())
        snapshot = catalog.current(name)
        if snapshot is None:
            raise NbpError(
                f'The output "{name}" has not been published in the environment '
                f"{_places(environment)}. Run the task that writes it first."
            )
        if notice := version_of(catalog, snapshot).notice(name, environment.name):
            # Outside a run, as in `load_asset_value`, the context has no log.
            dg.get_dagster_logger().info(notice)
        table = table_of(catalog, snapshot.version, _wanted(context, name, snapshot.writes))
        wanted = context.dagster_type.typing_type
        wanted = get_origin(wanted) or wanted
        if wanted in (Path, str):
            return wanted(lasting_folder(table.folder))
        from notebook_platform.outputs.pandas_metadata import to_pandas

        rows = table.to_arrow()
        return rows if wanted is type(rows) else to_pandas(rows)


def _task_input(tables: Tables, name: str) -> Path:
    """Returns the folder of the version that a task sees."""
    if table := tables.get(name):
        return table.folder
    if tables.aliases.get(name.lower(), name.lower()) in tables.own:
        # A task that builds on its own last result has to start from nothing.
        return empty_folder(tables.catalog, name)
    environment = tables.catalog.environment
    writers = writers_of(environment.project, name)
    remedy = f'Run "{writers[0]}" there first.' if writers else suggest(name, tables.names())
    raise TaskError(
        ErrorCode.INPUT_NOT_FOUND,
        f'The input "{name}" has not been published in the environment {_places(environment)}. '
        + remedy,
    )


def _places(environment: ActiveEnvironment) -> str:
    """Names an environment and those that it reads from."""
    further = environment.reads_from
    return f'"{environment.name}"' + (f", nor in {_places(further)}" if further else "")


def writers_of(project: Project, name: str) -> list[str]:
    """Returns the names of the workflows that declare an output."""
    return [
        workflow.name
        for workflow in workflows_mentioning(project, name)
        if any(output.key == name.lower() for task in workflow.tasks for output in task.outputs)
    ]


def _environment(context: dg.InputContext) -> str | None:
    resources = run_config_of(context).get("resources") or {}
    settings = (one or {} for key, one in resources.items() if key.endswith(SETTINGS_SUFFIX))
    named = sorted(filter(None, {(one.get("config") or {}).get("environment") for one in settings}))
    if len(named) > 1:
        raise NbpError(
            f"The run names the environments {', '.join(named)}, so it is unclear whose data "
            f"{context.asset_key.to_user_string()} means. Give all its workflows the same one."
        )
    return next(iter(named), None)


def _wanted(context: dg.InputContext, name: str, writes: Sequence[Write]) -> Sequence[Write]:
    """Returns the writes of the windows that map to an asset's partition, or else all of them."""
    if not (context.has_partition_key and context.has_asset_partitions):
        return writes
    keys = set(context.asset_partition_keys)
    found = [write for write in writes if write.window and write.window.key in keys]
    if missing := sorted(keys - {write.window.key for write in found if write.window}):
        raise NbpError(
            f'The output "{name}" holds no data for the window {missing[0]}. Run it for that date.'
        )
    return found


def report_rollback(instance: dg.DagsterInstance, catalog: Catalog, version: Version) -> None:
    """Records a materialization for the version that a rollback published."""
    instance.report_runless_asset_event(
        dg.AssetMaterialization(
            dg.AssetKey(version.name.lower()),
            description=f"Rolled back to version {version.restores}.",
            metadata=version_metadata(catalog, version),
        )
    )


def version_metadata(catalog: Catalog, version: Version) -> dict[str, Any]:
    metadata: dict[str, Any] = {
        "version": version.number,
        "environment": catalog.environment.name,
        "action": str(version.action),
        "files": version.file_count,
        "size_bytes": version.size,
        "dagster/table_name": f"{catalog.environment.database}.{version.name.lower()}",
    }
    if version.set_aside:
        metadata["set aside"] = "The output holds a later window, and stays as it was."
    if version.rows is not None:
        metadata["dagster/row_count"] = version.rows
    if version.columns:
        columns = [dg.TableColumn(name, kind) for name, kind in version.columns.items()]
        metadata["dagster/column_schema"] = dg.TableSchema(columns)
    return metadata


def _write_metadata(draft: Draft) -> dict[str, Any]:
    write = draft.write
    metadata: dict[str, Any] = {"path": dg.MetadataValue.path(draft.address)}
    if write.rows is not None:
        metadata["dagster/partition_row_count" if write.window else "rows_written"] = write.rows
    if write.problem:
        metadata["not a table"] = write.problem
    return metadata | {"preview": _preview(draft)}


def _preview(draft: Draft) -> dg.MetadataValue[Any]:
    columns, rows = draft.columns, draft.preview
    if not rows or not _MARKERS.isdisjoint(columns):
        sizes = ((name, str(size)) for name, size in islice(draft.write.files.items(), 20))
        columns, rows = {"file": "VARCHAR", "bytes": "BIGINT"}, list(sizes)
    masked = without_secrets(draft.catalog.environment.project, rows)
    shown = [[cell and shortened(cell, _CELL_WIDTH) for cell in row] for row in masked]
    return dg.MetadataValue.table(
        [dg.TableRecord(dict(zip(columns, row, strict=True))) for row in shown],
        dg.TableSchema([dg.TableColumn(name, kind) for name, kind in columns.items()]),
    )
