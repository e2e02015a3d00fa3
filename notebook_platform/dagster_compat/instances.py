"""Opens an instance with settings beside those of its dagster.yaml."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import dagster as dg
import yaml
from dagster._core.instance.ref import InstanceRef
from dagster._core.scheduler import DagsterDaemonScheduler
from dagster._core.storage.local_compute_log_manager import LocalComputeLogManager
from dagster._core.storage.root import LocalArtifactStorage

# Users' dagster.yaml files name these classes by this module, so they outlive a move in Dagster.
__all__ = ["DagsterDaemonScheduler", "LocalArtifactStorage", "LocalComputeLogManager"]


def own_settings(folder: Path) -> dict[str, Any]:
    file = folder / "dagster.yaml"
    settings = yaml.safe_load(file.read_bytes()) if file.exists() else None
    if not isinstance(settings, dict | None):
        raise yaml.YAMLError("It must hold keys with values.")
    return settings or {}


def instance_from_folder(folder: Path, settings: Mapping[str, Any]) -> dg.DagsterInstance:
    """Opens the instance with these settings, which must include those of its file."""
    # Dagster reads the file's path as a pattern, and so may miss the file.
    return dg.DagsterInstance.from_ref(InstanceRef.from_dir(str(folder), overrides=dict(settings)))
