"""The spec of each task type. Its runner is listed in `orchestration/tasks/runners.py`."""

from typing import Any

from notebook_platform.registry.task_types.code import NotebookSpec, RaySpec, ScriptSpec
from notebook_platform.registry.task_types.condition import ConditionSpec
from notebook_platform.registry.task_types.ingest import IngestSpec
from notebook_platform.registry.task_types.spec import TaskSpec
from notebook_platform.registry.task_types.sql import SqlSpec
from notebook_platform.registry.task_types.wheel import WheelSpec
from notebook_platform.registry.task_types.workflow import WorkflowSpec

TASK_TYPES: tuple[type[TaskSpec[Any]], ...] = (
    NotebookSpec,
    ScriptSpec,
    SqlSpec,
    IngestSpec,
    RaySpec,
    WheelSpec,
    ConditionSpec,
    WorkflowSpec,
)
