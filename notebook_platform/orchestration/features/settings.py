"""The resource that holds a workflow's run config, and its schema for the Launchpad."""

from functools import cache
from typing import Any

import dagster as dg

from notebook_platform.orchestration.compute_resource import allocator_of
from notebook_platform.orchestration.context.run_config import (
    CONFIG_TYPES,
    LoadedWorkflow,
    launchpad_default,
)
from notebook_platform.outputs.environments import default_environment
from notebook_platform.registry.models.compute import PROPERTY_LIST, Compute, Mode, Size
from notebook_platform.registry.models.parameters import Parameter, formula_in
from notebook_platform.registry.models.platform import Platform
from notebook_platform.registry.scalars import json_data
from notebook_platform.registry.stored_values import TEXT
from notebook_platform.registry.values import to_text


class Settings(dg.ResourceDefinition):
    """Carries a workflow's run config, and gives its ops their `ComputeAllocator`.

    The executor finds a job's workflows by these resources.
    """

    def __init__(self, loaded: LoadedWorkflow) -> None:
        self.loaded = loaded
        super().__init__(
            resource_fn=lambda context: allocator_of(loaded.project, context.resource_config),
            config_schema=dg.Permissive() if loaded.error else _schema(loaded),
            description=f"The parameters and compute of {loaded.workflow.name}.",
        )


def _schema(loaded: LoadedWorkflow) -> dg.Shape:
    workflow, platform = loaded.workflow, loaded.project.platform
    parameters = {name: _field(name, one, platform) for name, one in workflow.parameters.items()}
    fields = {
        "parameters": dg.Field(dg.Shape(parameters)) if parameters else None,
        "notebook_parameters": dg.Field(
            dg.Permissive(),
            is_required=False,
            description="Parameters that only the notebooks declare, by name.",
        ),
        "environment": _environment_field(platform),
        "scratch": dg.Field(
            bool,
            is_required=False,
            description="Read the real data, and publish, trigger and alert nothing.",
        ),
        "compute": _compute_field(tuple(platform.compute)),
    }
    if loaded.is_published:
        fields["parameters"] = dg.Field(dg.Permissive(), is_required=False)
    return dg.Shape({key: field for key, field in fields.items() if field is not None})


def _field(name: str, parameter: Parameter, platform: Platform) -> dg.Field:
    kind: Any = CONFIG_TYPES.get(parameter.type, str)
    if parameter.takes_fractions:
        kind = dg.ScalarUnion(float, {TEXT: str})
    if parameter.optional:
        kind = dg.Noneable(kind)
    notes = [parameter.description or "", f"Type: {parameter.type}."]
    own = {
        environment: one.parameters[name]
        for environment, one in platform.environments.items()
        if name in one.parameters
    }
    default = parameter.fixed_default
    # The Launchpad sends a default back as a value, which would outrank the environment's.
    if not own and (offered := launchpad_default(parameter)) is not None:
        return dg.Field(kind, default_value=offered, description=" ".join(notes).strip())
    for environment, value in own.items():
        notes.append(f"In {environment}: {formula_in(value) or to_text(json_data(value))}.")
    if not parameter.is_required:
        shown = default.text if default else parameter.formula or parameter.default
        notes.append(f"{'Otherwise' if own else 'By default'} {shown}")
    # A schedule's formula can stand in for a required value, so that check waits for the launch.
    return dg.Field(kind, is_required=False, description=" ".join(notes).strip())


def _environment_field(platform: Platform) -> dg.Field | None:
    if not platform.environments:
        return None
    description = f"Whose data the run reads and writes: {', '.join(platform.environments)}."
    if default := default_environment(platform):
        return dg.Field(str, default_value=default, description=description)
    return dg.Field(str, description=description)


@cache
def _compute_field(resources: tuple[str, ...]) -> dg.Field:
    """Returns the `compute` key. It has no defaults, which would outrank later edits."""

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
