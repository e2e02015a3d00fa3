"""Puts an environment's `parameters` in the place of a workflow's defaults."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from notebook_platform.registry.models.parameters import Parameter, formula_in
from notebook_platform.registry.models.platform import Platform
from notebook_platform.registry.models.workflow import Workflow
from notebook_platform.registry.references import find_references, texts_in
from notebook_platform.registry.values import Argument, untyped_argument


def values_in(platform: Platform, environment: str | None) -> Mapping[str, Any]:
    """Returns an environment's parameters. With no name, those of the only environment."""
    environments = platform.environments
    if environment is None and len(environments) == 1:
        (environment,) = environments
    return environments[environment].parameters if environment in environments else {}


def names_anywhere(platform: Platform) -> set[str]:
    """Returns the names to which at least one environment gives a value."""
    return {name for one in platform.environments.values() for name in one.parameters}


def with_value(parameter: Parameter, value: Any) -> Parameter:
    """Returns the parameter with an environment's value as its default. Raises `ValueError`."""
    if value is None and not parameter.optional:
        raise ValueError("it has no value, and the parameter is not optional")
    formula = formula_in(value)
    update = {"default": None if formula else value, "formula": formula}
    if "type" not in parameter.model_fields_set and parameter.formula and not formula:
        # Neither a type nor a default says what the formula gave.
        try:
            update["type"] = Parameter.model_validate({"default": value}).type
        except ValidationError:
            raise ValueError("it has no type that a parameter can take") from None
    changed = parameter.model_copy(update=update)
    if changed.default is not None and not changed.has_references:
        changed.argument(value)
    return changed


def declared_in(workflow: Workflow, values: Mapping[str, Any]) -> dict[str, Parameter]:
    """Returns the workflow's parameters with those values as defaults. Raises `ValueError`."""
    found = dict(workflow.parameters)
    for name in filter(found.__contains__, values):
        try:
            found[name] = with_value(found[name], values[name])
        except ValueError as error:
            raise ValueError(f'"{name}": {error}') from None
    return found


def is_computed(value: Any) -> bool:
    """Returns whether a value is a formula or holds a reference."""
    return bool(formula_in(value)) or any(find_references(text) for _, text in texts_in(value))


def offered_arguments(workflow: Workflow, values: Mapping[str, Any]) -> dict[str, Argument]:
    """Returns the plain values that the workflow does not declare, for code that asks for them."""
    return {
        name: replace(untyped_argument(value), is_offered=True)
        for name, value in values.items()
        if name not in workflow.parameters and not is_computed(value)
    }
