"""Adapts dagstermill's notebook IO manager to one unchanging file for each attempt."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import dagster as dg

from notebook_platform.base.errors import NbpError
from notebook_platform.execution.dagstermill_classes import LocalOutputNotebookIOManager
from notebook_platform.orchestration.state.history import NOTEBOOK_FILE_LABEL
from notebook_platform.orchestration.state.materializations import materializations
from notebook_platform.orchestration.state.ownership import is_own
from notebook_platform.registry.project import Project


class NotebookIOManager(LocalOutputNotebookIOManager):
    """Keeps a notebook in its attempt's folder. dagstermill has every run overwrite one file."""

    def __init__(self, project: Project) -> None:
        super().__init__(str(project.runs))
        self._project = project
        # The attempt has saved these very bytes. Truncating the file would break a reader.
        self.write_mode = "r+b"

    def handle_output(self, context: dg.OutputContext, obj: bytes) -> None:
        super().handle_output(context, obj)
        # dagstermill labels the file "Executed notebook", which would replace the link to it.
        (file,) = context.consume_logged_metadata().values()
        context.add_output_metadata({NOTEBOOK_FILE_LABEL: file})

    def _get_path(self, context: dg.OutputContext) -> str:
        return next(_notebook_paths(context.output_metadata or {}))

    def load_input(self, context: dg.InputContext) -> Any:
        """Returns the notebook's bytes or, for several windows, a dictionary of them by key."""
        keys = context.asset_partition_keys if context.has_asset_partitions else [None]
        notebooks = {key: self._load(context, key) for key in keys}
        return notebooks[keys[0]] if len(keys) == 1 else notebooks

    def _load(self, context: dg.InputContext, partition: str | None) -> bytes:
        # The upstream output has a real run only if this run, or one it repeats, holds the task.
        source = None
        with suppress(dg.DagsterInvariantViolationError):
            assert context.upstream_output
            source = context.instance.get_run_by_id(context.upstream_output.run_id)
        for record in materializations(context.instance, context.asset_key, partition):
            run = source or context.instance.get_run_by_id(record.run_id)
            if run and run.run_id == record.run_id and is_own(self._project, run):
                assert record.asset_materialization
                for path in _notebook_paths(record.asset_materialization.metadata):
                    with suppress(FileNotFoundError):
                        return self._project.relocated(path).read_bytes()
                break
        window = f" for the window {partition}" if partition else ""
        raise NbpError(
            f"{context.asset_key.to_user_string()} has no executed notebook{window}: the task has "
            "not succeeded, or its run was cleaned up. Run the task first."
        )


def _notebook_paths(metadata: Mapping[str, Any]) -> Iterator[str]:
    for value in metadata.values():
        if isinstance(value, dg.NotebookMetadataValue) and value.path:
            yield value.path
