"""Gives an attempt the folders of its inputs."""

from contextlib import ExitStack
from pathlib import Path

import dagster as dg

from notebook_platform.execution.attempt import Attempt
from notebook_platform.orchestration.context.task_context import TaskContext
from notebook_platform.orchestration.features import compute
from notebook_platform.orchestration.io_manager import (
    TASK_TABLES,
    ManagedOutputIOManager,
)
from notebook_platform.outputs.input_folders import private_folder
from notebook_platform.outputs.manifest import new_write_id
from notebook_platform.outputs.reader import Tables
from notebook_platform.registry.system_parameters import input_name


def provide(context: TaskContext, tables: Tables, stack: ExitStack) -> None:
    """Sets each `input_<name>` to a folder that lasts until the stack is closed."""
    run, task, variables = context.run, context.task, context.system_parameters
    # A cluster's processes open the files too, and no supervisor of ours watches them.
    is_guarded = not (compute.awaited_executors(context) or compute.ray_cluster(context))
    for name in task.input_names:
        # Dagster would load it before the op, and from the step that writes it. But that step
        # may have failed, be another job's, or be this one.
        wanted = dg.build_input_context(asset_key=[name], definition_metadata={TASK_TABLES: tables})
        folder = ManagedOutputIOManager(run.project).load_input(wanted)
        if task.spec.has_process:
            in_storage = tables.catalog.storage.staging / new_write_id(run.run_id)
            private = private_folder(folder, is_guarded=is_guarded, in_storage=in_storage)
            folder = stack.enter_context(private)
        variables[input_name(name)] = str(folder)


def prepare(context: TaskContext, attempt: Attempt) -> None:
    """Has an attempt's supervisors guard the folders that `provide` made."""
    names = map(input_name, context.task.input_names)
    attempt.input_folders = tuple(Path(context.system_parameters[name]) for name in names)
