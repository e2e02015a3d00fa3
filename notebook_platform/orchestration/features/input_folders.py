"""Gives an attempt the folders of its inputs."""

from contextlib import ExitStack

import dagster as dg

from notebook_platform.orchestration.context.task_context import TaskContext
from notebook_platform.orchestration.io_manager import (
    TASK_TABLES,
    ManagedOutputIOManager,
)
from notebook_platform.outputs.input_folders import private_folder
from notebook_platform.outputs.reader import Tables
from notebook_platform.registry.system_parameters import input_name


def provide(context: TaskContext, tables: Tables, stack: ExitStack) -> None:
    """Sets each `input_<name>` to a folder that lasts until the stack is closed."""
    run, task, variables = context.run, context.task, context.system_parameters
    for name in task.input_names:
        # Dagster would load it before the op, and from the step that writes it. But that step
        # may have failed, be another job's, or be this one.
        wanted = dg.build_input_context(asset_key=[name], definition_metadata={TASK_TABLES: tables})
        folder = ManagedOutputIOManager(run.project).load_input(wanted)
        if task.spec.has_process:
            folder = stack.enter_context(private_folder(folder))
        variables[input_name(name)] = str(folder)
