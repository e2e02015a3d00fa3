"""Opens the Dagster instance that keeps a project's runs, schedules and sensor cursors."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import dagster as dg
import yaml

from notebook_platform.base.atomic import write_file
from notebook_platform.base.errors import NbpError
from notebook_platform.base.locks import locked
from notebook_platform.base.privacy import private_folder
from notebook_platform.dagster_compat import speedups
from notebook_platform.dagster_compat.instances import instance_from_folder, own_settings
from notebook_platform.orchestration.state.identity import note_identity, state_folder
from notebook_platform.registry.project import Project

LOCATION_NAME = "notebook_platform.definitions"
"""The code location of an instance's first project, which `dagster dev -m` names so too."""

QUEUE_LIMITS = (*range(1, 11), 12, 16, 24, 32, 64)
"""Each limit has a tag, since Dagster's queue knows only the keys that an instance declares."""

_QUEUE_KEYS = {"concurrency", "run_queue", "run_coordinator"}
_HEADER = (
    "# Dagster's settings for this project. Edit them freely: the file is written only once.\n"
)


def queue_tag(limit: int) -> str:
    return f"nbp/at_most_{limit}"


def default_settings() -> dict[str, Any]:
    """Returns the content of a new instance's dagster.yaml."""
    limits = [
        {"key": queue_tag(limit), "value": {"applyLimitPerUniqueValue": True}, "limit": limit}
        for limit in QUEUE_LIMITS
    ]
    return {
        "telemetry": {"enabled": False},
        "nux": {"enabled": False},
        "run_queue": {
            "max_concurrent_runs": max(10, os.cpu_count() or 1),
            "tag_concurrency_limits": limits,
            "dequeue_interval_seconds": 1,
            # A run that leaves the queue just as the code server restarts goes back into it.
            "max_user_code_failure_retries": 10,
            "user_code_failure_retry_delay": 10,
        },
        "run_monitoring": {"enabled": True, "poll_interval_seconds": 30},
        # Dagster would give an occurrence up at its first error, such as a busy database.
        "scheduler": {
            "module": "notebook_platform.dagster_compat.instances",
            "class": "DagsterDaemonScheduler",
            "config": {"max_tick_retries": 1440},
        },
        "retention": {"sensor": {"purge_after_days": {"skipped": 2, "failure": 30}}},
        # Dagster would print every event of a launched run. The event log keeps them all the same.
        "python_logs": {"python_log_level": "INFO"},
        "code_servers": {"local_startup_timeout": 600},
    }


def instance_folder(project: Project) -> Path:
    given = os.environ.get("DAGSTER_HOME")
    return Path(given).expanduser().resolve() if given else project.state / "dagster"


def has_own_instance(project: Project) -> bool:
    """Returns whether the instance is in the project, and so is moved and copied with it."""
    return instance_folder(project).resolve().is_relative_to(project.state.resolve())


def open_instance(project: Project) -> dg.DagsterInstance:
    """Returns the instance in DAGSTER_HOME, or else the project's own, made on first use."""
    folder = instance_folder(project)
    try:
        if not folder.exists():
            private_folder(folder)
        # Two processes that create SQLite's tables at once trip over each other.
        with locked(folder / ".nbp.lock"):
            if not os.environ.get("DAGSTER_HOME"):
                if not (project.state / ".gitignore").exists():
                    write_file(project.state / ".gitignore", "*\n")
                if not (folder / "dagster.yaml").exists():
                    settings = yaml.safe_dump(default_settings(), sort_keys=False)
                    write_file(folder / "dagster.yaml", _HEADER + settings)
            instance = instance_in(folder)
        # Reading history needs no identity, so a project that cannot be written to goes without.
        with suppress(OSError):
            if state_folder(project.root).exists():
                note_identity(project, instance)
        return instance
    except OSError as error:
        raise NbpError(
            f"Cannot keep run history in {folder}: {error.strerror}. Make it writable."
        ) from None
    except (dg.DagsterInvalidConfigError, yaml.YAMLError) as error:
        raise NbpError(f"{folder / 'dagster.yaml'} has a mistake. Correct it.\n{error}") from None


def instance_in(folder: Path) -> dg.DagsterInstance:
    """Opens the instance in a folder, with defaults for the settings that it leaves out."""
    speedups.apply()
    return instance_from_folder(folder, _settings(folder))


def _settings(folder: Path) -> dict[str, Any]:
    """Returns the instance's own settings, with defaults for the keys that it leaves out."""
    own = own_settings(folder)
    given = set(own)
    if given & _QUEUE_KEYS:
        given |= _QUEUE_KEYS
    return {key: value for key, value in default_settings().items() if key not in given} | own
