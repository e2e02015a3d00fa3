"""The `compute` key of a workflow's run config."""

from functools import cache
from typing import Any

import dagster as dg

from notebook_platform.registry.models.compute import PROPERTY_LIST, Compute, Mode, Size
from notebook_platform.registry.models.platform import Platform
from notebook_platform.registry.models.workflow import Workflow


def compute_field(workflow: Workflow, platform: Platform) -> dg.Field:
    """It has no defaults, which would outrank later edits of the workflow."""
    return _compute_field(tuple(platform.compute))


@cache
def _compute_field(resources: tuple[str, ...]) -> dg.Field:
    def choice(name: str, values: Any) -> dg.Enum:
        return dg.Enum(name, [dg.EnumValue(str(value)) for value in values])

    size = choice("ComputeSize", Size)
    types: dict[str, Any] = {
        "resource": str,
        "mode": choice("ComputeMode", Mode),
        "size": size,
        "gpu": float,
        "executor_size": size,
        "executor_gpu": float,
        "executors": int,
        "min_executors": int,
        "max_executors": int,
        PROPERTY_LIST: [{"PropertyKey": str, "PropertyValue": str}],
    }
    described = {
        field.alias or name: field.description for name, field in Compute.model_fields.items()
    }
    # Not an enum: Dagster caches types by name, and one process can hold several projects.
    described["resource"] = f"One of: {', '.join(resources) or 'none are in platform.yaml'}."
    keys = {
        key: dg.Field(kind, is_required=False, description=described[key])
        for key, kind in types.items()
    }
    tasks = dg.Field(
        dg.Map(str, dg.Shape(keys), key_label_name="task"),
        is_required=False,
        description="Changes for single tasks, which outrank the keys beside this one.",
    )
    return dg.Field(
        dg.Shape({**keys, "tasks": tasks}),
        is_required=False,
        description="Changes to the compute of every task, for this launch.",
    )
