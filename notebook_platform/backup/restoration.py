"""Brings a backup up in a new folder, and leaves nothing behind if it cannot."""

import os
import shutil
import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import dagster as dg
from sqlalchemy.exc import DBAPIError

from notebook_platform.backup.extraction import CheckedArchive, checked_archive
from notebook_platform.backup.instance_settings import write_settings
from notebook_platform.backup.manifest import INSTANCE, POSTGRES, PROJECT, Manifest
from notebook_platform.backup.relocation import Moves, move_storages, relocate
from notebook_platform.backup.takeover import take_over
from notebook_platform.base.atomic import discard
from notebook_platform.base.errors import NbpError
from notebook_platform.base.privacy import private_folder
from notebook_platform.orchestration.state.instance import instance_in
from notebook_platform.registry.project import Project

_DRAFT = ".nbp-restoring"


@dataclass(frozen=True)
class Restoration:
    manifest: Manifest
    files: int
    home: Path
    unfinished: list[dg.DagsterRun]
    """The runs that were under way or queued, as they are now."""


def restore_backup(
    file: Path, root: Path, postgres_url: str | None, dagster_home: Path | None
) -> Restoration:
    home = dagster_home or root / ".nbp" / "dagster"
    is_apart = home != root / ".nbp" / "dagster"
    if is_apart and (home.is_relative_to(root) or root.is_relative_to(home)):
        raise NbpError(
            f"--dagster-home {home} and the project's folder overlap. Name a folder apart from "
            "it, or leave the option out to keep the history in .nbp/dagster."
        )
    folders = [root, home] if is_apart else [root]
    try:
        for folder in folders:
            _require_empty(folder)
        with checked_archive(file) as archive, ExitStack() as undone_on_failure:
            _check_database(file, archive.manifest, postgres_url)
            _check_room(root, archive.size)
            if postgres_url:
                from notebook_platform.backup.postgres_history import empty_database

                undone_on_failure.enter_context(empty_database(postgres_url))
            for folder in folders:
                undone_on_failure.enter_context(_filling(folder))
            unfinished = _bring_up(archive, root, home, postgres_url)
            return Restoration(archive.manifest, archive.files, home, unfinished)
    except (OSError, sqlite3.Error, DBAPIError) as error:
        cause = error.orig if isinstance(error, DBAPIError) else error
        raise NbpError(
            f"Cannot restore {file} into {root}: {str(cause).strip().splitlines()[0]}. Nothing was "
            "restored. Check that you may read the one and write the other, and that there is room."
        ) from None


def _bring_up(
    archive: CheckedArchive, root: Path, home: Path, postgres_url: str | None
) -> list[dg.DagsterRun]:
    manifest, draft, project = archive.manifest, root / _DRAFT, Project(root)
    links = archive.unpack(draft)
    moves, unpacked = Moves(manifest.places, root), draft / PROJECT
    relocate(unpacked, moves)
    _make_links(draft, links, moves)
    # With no workflows, what a kill leaves cannot be taken for a whole project.
    for path in list(unpacked.iterdir()):
        if path.name != "workflows":
            path.rename(root / path.name)
    for file in root.glob("platform.y*ml") if manifest.storages else ():
        move_storages(file, file.read_text("utf-8"), manifest.storages)
    private_folder(project.state)
    private_folder(home)
    for path in list((draft / INSTANCE).iterdir()):
        shutil.move(path, home / path.name)
    write_settings(home, postgres_url)
    if postgres_url:
        from notebook_platform.backup.postgres_history import load_tables

        # Opening it makes the tables.
        instance_in(home).dispose()
        load_tables(postgres_url, manifest.tables, draft / POSTGRES)
    with instance_in(home) as instance:
        run_ids = take_over(project, instance, manifest)
        unfinished = [run for run in map(instance.get_run_by_id, run_ids) if run]
    if os.path.lexists(unpacked / "workflows"):
        (unpacked / "workflows").rename(root / "workflows")
    return unfinished


def _make_links(draft: Path, links: Mapping[str, str], moves: Moves) -> None:
    # Every folder is there by now, so a link that another entry lies below cannot be made.
    for name, target in links.items():
        (draft / name).symlink_to(moves.text(target))


def _require_empty(folder: Path) -> None:
    if not os.path.lexists(folder):
        return
    # A new volume has this one folder.
    names = {path.name for path in folder.iterdir()} - {"lost+found"} if folder.is_dir() else {""}
    if _DRAFT in names:
        raise NbpError(
            f"{folder} holds a restore that is under way or was killed. Wait for it, or delete "
            "what it has written and restore again."
        )
    if names:
        raise NbpError(
            f"{folder} is not an empty folder, and a restore replaces nothing. Name a new one."
        )


def _check_database(file: Path, manifest: Manifest, postgres_url: str | None) -> None:
    if manifest.database == "postgresql" and not postgres_url:
        raise NbpError(
            f"The history in {file} is PostgreSQL's. Make an empty database for it, and give its "
            "address as --postgres-url."
        )
    if manifest.database == "sqlite" and postgres_url:
        raise NbpError(
            f"The history in {file} is SQLite's, and is restored as that. Leave out --postgres-url."
        )


def _check_room(root: Path, size: int) -> None:
    free = shutil.disk_usage(next(one for one in (root, *root.parents) if one.exists())).free
    if free < size:
        raise NbpError(
            f"The backup needs {size / 1e6:,.0f} MB, and the disk of {root} has {free / 1e6:,.0f} "
            "MB free. Nothing was restored. Free some room, or name a folder on another disk."
        )


@contextmanager
def _filling(folder: Path) -> Iterator[None]:
    """Claims an empty folder, and puts it back as it was if the block fails."""
    made = [one for one in (folder, *folder.parents) if not one.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    # Of two restores into one folder, only one can make this.
    (folder / _DRAFT).mkdir(0o700)
    try:
        yield
    except BaseException:
        for path in list(folder.iterdir()):
            if path.name != "lost+found":
                discard(path)
        with suppress(OSError):
            for one in made:
                one.rmdir()
        raise
    discard(folder / _DRAFT)
