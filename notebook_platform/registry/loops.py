"""Reads the items of a `for_each` task, and gathers its iterations' values."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

from notebook_platform.registry.models.control import MAX_ITERATIONS
from notebook_platform.registry.models.workflow import Workflow
from notebook_platform.registry.scalars import json_data
from notebook_platform.registry.values import ValueType, from_text

T = TypeVar("T")


def loop_items(inputs: Any) -> list[Any]:
    """Returns the list in a value or in its JSON text. Raises `ValueError` with the cause."""
    items = inputs
    if isinstance(inputs, str):
        try:
            items = from_text(inputs, ValueType.JSON)
        except ValueError:
            items = None
    if not isinstance(items, list):
        shown = inputs if isinstance(inputs, str) else json.dumps(inputs, default=str)
        raise ValueError(f"{shown[:80]!r} is not a JSON list")
    if len(items) > MAX_ITERATIONS:
        raise ValueError(f"the list has {len(items):,} items, and the limit is {MAX_ITERATIONS:,}")
    return [json_data(item, typed_keys=True) for item in items]


def with_aliases(workflow: Workflow, by_task: Mapping[str, T]) -> dict[str, T]:
    """Returns the mapping with each loop's entry under its alias too. Other keys are kept."""
    loops = ((task.name, task.for_each) for task in workflow.tasks if task.name in by_task)
    return {loop.alias: by_task[name] for name, loop in loops if loop and loop.alias} | {**by_task}


def gather_values(values: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """Returns a list for each key, in the items' order, with `None` where an iteration set none."""
    keys = dict.fromkeys(key for own in values for key in own)
    return {key: [own.get(key) for own in values] for key in keys}
