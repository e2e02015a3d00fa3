"""Records in the event log that a step has read an output from another environment."""

from collections.abc import Mapping
from typing import Any

from notebook_platform.orchestration.state.records import as_record, from_record

_LABEL = "nbp read from"


def source_metadata(output: str, environment: str) -> dict[str, Any]:
    return {_LABEL: as_record({"output": output, "environment": environment})}


def source_in(metadata: Mapping[str, Any], run_id: str) -> dict[str, str]:
    """Returns the environment that an event names, by its output. Most events name none."""
    if _LABEL not in metadata:
        return {}
    record = from_record(metadata[_LABEL], run_id)
    return {record["output"]: record["environment"]}
