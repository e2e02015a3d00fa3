"""Applies the rules of windows to what an attempt reads and writes."""

from notebook_platform.orchestration.context.task_context import TaskContext
from notebook_platform.outputs.own_output import OwnOutput
from notebook_platform.outputs.publisher import Draft
from notebook_platform.outputs.reader import Tables


def apply(context: TaskContext, tables: Tables, drafts: list[Draft]) -> None:
    for draft in drafts:
        tables.own[draft.output.key] = OwnOutput(draft).starting_point
