"""Builds the environment variables of a task."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from notebook_platform.base.errors import ErrorCode, TaskError
from notebook_platform.execution.attempt import Attempt
from notebook_platform.execution.processes.warm_kernels import inherited_variables
from notebook_platform.registry.environment_secrets import secret_sources

_NEVER_INHERITED = {
    # These carry the run's config or the instance's, or are dagster-k8s's name for its password.
    "DAGSTER_COMPRESSED_EXECUTE_STEP_ARGS",
    "DAGSTER_EXECUTE_STEP_ARGS",
    "DAGSTER_CONTAINER_CONTEXT",
    "DAGSTER_CLI_API_GRPC_CONTAINER_CONTEXT",
    "DAGSTER_PG_PASSWORD",
    # An `nbp` command in the task would read this run's copy in place of the registry.
    "NBP_PINNED_WORKFLOWS",
    # A kernel would take these for the process whose death it should follow.
    "JPY_PARENT_PID",
    "JPY_INTERRUPT_EVENT",
}
_ORDINARY = {"PATH", "HOME", "USER", "LANG", "TZ", "TMPDIR", "DAGSTER_HOME"}
"""Variables that a task inherits even where a settings file names them, being no credentials."""


def task_variables(attempt: Attempt) -> dict[str, str]:
    """Returns the step's environment variables without the credentials, plus the task's own."""
    withheld = {source.env for source in secret_sources(attempt.project.platform)}
    withheld |= _NEVER_INHERITED | _instance_variables(attempt.project.state)
    withheld -= _ORDINARY
    for name, value in attempt.env.items():
        if not name or "=" in name or "\0" in name + value:
            raise TaskError(
                ErrorCode.INVALID_PARAMETER,
                f"{name!r} under env: cannot be an environment variable. "
                'A name holds no "=", and neither name nor value a NUL character.',
            )
    inherited = inherited_variables()
    return {name: inherited[name] for name in inherited.keys() - withheld} | attempt.env


def _instance_variables(state: Path) -> set[str]:
    file = Path(os.environ.get("DAGSTER_HOME") or state / "dagster").expanduser() / "dagster.yaml"
    if not file.is_file() or b"env" not in (content := file.read_bytes()):
        return set()
    return set(_named_variables(YAML(typ="base").load(content)))


def _named_variables(config: Any) -> Iterator[str]:
    if isinstance(config, dict) and isinstance(config.get("env"), str):
        yield config["env"]
    elif isinstance(config, dict | list):
        for item in config.values() if isinstance(config, dict) else config:
            yield from _named_variables(item)
