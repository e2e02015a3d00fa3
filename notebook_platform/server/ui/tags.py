"""Decides which of the tags that a launch gives its run may stay."""

import re
from collections.abc import Iterator, Mapping
from enum import Enum, auto
from typing import Any

from notebook_platform.orchestration.state import tags
from notebook_platform.orchestration.state.scratch_runs import SCRATCH

_CHOICES = (tags.VERSION, tags.AFRESH, tags.CURRENT_PACKAGES, SCRATCH)
_FACTS = re.compile(
    r"nbp/.*|\.dagster/.*|user|dagster/(schedule_name|sensor_name|tick|run_key|image|"
    r"(parent_|root_)?backfill(_id)?|(parent|root)_run_id|auto_materialize|auto_observe|"
    r"automation_condition|retry_number|auto_retry_run_id|will_retry|code_location)",
    re.DOTALL,
)
_LAUNCHERS = re.compile(r"(dagster-[\w-]+|ecs|docker)/.*", re.DOTALL)


class Kind(Enum):
    FREE = auto()
    FACT = auto()
    """The platform or Dagster sets it. The UI copies these from old runs, so they go quietly."""
    HIDDEN = auto()
    """It is one of ours that the web UI never shows or sends."""
    LAUNCHER = auto()
    """It can give a run another image, command or service account."""


def kind_of(key: str) -> Kind:
    if key.startswith(".dagster/nbp_"):
        return Kind.HIDDEN
    if key not in _CHOICES and _FACTS.fullmatch(key):
        return Kind.FACT
    return Kind.LAUNCHER if _LAUNCHERS.fullmatch(key) else Kind.FREE


def tag_lists(arguments: Any) -> Iterator[list[Any]]:
    """Yields each list of tags in a mutation's arguments."""
    if isinstance(arguments, Mapping):
        for key, value in arguments.items():
            if key in ("tags", "extraTags"):
                yield value or []
            elif key != "runConfigData":
                yield from tag_lists(value)
    elif isinstance(arguments, list):
        for item in arguments:
            yield from tag_lists(item)
