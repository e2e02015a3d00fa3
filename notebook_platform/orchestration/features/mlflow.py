"""Points a task at MLflow, and links the runs that it makes there."""

import json
import os
import shlex
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, TypedDict
from urllib.parse import urlsplit

from notebook_platform.base.errors import ErrorCode
from notebook_platform.execution.attempt import Attempt, Outcome
from notebook_platform.orchestration.context.task_context import TaskContext
from notebook_platform.outputs.environments import ActiveEnvironment

EXTENSION = "notebook_platform.runtime.integrations.mlflow"
MAX_LINKS = 20
# Where `mlflow ui` listens, for a store that has no address of its own.
_LOCAL_UI = "http://127.0.0.1:5000"
_KILLS = (ErrorCode.TIMEOUT, ErrorCode.KERNEL_DIED, ErrorCode.OUT_OF_MEMORY)


class TrackedRun(TypedDict):
    address: str
    experiment_id: str
    run_id: str
    name: str
    is_nested: bool


_runs: dict[Path, list[TrackedRun]] = {}
"""By the folder of the attempt that made them. A loop has several attempts in one step."""


def prepare(context: TaskContext, attempt: Attempt) -> None:
    run_context = context.run
    environment = run_context.environment
    address = (not environment.scratch and _inherited(environment)) or environment.mlflow_url
    attempt.env["MLFLOW_TRACKING_URI"] = attempt.system_parameters["mlflowUrl"] = address
    tags = {
        "nbp.workflow": run_context.workflow.name,
        "nbp.task": context.task.name,
        "nbp.run_id": run_context.run_id,
        "nbp.attempt": str(context.attempt),
        "nbp.environment": environment.name,
        "nbp.url": run_context.url,
        "mlflow.source.name": attempt.source.label,
        **({"nbp.window": run_context.partition_key} if run_context.partition_key else {}),
    }
    # MLflow reads this itself, so the runs of a program that the task starts get the tags too.
    attempt.env["MLFLOW_RUN_CONTEXT"] = json.dumps(tags)
    attempt.env["MLFLOW_DISABLE_TELEMETRY"] = "true"
    attempt.extensions[EXTENSION] = {"tags": tags, **_store_settings(environment)}

    def record(run: TrackedRun) -> None:
        runs = _runs.setdefault(context.folder, [])
        if not runs and run["address"].startswith("sqlite:"):
            command = f"mlflow ui --backend-store-uri {shlex.quote(run['address'])}"
            attempt.on_notice(f"This task's MLflow links work while `{command}` runs.")
        runs.append(run)

    attempt.handlers["mlflow_run"] = record


def _inherited(environment: ActiveEnvironment) -> str | None:
    # Environments keep their runs apart, which one inherited address would undo.
    is_apart = environment.project.platform.environments
    return None if is_apart else os.environ.get("MLFLOW_TRACKING_URI")


def _store_settings(environment: ActiveEnvironment) -> dict[str, Any]:
    """Returns the embedded store's folder and, in a scratch layer, those that it may copy."""
    layers = [environment]
    while below := layers[-1].below:
        layers.append(below)
    folder, *lower = (str(one.folder / "mlflow") for one in layers)
    has_server = bool(lower and (environment.settings.mlflow_url or _inherited(environment)))
    below_it = lower[:-1] if has_server else lower
    return {"folder": folder, "below": below_it, "lacks_servers_runs": has_server}


def finish(context: TaskContext, outcome: Outcome) -> None:
    runs = _runs.pop(context.folder, [])
    outcome.links.update(links_to(runs))
    if runs and outcome.error_code in _KILLS:
        _mark_killed(runs)


def links_to(runs: list[TrackedRun]) -> dict[str, str]:
    shown = [run for run in runs if not run["is_nested"]] or runs
    return {
        f"MLflow run {run['name']} ({run['run_id'][:8]})": (
            f"{_ui(run['address'])}/#/experiments/{run['experiment_id']}/runs/{run['run_id']}"
        )
        for run in shown[:MAX_LINKS]
    }


def _ui(address: str) -> str:
    parts = urlsplit(address)
    if parts.scheme not in ("http", "https"):
        return _LOCAL_UI
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"


def _mark_killed(runs: list[TrackedRun]) -> None:
    """Ends MLflow runs in another process, since MLflow retries an absent server for minutes."""
    with suppress(subprocess.TimeoutExpired):
        subprocess.run(
            [
                sys.executable,
                "-P",
                "-m",
                "notebook_platform.orchestration.features.killed_mlflow_runs",
            ],
            input=json.dumps(runs).encode(),
            env={**os.environ, "MLFLOW_DISABLE_TELEMETRY": "true"},
            capture_output=True,
            timeout=60,
        )
