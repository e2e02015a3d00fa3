"""Carries an instance's dagster.yaml over, without the places that belong to the original."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from notebook_platform.base.atomic import write_file
from notebook_platform.dagster_compat import instances

_PLACES = (
    "storage",
    "run_storage",
    "event_log_storage",
    "schedule_storage",
    "local_artifact_storage",
    "compute_logs",
    "defs_state_storage",
)
_HEADER = "# Dagster's settings for this project, from its backup. Edit them freely.\n"


def portable_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    found = {key: value for key, value in settings.items() if key not in _PLACES}
    # Another launcher starts runs elsewhere, such as in pods that mount the original's volume.
    if (found.get("run_launcher") or {}).get("class") != "NotebookRunLauncher":
        found.pop("run_launcher", None)
    return found


def write_settings(home: Path, postgres_url: str | None) -> None:
    """Completes the settings that a backup has put into an instance's folder."""
    settings = portable_settings(instances.own_settings(home))
    if postgres_url:
        settings["storage"] = {"postgres": {"postgres_url": postgres_url}}
    if (home / "logs").is_dir():
        settings["compute_logs"] = {
            "module": instances.__name__,
            "class": "LocalComputeLogManager",
            "config": {"base_dir": str(home / "logs")},
        }
    text = _HEADER + yaml.safe_dump(settings)
    write_file(home / "dagster.yaml", text, mode=0o600 if postgres_url else None)
