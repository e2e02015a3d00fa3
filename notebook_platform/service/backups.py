"""Backs a project up into one file, and restores such a file into a new folder."""

import os
from datetime import datetime
from pathlib import Path

from notebook_platform.access import audit
from notebook_platform.access.roles import Action, local_actor
from notebook_platform.registry.project import Project
from notebook_platform.service.base import Service, ServiceModel


class _Contents(ServiceModel):
    file: Path
    taken: datetime
    """The moment that the backup shows."""
    database: str
    """`sqlite` or `postgresql`."""
    runs: int
    files: int
    left_out: list[str]
    """The data outside the project, which a restored copy shares with the original."""
    warnings: list[str]


class Backup(_Contents):
    bytes: int


class UnfinishedRun(ServiceModel):
    run_id: str
    workflow: str
    state: str
    """What the restore made of it: `FAILED`, `CANCELED`, `SUCCESS` or `QUEUED`."""


class Restored(_Contents):
    folder: Path
    dagster_home: Path
    storages: dict[str, str]
    """The new `storage` in platform.yaml, by environment, where the restore had to change it."""
    unfinished_runs: list[UnfinishedRun]
    """The runs that were under way or queued when the backup was taken."""
    next_steps: list[str]


class Backups(Service):
    def create(self, file: str | Path) -> Backup:
        """Writes a consistent copy of the project, while its runs and its scheduler go on."""
        from notebook_platform.backup.creation import create_backup

        path = self.working_folder / Path(file).expanduser()
        path = Path(os.path.realpath(path.parent), path.name)
        with self._acting(Action.BACK_UP, str(path)) as act, self._instance() as instance:
            act.on()
            manifest, files = create_backup(self._project, instance, path)
        return Backup(file=path, files=files, bytes=path.stat().st_size, **dict(manifest))


def restore(
    file: str | Path,
    folder: str | Path,
    *,
    postgres_url: str | None = None,
    dagster_home: str | Path | None = None,
) -> Restored:
    """Brings a backup up in a folder that is empty or does not exist.

    A history from PostgreSQL needs `postgres_url`, an empty database. The instance goes into
    `dagster_home`, by default the project's `.nbp/dagster`, whatever DAGSTER_HOME is.
    """
    from notebook_platform.backup.restoration import restore_backup
    from notebook_platform.orchestration.state import tags

    path, root = _whole(file), _whole(folder)
    done = restore_backup(path, root, postgres_url, _whole(dagster_home) if dagster_home else None)
    entry = audit.entry_by(local_actor(), Action.RESTORE.label, target=str(path))
    audit.append(Project(root), entry)
    states = {"FAILURE": "FAILED", "NOT_STARTED": "QUEUED"}
    unfinished = [
        UnfinishedRun(
            run_id=run.run_id,
            workflow=run.tags.get(tags.WORKFLOW, run.job_name),
            state=states.get(run.status.value, run.status.value),
        )
        for run in done.unfinished
    ]
    return Restored(
        file=path,
        files=done.files,
        folder=root,
        dagster_home=done.home,
        unfinished_runs=unfinished,
        next_steps=_next_steps(root, done.home),
        **dict(done.manifest),
    )


def _whole(path: str | Path) -> Path:
    return Path(os.path.realpath(Path(path).expanduser()))


def _next_steps(root: Path, home: Path) -> list[str]:
    steps, given = [], os.environ.get("DAGSTER_HOME")
    if home != (_whole(given) if given else root / ".nbp" / "dagster"):
        steps.append(f"Set DAGSTER_HOME to {home}, or the project will use another history.")
    return [
        *steps,
        "A backup holds no API tokens, no sign-ins and no list of people. Issue new tokens.",
        "It holds no virtualenvs either. Make again those that the project names.",
        "Stop the original's scheduler before you start this one, or both will run the schedules.",
    ]
